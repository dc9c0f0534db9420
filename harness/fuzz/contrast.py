"""Contrasting what two builds do with a passing compile: the hunks that ran, and the code."""

import difflib
import time
from collections.abc import Sequence

from fusecheck.change.aim import Aim
from fusecheck.execution.build import BuildLost
from fusecheck.execution.executor import Executor
from fusecheck.execution.jobs import Result
from fusecheck.execution.workers import Send
from fusecheck.fuzz.tasks import Differs, Touched
from fusecheck.ir.case import Case
from fusecheck.report.text import clipped
from fusecheck.store.messages import Said

_MAX_DIFF = 6000
# A change may lie in what builds or runs the code.
_BUILT_ONE_IN = 6
_STEADY_COMPILES = 3


class Contrast:
    def __init__(
        self, aim: Aim, tested: Executor, baseline: Executor | None, send: Send, share: float
    ) -> None:
        """The baseline, and the search for the programs that differ, get `share` of the time."""
        self._aim, self._tested, self._send, self._share = aim, tested, send, share
        self._baseline = baseline if aim.hunks else None
        self._began, self._spent = time.monotonic(), 0.0
        self._screens = 0
        # The baseline's side of the latest screen, for the check that follows it.
        self._last: dict[Case, Result] = {}

    def screened(self, compiled: Case) -> Result | None:
        """Its dry run, if that passes with the baseline's very code. Then it need not be built."""
        self._screens += 1
        if not self._baseline or not self._screens % _BUILT_ONE_IN:
            return None
        here = _dry(self._tested, compiled)
        try:
            there = _dry(self._baseline, compiled)
            self._last = {compiled: there}
        except BuildLost:
            # The check that follows meets this too, and reports it.
            return None
        if here.verdict.status != "passed" or not here.code or here.code != there.code:
            return None
        if places := self._reached(here, there):
            self._send(Touched(places))
        return here

    def take(self, compiled: Case, members: Sequence[Case], here: Result) -> None:
        """`members` have passed within `compiled`, which gave `here`."""
        began, there = time.monotonic(), Result(here.verdict)
        try:
            if self._baseline and (compiled in self._last or self._has_time(0)):
                there = self._last.get(compiled) or _dry(self._baseline, compiled)
                if _differ(here, there):
                    self._attribute(self._baseline, members, began, (compiled, here, there))
        except BuildLost as lost:
            self._send(Said(f"During the run, {lost}", doubt=True))
            self._baseline = None
        self._spent += time.monotonic() - began
        if places := self._reached(here, there):
            self._send(Touched(places))

    def _has_time(self, besides: float) -> bool:
        return self._spent + besides <= self._share * (time.monotonic() - self._began)

    def _attribute(
        self,
        baseline: Executor,
        members: Sequence[Case],
        began: float,
        whole: tuple[Case, Result, Result],
    ) -> None:
        for case in members:
            builds = (self._tested, baseline)
            here, there = whole[1:] if case is whole[0] else (_dry(b, case) for b in builds)
            if _differ(here, there):
                self._report(baseline, case, here, there)
                if not self._has_time(time.monotonic() - began):
                    return

    def _report(self, baseline: Executor, case: Case, here: Result, there: Result) -> None:
        hunks = self._aim.hunks
        if not (places := tuple(n for n in self._reached(here, there) if n < len(hunks))):
            # With no hunk to explain it, the difference may follow only where objects lie.
            for build, result in ((self._tested, here), (baseline, there)) * _STEADY_COMPILES:
                build.restart_elsewhere()
                if _dry(build, case).code != result.code:
                    return
            places = tuple(n for n, h in enumerate(hunks) if not (h.old_probes or h.new_probes))
        old, new = there.code.splitlines(), here.code.splitlines()
        lines = list(difflib.unified_diff(old, new, n=2, lineterm=""))[2:]
        self._send(Differs(places, case, clipped("\n".join(lines), _MAX_DIFF)))

    def _reached(self, here: Result, there: Result) -> tuple[int, ...]:
        places = enumerate(self._aim.places)
        return tuple(n for n, hunk in places if hunk.is_reached(here.signal, there.signal))


def _dry(build: Executor, case: Case) -> Result:
    return build.execute(case, observe=True, dry=True, survey=True)


def _differ(here: Result, there: Result) -> bool:
    """A dry run that raises has left the later calls' code out."""
    are_whole = all(each.verdict.calls and each.code for each in (here, there))
    has_raised = any(f.kind == "error" for each in (here, there) for f in each.verdict.failures)
    return are_whole and not has_raised and here.code != there.code
