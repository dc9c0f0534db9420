"""The long tail: ops without a record, taken from OpInfo and set among drawn ones."""

import contextlib
from typing import NamedTuple, Self

from fusecheck.errors import UsageError
from fusecheck.execution.checker import Checker, Target
from fusecheck.execution.deadline import Deadline
from fusecheck.execution.sandbox import ChildLost
from fusecheck.ir.case import Case
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.readers.opinfo import opinfo_case
from fusecheck.strategies.campaign import set_among_ops
from fusecheck.strategies.examples import examples


class Draw(NamedTuple):
    """One turn's case, if its op gave any, and what the report counts the turn as."""

    case: Case | None
    outcome: str


class LongTail:
    """Draws in a process of its own, which starts at the first draw."""

    def __init__(self, target: Target, deadline: Deadline) -> None:
        self._checker = Checker(Target(target.backend, "cpu", target.timeout), deadline=deadline)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._checker.restart()

    def draw(self, seed: int, turn: int, vocabulary: Vocabulary) -> Draw:
        try:
            case: Case | None = self._checker.ask(long_tail_case, seed, turn, vocabulary)
        except ChildLost as lost:
            # Some eager kernels trust their operands, which drawn layouts have rearranged.
            if lost.exit_code > 0:
                raise RuntimeError(f"drawing an op from OpInfo failed:\n{lost.output}") from None
            return Draw(None, "hung in eager" if lost.timed_out else "crashed in eager")
        return Draw(case, "gave a program" if case else "gave no program")


def long_tail_case(seed: int, turn: int, vocabulary: Vocabulary) -> Case | None:
    if alone := opinfo_case(seed, turn, vocabulary.dtypes):
        # The op itself may give a dtype, or a size, that programs cannot have.
        with contextlib.suppress(UsageError):
            return examples(set_among_ops(vocabulary, alone), seed, turn)[-1]
    return None
