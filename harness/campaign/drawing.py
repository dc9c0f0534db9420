"""From a number to the program that is compiled: draw it, steer it, and screen out repeats."""

import contextlib
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from hypothesis import strategies as st

from fusecheck.backends import driver_named
from fusecheck.backends.messages import shortened
from fusecheck.campaign.fixed_options import with_options
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.long_tail import LongTail
from fusecheck.campaign.settings import Settings
from fusecheck.campaign.steering import Steering, is_steered
from fusecheck.campaign.work_queue import Assignment
from fusecheck.errors import Unsupported, UsageError
from fusecheck.ir.case import Case
from fusecheck.ir.signature import Signature
from fusecheck.ops.casefile import case_digest
from fusecheck.rewrite.differentiate import differentiated
from fusecheck.rewrite.input_edits import without_gradients
from fusecheck.strategies.campaign import fresh_cases, varied_cases
from fusecheck.strategies.examples import examples
from fusecheck.triage.known import Entry

_LONG_TAIL_ONE_IN, _LONG_TAIL_PLACE = 4, 2


@dataclass(frozen=True)
class Source:
    """One test's strategy, with its turn among the tests that share a timed run."""

    # None is the campaign's own.
    strategy: st.SearchStrategy[Case] | None = None
    turn: int = 0
    turns: int = 1
    test: str = ""


class Drawer:
    """Makes one worker's programs."""

    def __init__(
        self,
        settings: Settings,
        backend: str,
        ledger: Ledger,
        source: Source,
        long_tail: LongTail,
        stands: Callable[[Signature], bool],
    ) -> None:
        self._seed, self._backend, self._ledger = settings.seed, backend, ledger
        self._source, self._vocabulary = source, settings.vocabulary(backend)
        self._long_tail = long_tail if settings.slow and self._vocabulary.long_tail else None
        self._options = dict(settings.options)
        driver = driver_named(backend)
        # A short run would leave too few programs to meet a regression beside a known issue.
        self._steers_late = bool(settings.baseline or settings.history)
        self._fresh = fresh_cases(self._vocabulary, settings.slow)
        self._steering = Steering(driver, ledger.listed_issues(backend), stands)

    def next(self) -> Assignment | None:
        source = self._source
        share = (source.turn + 1) / source.turns
        return self._ledger.next_program(self._backend, source.turn, share)

    def program(self, assignment: Assignment) -> Case | None:
        """None if it gave nothing new."""
        case, avoided = self._drawn(assignment), set[Entry]()
        case = case and with_options(self._runnable(case), self._backend, self._options)
        if case and assignment.varied and is_steered(assignment.number, self._steers_late):
            case, avoided = self._steering.steered(case)
        labels = ["drawn:steered"] * bool(avoided)
        if assignment.parent:
            labels.append("drawn:as a variation" if assignment.varied else "drawn:from the corpus")
        digest = case_digest(case) if case else None
        is_new = self._ledger.claim_program(self._backend, self._source.turn, digest, labels)
        if is_new and avoided:
            self._ledger.note_avoided(self._backend, avoided)
        return case if is_new else None

    def _runnable(self, case: Case) -> Case:
        """A user's case, with its backward pass spelt out if the backend has no autograd."""
        if case.program.has_gradients and not self._vocabulary.autograd:
            with contextlib.suppress(Unsupported):
                return differentiated(case)[0]
            return without_gradients(case)
        return case

    def _drawn(self, assignment: Assignment) -> Case | None:
        number, parent, given = assignment.number, assignment.parent, self._source.strategy
        if parent and not assignment.varied:
            return parent if self._vocabulary.gradient_share else without_gradients(parent)
        turn, place = divmod(number, _LONG_TAIL_ONE_IN)
        if self._long_tail and not parent and given is None and place == _LONG_TAIL_PLACE:
            draw = self._long_tail.draw(self._seed, turn, self._vocabulary)
            self._ledger.count(self._backend, [f"long-tail draws:{draw.outcome}"])
            return draw.case
        if parent or given is None:
            strategy = varied_cases(self._vocabulary, parent) if parent else self._fresh
            try:
                return examples(strategy, self._seed, number)[-1]
            except UsageError:
                if not parent:
                    raise
                # No op that is allowed fits around it.
                return None
        try:
            return _users_example(given, self._seed, number)
        except UsageError as error:
            self._ledger.close_queue(self._backend, self._source.turn, str(error))
            return None


def _users_example(strategy: st.SearchStrategy[Case], seed: int, number: int) -> Case:
    """Raises UsageError with what the strategy did wrong."""
    try:
        drawn = examples(strategy, seed, number)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if isinstance(error, UsageError) else f" ({place.filename}:{place.lineno})"
        raise UsageError(f"raised {type(error).__name__}{where}: {shortened(str(error))}") from None
    if not drawn:
        raise UsageError("gave no case. Loosen its filters, or draw what they ask for directly.")
    if others := [each for each in drawn if not isinstance(each, Case)]:
        raise UsageError(
            f"gave a {type(others[0]).__name__}. Give campaign_shard.run a strategy of cases, "
            "such as cases() or inputs_for(case)."
        )
    # The simplest example never comes second, so one number is kept for it.
    return drawn[-1] if number else drawn[0]
