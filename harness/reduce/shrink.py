"""Reducing a failing case for as long as it fails in the same way."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from fusecheck.eager.trace import is_small, largest_value
from fusecheck.ir import damage
from fusecheck.ir.case import Case, Options
from fusecheck.ir.layout import STRIDE_TRAITS
from fusecheck.ir.verdict import Check, Failure, Verdict, same_failure
from fusecheck.ops import OPS
from fusecheck.reduce import passes
from fusecheck.reduce.passes import Pass
from fusecheck.rewrite import edits, input_edits
from fusecheck.rewrite.candidate import Candidate, valid_case
from fusecheck.rewrite.prune import case_traces, pruned

# One stubborn failure must not eat the night. What is left is reported as far as it got.
MAX_COMPILES = 150
MAX_SECONDS = 180.0
RACE_REPEATS = 20
# Enough to get past the unary stand-ins to a binary one.
_STAND_INS = 4

IsKnown = Callable[[Case, Failure], bool]


@dataclass(frozen=True)
class Shrunk:
    case: Case
    failure: Failure
    # The positions of the ops that another of their family can replace.
    interchangeable: frozenset[int]
    compiles: int
    # False if a limit ended the search.
    finished: bool
    # Whether its one op stands for the ops of every family.
    any_op: bool = False


def repeats_for(case: Case, failure: Failure) -> int:
    # A large case may hold a race that happened to lose every time so far.
    return RACE_REPEATS if failure.race else 1 if all(map(is_small, case.calls)) else 3


def shrink(
    case: Case,
    failure: Failure,
    check: Check,
    seconds: float = MAX_SECONDS,
    is_known: IsKnown = lambda case, failure: False,
    rough_check: Check | None = None,
) -> Shrunk:
    """`is_known` is asked whenever no further op will go, and ends the search if it is true.

    `rough_check` makes the case small in place of `check`, which still says what ops matter.
    """
    return _Shrinker(case, failure, rough_check or check, seconds, is_known).run(check)


class _Shrinker:
    def __init__(
        self, case: Case, failure: Failure, check: Check, seconds: float, is_known: IsKnown
    ) -> None:
        self._case, self._failure, self._check = case, failure, check
        self._is_known = is_known
        self._repeats = repeats_for(case, failure)
        self._deadline = time.monotonic() + seconds
        # Imported programs are long, and earn more.
        self._budget = MAX_COMPILES + 2 * len(case.program.all_nodes)
        self._compiles = 0
        self._verdicts: dict[str, Verdict] = {}
        self._visited = {self._key(case)}
        self._largest = max(map(largest_value, case_traces(case)))
        self._needs_dead_code = False

    def run(self, last_check: Check) -> Shrunk:
        if len(pruned(self._case).program.nodes) < len(self._case.program.nodes):
            self._needs_dead_code = not self._adopt(partial(replace, self._case))
        self._step(passes.focus)
        self._exhaust(passes.calls)
        self._step(passes.spelling)
        if self._failure.kind != "gradient":
            self._step(passes.gradients)
        if not is_small(self._case.calls[-1]):
            self._exhaust(passes.sizes)
        self._settle()
        if self._step(passes.any_read):
            self._settle()
        self._trace_upstream()
        if last_check is not self._check:
            self._check, self._verdicts = last_check, {}
        interchangeable = self._generalise()
        case, failure = edits.canonically_named(self._case), self._failure
        names = self._case.program.canonical_names()
        message = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), failure.message)
        if not failure.error:
            failure = replace(failure, value=names.get(failure.value, ""), message=message)
        return Shrunk(case, failure, frozenset(interchangeable), self._compiles, not self._spent())

    def _settle(self) -> None:
        before = None
        while before is not self._case:
            before = self._case
            self._exhaust(*passes.STRUCTURE)
            self._try_without_writes()
            if not self._spent() and self._is_known(self._case, self._failure):
                self._budget = 0
            self._step(_everything_plain)
            self._exhaust(*passes.INPUTS)
            # Trying it all again pays only where inputs may have held several ops in place.
            # A composite is several, and its parts may be decided only on plainer data.
            nodes = self._case.program.all_nodes
            is_composite = any(OPS[node.op].decomposition for node in nodes)
            if len(nodes) <= 2 and len(self._case.calls) == 1 and not is_composite:
                return
            self._exhaust(passes.calls)

    def _trace_upstream(self) -> None:
        """Keep only the first ops if they fail by themselves: the rest merely passes that on."""
        case, kind = self._case, self._failure.kind
        # Each op objects to a wrong shape in its own words, and each can crash on a broken graph.
        for length in range(1, len(case.program.nodes)) if kind in ("error", "crash") else ():
            start = valid_case(partial(edits.truncated, case, length), self._needs_dead_code)
            cause = self._verdict(start).failure if start else None
            if start and cause and _can_lead_to(cause, kind):
                self._case, self._failure = start, cause
                self._settle()
                return

    def _try_without_writes(self) -> None:
        """Return what the case stores, since a wrong value is the same defect either way."""
        wanted = self._failure
        if wanted.kind == "mutation":
            if wanted.pattern in damage.MISPLACED_WRITES:
                return
            wanted = replace(wanted, kind="value")
        if self._adopt(partial(edits.without_writes, self._case), wanted):
            self._exhaust(*passes.STRUCTURE)

    def _generalise(self) -> set[int]:
        """Swap in the plainest op of each family. Returns where the op does not matter."""
        # An error's identity does not depend on the answer.
        tries = 1 if self._failure.kind == "error" else _STAND_INS
        interchangeable: set[int] = set()
        position = 0
        while position < len(self._case.program.nodes):
            count = len(self._case.program.nodes)
            before = self._case
            if self._has_stand_in(position, tries):
                interchangeable.add(position)
            if self._case is not before:
                # A plainer op may go altogether, or let go of a size.
                self._exhaust(passes.nodes, passes.dtypes, passes.axes, passes.sizes)
            if len(self._case.program.nodes) == count:
                position += 1
            else:
                self._settle()
                position, interchangeable = 0, set()
        return interchangeable

    def _has_stand_in(self, position: int, tries: int) -> bool:
        start = self._compiles
        for candidate, plainer in passes.stand_ins(self._case, position):
            if self._compiles - start >= tries:
                break
            case = valid_case(candidate, self._needs_dead_code)
            if case is None or self._key(case) == self._key(self._case):
                continue
            if plainer and self._adopt(candidate):
                # The old op may have been made of the plainer one, so that alone proves nothing.
                return (
                    tries > 1
                    and position < len(self._case.program.nodes)
                    and self._has_stand_in(position, tries)
                )
            if len(case.program.nodes) == len(self._case.program.nodes) and self._fails(
                case, self._failure
            ):
                return True
        return False

    def _exhaust(self, *in_turn: Pass) -> None:
        for each in in_turn:
            while self._step(each):
                pass

    def _step(self, each: Pass) -> bool:
        return any(self._adopt(candidate) for candidate in each(self._case, self._failure))

    def _adopt(self, candidate: Candidate, wanted: Failure | None = None) -> bool:
        case = None if self._spent() else valid_case(candidate, self._needs_dead_code)
        if case is None or self._key(case) in self._visited:
            return False
        if max(map(largest_value, case_traces(case))) > max(2 * self._largest, 256):
            return False
        if _has_empty_value(case) and not _has_empty_value(self._case):
            return False
        failure = self._fails(case, wanted or self._failure)
        if failure:
            self._case, self._failure = case, failure
            self._visited.add(self._key(case))
        return failure is not None

    def _fails(self, case: Case, wanted: Failure) -> Failure | None:
        return same_failure(self._verdict(case), wanted)

    def _verdict(self, case: Case) -> Verdict:
        key = self._key(case)
        if key not in self._verdicts and not self._spent():
            self._compiles += 1
            self._verdicts[key] = self._check(case, self._repeats)
        return self._verdicts.get(key, Verdict("invalid", reason="not tried"))

    def _spent(self) -> bool:
        return self._compiles >= self._budget or time.monotonic() > self._deadline

    @staticmethod
    def _key(case: Case) -> str:
        return repr(edits.canonically_named(case))


def _can_lead_to(cause: Failure, kind: str) -> bool:
    """Whether `cause` can make a later op fail that way. A merely wrong number cannot."""
    malformed = cause.kind in ("shape", "dtype") or cause.pattern == damage.NEVER_WRITTEN
    return malformed or (kind == "crash" and cause.kind in ("error", "crash"))


def _has_empty_value(case: Case) -> bool:
    """Whether a tensor is empty: smaller but no simpler, and with defects of its own."""
    return any(not info.layout.numel for infos in case_traces(case) for info in infos.values())


def _everything_plain(case: Case, failure: Failure) -> Iterator[Candidate]:
    """Plain layouts, values and options at once, since most defects need nothing else."""

    def plain() -> Case:
        dense = input_edits.without_traits(input_edits.unshared(case), STRIDE_TRAITS)
        return input_edits.with_plain_values(replace(dense, options=Options()))

    yield plain
