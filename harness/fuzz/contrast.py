"""Contrasting what two builds do with a compile: the hunks that ran, and the code."""

import difflib
from collections.abc import Sequence

from fusecheck.change.aim import Aim
from fusecheck.execution.batching import cost
from fusecheck.execution.build import BuildLost
from fusecheck.execution.executor import Executor
from fusecheck.execution.jobs import Result
from fusecheck.execution.workers import Send
from fusecheck.fuzz.budget import Allowance
from fusecheck.fuzz.tasks import Differs, Touched
from fusecheck.ir.case import Case
from fusecheck.report.text import clipped
from fusecheck.store.messages import Said
from fusecheck.triage.builds import Builds

_MAX_DIFF = 6000
_STEADY_COMPILES = 3
# A comparison that shows no difference counts this much more against the share.
_IN_VAIN = 2


class Contrast:
    def __init__(self, aim: Aim, builds: Builds, send: Send, share: float) -> None:
        """The baseline, and the search for the programs that differ, get `share` of the time."""
        self._aim, self._builds, self._send = aim, builds, send
        self._baseline = builds.baseline if aim.hunks else None
        self._allowance = Allowance(share)

    def take(self, compiled: Case, members: Sequence[Case], here: Result) -> None:
        """`members` have passed within `compiled`, which gave `here`."""
        there = Result(here.verdict)
        try:
            if members and self._baseline and self._allowance.is_left:
                with self._allowance.spending():
                    there = _dry(self._baseline, compiled)
                    if _differ(here, there):
                        self._attribute(self._baseline, members, (compiled, here, there))
                    else:
                        self._allowance.spent += _IN_VAIN * there.seconds
        except BuildLost as lost:
            self._send(Said(f"During the run, {lost}", doubt=True))
            self._baseline = None
        if places := self._reached(here, there):
            self._send(Touched(places))
            self._builds.passes.update(self._aim.places[number] for number in places if members)

    def _attribute(
        self, baseline: Executor, members: Sequence[Case], whole: tuple[Case, Result, Result]
    ) -> None:
        """The baseline's run of the whole is worth nothing without a member, so one is found."""
        has_found = False
        for case in sorted(members, key=cost):
            if has_found and not self._allowance.is_left:
                return
            builds = (self._builds.searched, baseline)
            here, there = whole[1:] if case is whole[0] else (_dry(b, case) for b in builds)
            if _differ(here, there):
                has_found = True
                self._report(baseline, case, here, there)

    def _report(self, baseline: Executor, case: Case, here: Result, there: Result) -> None:
        hunks = self._aim.hunks
        if not (places := tuple(n for n in self._reached(here, there) if n < len(hunks))):
            # With no hunk to explain it, the difference may follow only where objects lie.
            for build, result in (
                (self._builds.searched, here),
                (baseline, there),
            ) * _STEADY_COMPILES:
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
