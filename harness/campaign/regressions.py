"""Deciding whether a failure is old or a regression, by the baseline and by the history."""

import math
from dataclasses import replace

from fusecheck.campaign import budget
from fusecheck.campaign.ledger import Ledger
from fusecheck.execution.build import Build
from fusecheck.execution.checker import Checker
from fusecheck.execution.deadline import OutOfTime
from fusecheck.ir.verdict import Change, Check, Evidence, FailedCase, Failure
from fusecheck.triage.baseline import Baseline
from fusecheck.triage.confirm import fails_steadily


class RegressionJudge:
    """Gives a failure its evidence: whether it passes on the baseline, and does so steadily."""

    def __init__(self, checker: Checker, ledger: Ledger, build: Build | None) -> None:
        self._checker, self._ledger, self._backend = checker, ledger, checker.target.backend
        self._baseline = build and Baseline(build, checker)
        self._name = ledger.baseline(self._backend)
        self._samples = budget.Share(budget.BASELINE_SAMPLES)

    def sampled(self, failed: FailedCase) -> FailedCase:
        """`failed`, screened if there is time. Most failures are duplicates, so a sample does."""
        is_timed = self._checker.deadline.left() < math.inf
        if is_timed and not self._samples.is_due() and not failed.is_regression:
            return failed
        with self._samples.charged():
            return self._screened(failed)

    def settled(self, failed: FailedCase) -> FailedCase:
        """`failed` with its final evidence. A regression has then been repeated."""
        failed = self._screened(failed)
        try:
            return self._repeated(failed)
        except OutOfTime:
            self._ledger.warn(
                f"A failure of {self._backend} looked like a regression, and the time ran out "
                "before that was confirmed. Run `fusecheck check` on the unshrunk cases."
            )
            raise

    def _repeated(self, failed: FailedCase) -> FailedCase:
        case, failure, evidence = failed.case, failed.failure, failed.evidence
        if self._baseline and evidence.on_baseline:
            change = self._baseline.confirm(self._baseline.script(case, failure), failure)
            if change != "regression":
                return replace(failed, evidence=Evidence(change, screened=True))
        elif failed.is_regression and not fails_steadily(self._checker, case, failure):
            # It may have passed by luck.
            return replace(failed, evidence=Evidence(screened=True))
        return failed

    def of_script(self, script: str, failure: Failure) -> Evidence:
        """The evidence for a failure that only a user's own code shows."""
        if not self._baseline:
            return Evidence()
        change = self._baseline.try_once(script, failure)
        self._ledger.note_comparison(self._backend, answered=change != "unknown")
        if change == "regression":
            change = self._baseline.confirm(script, failure)
        return Evidence(change, (self._name,) * (change == "regression"))

    def guarding(self, check: Check, failed: FailedCase) -> Check:
        baseline = self._baseline if failed.evidence.on_baseline else None
        return baseline.guarding(check) if baseline else check

    def _screened(self, failed: FailedCase) -> FailedCase:
        """`failed` after one run on the baseline, with a failure that passes there put first."""
        past = failed.evidence
        if not self._baseline or past.screened:
            return failed
        changes: list[Change] = []
        for failure, change in self._baseline.screen(failed.case, failed.failures):
            changes.append(change)
            if change == "regression":
                since = tuple(dict.fromkeys((self._name, *past.since)))
                past = Evidence(change, since, past.passed_at, on_baseline=True)
                failed = replace(failed, failures=(failure,))
                break
        self._ledger.note_comparison(self._backend, answered=set(changes) != {"unknown"})
        change = changes[0] if past.change == "unknown" else past.change
        return replace(failed, evidence=replace(past, change=change, screened=True))
