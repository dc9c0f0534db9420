"""The last step of triage: a shrunk case's record, with the part to blame and its cause."""

from collections.abc import Callable
from dataclasses import replace

from fusecheck.execution.executor import Executor
from fusecheck.execution.workers import Send
from fusecheck.ir.finding import Place
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import FailedCase, same_failure
from fusecheck.report.folder import Record
from fusecheck.store.messages import Filed, Suspect
from fusecheck.triage.blame import blamed, blamed_on, with_sanitizer_report
from fusecheck.triage.causes import cause_of
from fusecheck.triage.culprits import Hunks, cause_of_hunks
from fusecheck.triage.diagnose import diagnosis_of
from fusecheck.triage.issues import resemblance
from fusecheck.triage.minimise import Minimal
from fusecheck.triage.recorder import Recorder

_SLIPPED = "Shrinking led to a defect that is no regression, so this is the case as it was found."
_LIMITED = "Shrinking stopped at its limit, so this may not be minimal."
_UNBLAMED = "The run ended before its cause was sought."


class Concluder:
    def __init__(self, tested: Executor, send: Send, recorder: Recorder) -> None:
        self._tested, self._send, self._recorder = tested, send, recorder

    def report(
        self,
        suspect: Suspect,
        signature: Signature,
        minimal: Minimal,
        small: FailedCase | None,
        hunks_to_blame: Callable[[], Hunks],
    ) -> None:
        """`small` is the shrunk failure with its evidence, or None if that is an old defect's."""
        shrunk, confirmed = minimal.shrunk, minimal.confirmed
        if small is None:
            record = self._recorder.record(signature, suspect.failed, notes=(_SLIPPED,))
            self._send(Filed(record.changed(confirmed=True), suspect.identity))
            return
        failure = (confirmed and same_failure(confirmed, shrunk.failure)) or shrunk.failure
        diagnosis = diagnosis_of(self._tested.driver, signature)
        notes = (diagnosis.note if diagnosis else "", _LIMITED * (not shrunk.finished))
        record = self._recorder.record(
            signature,
            replace(small, failures=(failure,)),
            confirmed=confirmed is not None,
            shrunk=True,
            shrink_compiles=shrunk.compiles,
            notes=tuple(filter(None, notes)),
        )
        waiting = record.changed(notes=(*record.finding.notes, _UNBLAMED))
        if self._send(Filed(waiting, suspect.identity, final=False)):
            hunks = hunks_to_blame()
            record = self._with_cause(record, confirmed.traceback if confirmed else "", hunks)
            places = tuple(Place(hunk.file, hunk.line) for hunk in hunks)
            self._send(Filed(record, signature.id, hunks=places))

    def _with_cause(self, record: Record, traceback: str, hunks: Hunks) -> Record:
        tested, finding, case = self._tested, record.finding, record.case
        assert case
        if hunks:
            found, cause = blamed_on(hunks, traceback), cause_of_hunks(finding.backend, hunks)
        else:
            found = blamed(tested, case, finding.failure, traceback)
            cause = cause_of(tested.driver, finding.signature, case, finding.failure, found.blame)
        found = with_sanitizer_report(found, tested, finding.failure, record.repro)
        runs = (tested.run_script(record.repro) for _ in range(finding.tries))
        record = replace(record, artifacts=found.artifacts).changed(
            cause=cause,
            blame=found.blame,
            location=found.location,
            artifacts=tuple(found.artifacts),
            repro_fails=any(run.outcome == "failed" for run in runs),
        )
        return record.changed(notes=(*finding.notes, *filter(None, [resemblance(record.finding)])))
