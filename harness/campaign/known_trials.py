"""Running the cases of known issues and remembered defects, to see which of them still stand."""

from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.regressions import RegressionJudge
from fusecheck.execution.checker import Checker
from fusecheck.ir.case import Case
from fusecheck.ir.signature import Signature, same_symptom
from fusecheck.ir.verdict import FailedCase, Failure, Verdict
from fusecheck.reduce.shrink import RACE_REPEATS
from fusecheck.report.folder import Record
from fusecheck.triage.confirm import STEADY_COMPILES
from fusecheck.triage.known import KnownIssue
from fusecheck.triage.recorder import Recorder


class KnownTrials:
    """Runs an issue's own case the first time that the issue is needed, or has its turn."""

    def __init__(
        self, checker: Checker, ledger: Ledger, recorder: Recorder, regressions: RegressionJudge
    ) -> None:
        self._checker, self._ledger = checker, ledger
        self._recorder, self._regressions = recorder, regressions
        # Issues' cases that went wrong in another way than their entries say.
        self.failing_differently: list[FailedCase] = []
        # The ids of the findings that this worker has met.
        self.met: set[str] = set()

    def stands(self, signature: Signature, met: FailedCase | None = None) -> bool:
        """Whether `signature` may explain failures. A known issue may only while its case fails.

        An entry without a case always stands, and is shown with the failure `met`.
        """
        tried = None
        while True:
            issue, wanted = self._ledger.issue(signature)
            if issue is None or not wanted or issue == tried:
                return not wanted
            if issue.case is None:
                if met:
                    self._ledger.keep_issue(self._record(issue, met))
                return True
            if self.try_issue(issue, issue.case):
                return True
            tried = issue

    def cause_stands(self, cause: str) -> bool:
        """Whether a known issue of this cause still fails, and so covers its other forms."""
        return any(map(self.stands, self._ledger.listed_under(self._checker.target.backend, cause)))

    def try_issue(self, issue: KnownIssue, case: Case) -> bool:
        entry = issue.entry
        verdict = self._verdict(issue, case)
        if failure := _alike(verdict, entry.signature):
            failed = self._regressions.settled(
                FailedCase(case, (failure,), evidence=issue.evidence)
            )
            if entry.signature not in self._ledger.listed_under(entry.backend, entry.cause_key):
                # The history's own defects are known only through their cause.
                self.cause_stands(entry.cause_key)
            self._ledger.keep_issue(self._record(issue, failed))
            self.met.add(entry.signature.id)
            return True
        if verdict.status == "out-of-memory":
            return False
        device, environment = self._checker.target.device, self._ledger.environment(entry.backend)
        # On other hardware than the entry's, its case promises nothing.
        comparable = entry.is_comparable_with(device, environment)
        evidence = self._ledger.drop_issue(issue, fixed=comparable and verdict.status == "passed")
        if comparable and verdict.status == "failed":
            self.failing_differently.append(FailedCase(case, verdict.failures, evidence=evidence))
        elif comparable and verdict.status == "fault":
            self._ledger.fault(entry.backend, case, verdict.reason)
        return False

    def _verdict(self, issue: KnownIssue, case: Case) -> Verdict:
        """The first verdict that is no pass. One that was fixed before gets one compile."""
        timeout = self._checker.target.timeout_when_seeking(issue.entry.kind)
        for _ in range(1 if issue.evidence.since else STEADY_COMPILES):
            verdict = self._checker.check(case, repeats=RACE_REPEATS, timeout=timeout)
            if verdict.status != "passed":
                break
        return verdict

    def _record(self, issue: KnownIssue, failed: FailedCase) -> Record:
        entry, own = issue.entry, issue.case is not None
        record = self._recorder.record(
            entry.signature, failed, shrunk=own and issue.shrunk, confirmed=own or None
        )
        notes = (entry.note,) if entry.note else ()
        return record.changed(
            title=entry.title, upstream=entry.upstream, notes=notes, cause=entry.cause_key
        )


def _alike(verdict: Verdict, signature: Signature) -> Failure | None:
    return next((each for each in verdict.failures if same_symptom(signature, each)), None)
