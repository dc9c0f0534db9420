"""Running known issues' own cases, to see which of them still stand."""

from fusecheck.campaign.ledger import Ledger
from fusecheck.execution.checker import Checker
from fusecheck.ir.case import Case
from fusecheck.ir.signature import Signature, same_symptom
from fusecheck.ir.verdict import Failure, Verdict
from fusecheck.reduce.shrink import RACE_REPEATS
from fusecheck.report.folder import Record
from fusecheck.triage.known import KnownIssue
from fusecheck.triage.recorder import Recorder

# Some defects depend on where the compiler's objects lie in memory, and so on the compile.
_COMPILES_BEFORE_FIXED = 5


class KnownTrials:
    def __init__(self, checker: Checker, ledger: Ledger, recorder: Recorder) -> None:
        self._checker, self._ledger, self._recorder = checker, ledger, recorder
        # Known cases that went wrong in another way than their entries say.
        self.changed: list[tuple[Case, Verdict]] = []

    def stands(self, signature: Signature, case: Case, failure: Failure) -> bool:
        """Whether `signature` may explain failures. A known issue may only while its case fails."""
        tried = None
        while True:
            issue, wanted = self._ledger.issue(signature)
            if issue is None or not wanted or issue.entry == tried:
                return not wanted
            if issue.case is None:
                self._ledger.keep_issue(self._known_record(issue, case, failure))
                return True
            if self.try_issue(issue):
                return True
            tried = issue.entry

    def try_issue(self, issue: KnownIssue) -> bool:
        entry = issue.entry
        assert issue.case is not None
        timeout = self._checker.target.timeout_when_seeking(entry.kind)
        for _ in range(_COMPILES_BEFORE_FIXED):
            verdict = self._checker.check(issue.case, repeats=RACE_REPEATS, timeout=timeout)
            alike = (f for f in verdict.failures if same_symptom(entry.signature, f))
            failure = next(alike, None)
            if verdict.status != "passed":
                break
        if failure:
            self._ledger.keep_issue(self._known_record(issue, issue.case, failure))
        elif verdict.status != "out-of-memory":
            device, environment = (
                self._checker.target.device,
                self._ledger.environment(entry.backend),
            )
            # On other hardware than the entry's, its case promises nothing.
            comparable = entry.is_comparable_with(device, environment)
            self._ledger.drop_issue(entry, fixed=comparable and verdict.status == "passed")
            if comparable and verdict.status in ("failed", "fault"):
                self.changed.append((issue.case, verdict))
        return failure is not None

    def _known_record(self, issue: KnownIssue, case: Case, failure: Failure) -> Record:
        entry, own = issue.entry, issue.case is not None
        record = self._recorder.record(
            entry.signature, case, failure, shrunk=own, confirmed=own or None
        )
        notes = (entry.note,) if entry.note else ()
        return record.changed(
            status="known", title=entry.title, upstream=entry.upstream, notes=notes
        )
