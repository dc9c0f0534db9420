"""The builds on which triage tries cases."""

from collections import Counter
from dataclasses import dataclass, field

from fusecheck.backends.base import Shortcut
from fusecheck.change.hunks import Hunk
from fusecheck.execution.executor import Executor
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Check, FailedCase, Verdict


@dataclass
class Builds:
    tested: Executor
    baseline: Executor | None = None
    baseline_name: str = ""
    # Whether failures that the baseline shares are of no interest.
    seeks_only_regressions: bool = False
    # Made by `check_like` so far.
    compiles: int = 0
    # How many passing compiles have reached each hunk.
    passes: Counter[Hunk] = field(default_factory=Counter)
    # The build under test without hunks that are blamed, once the search has turned to that.
    narrowed: Executor | None = None

    @property
    def searched(self) -> Executor:
        return self.narrowed or self.tested

    def check_like(
        self, failed: FailedCase, fresh: bool = False, shortcut: Shortcut | None = None
    ) -> Check:
        """A check for cases that may fail as this one does, however seldom that is."""
        timeout = self.tested.target.timeout_when_seeking(failed.failure.kind)

        def check(case: Case, repeats: int) -> Verdict:
            how = {"repeats": repeats, "timeout": timeout, "script": shortcut and shortcut(case)}
            for attempt in range(failed.evidence.tries):
                self.compiles += 1
                # What comes and goes may do so with the process.
                verdict = self.tested.check(case, fresh=fresh or attempt > 0, **how)
                if verdict.status != "passed":
                    break
            return verdict

        return check
