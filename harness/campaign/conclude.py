"""Making the final finding of a shrunk case: its change, its blame and its cause."""

from dataclasses import dataclass, replace

from fusecheck.campaign.known_trials import KnownTrials
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.regressions import RegressionJudge
from fusecheck.execution.checker import Checker
from fusecheck.ir.case import Case
from fusecheck.ir.signature import Signature, provisional_signature
from fusecheck.ir.verdict import Evidence, FailedCase, Verdict, same_failure
from fusecheck.ops.casefile import case_digest
from fusecheck.reduce.shrink import Shrunk
from fusecheck.report.folder import Record
from fusecheck.triage.blame import blamed, with_sanitizer_report
from fusecheck.triage.causes import cause_of
from fusecheck.triage.diagnose import diagnosis_of
from fusecheck.triage.recognise import covering
from fusecheck.triage.recorder import Recorder

_SLIPPED = "Shrinking led to a defect that is no regression, so this is the case as it was found."
_UNBLAMED = "The run ended before its cause was sought."


@dataclass(frozen=True)
class Pending:
    """A failure that is on disk as found, under the id `identity`, and waits to be shrunk."""

    identity: str
    failed: FailedCase
    # What the process had run before it.
    history: tuple[Case, ...]
    # Its signature, where that is known before shrinking.
    signature: Signature | None
    # The signatures that it has been tried against.
    tried: frozenset[Signature]


class Concluder:
    """Replaces a pending failure's record in the ledger."""

    def __init__(
        self,
        checker: Checker,
        ledger: Ledger,
        recorder: Recorder,
        known: KnownTrials,
        regressions: RegressionJudge,
    ) -> None:
        self._checker, self._ledger, self._recorder = checker, ledger, recorder
        self._known, self._regressions = known, regressions
        self._backend = checker.target.backend

    def report(
        self, pending: Pending, signature: Signature, shrunk: Shrunk, confirmed: Verdict | None
    ) -> None:
        """Put the shrunk case in place of `pending`, and then find its cause."""
        checker, case = self._checker, shrunk.case
        failure = (confirmed and same_failure(confirmed, shrunk.failure)) or shrunk.failure
        failed = self._with_evidence(
            FailedCase(case, (failure,)), pending.failed, shrunk, signature
        )
        if failed is None:
            record = self._recorder.record(
                signature, pending.failed, confirmed=True, notes=(_SLIPPED,)
            )
            self._file(pending, record)
            return
        diagnosis = diagnosis_of(checker.driver, signature)
        notes = (
            diagnosis.note if diagnosis else "",
            ""
            if shrunk.finished
            else "Shrinking stopped at its limit, so this may not be minimal.",
        )
        record = self._recorder.record(
            signature,
            failed,
            confirmed=confirmed is not None,
            shrunk=True,
            shrink_compiles=shrunk.compiles,
            notes=tuple(filter(None, notes)),
        )
        waiting = record.changed(notes=(*record.finding.notes, _UNBLAMED))
        if self._file(pending, waiting, final=False):
            self._ledger.revise(signature.id, self._with_cause(record, failed, confirmed))

    def _with_cause(self, record: Record, failed: FailedCase, confirmed: Verdict | None) -> Record:
        checker, case, failure = self._checker, failed.case, failed.failure
        found = blamed(checker, case, failure, confirmed.traceback if confirmed else "")
        cause = cause_of(checker.driver, record.finding.signature, case, failure, found.blame)
        if not self._known.cause_stands(cause):
            found = with_sanitizer_report(found, checker, failure, record.repro)
        return replace(record, artifacts=found.artifacts).changed(
            cause=cause,
            blame=found.blame,
            location=found.location,
            artifacts=tuple(found.artifacts),
            repro_fails=checker.script_fails(record.repro),
        )

    def _with_evidence(
        self, small: FailedCase, found: FailedCase, shrunk: Shrunk, signature: Signature
    ) -> FailedCase | None:
        """The shrunk failure with its change. None if a regression has shrunk to an old defect."""
        if found.is_regression and not found.evidence.on_baseline:
            # Nothing says that the shrunk case ever passed, so it must not be a defect on record.
            old = set(self._ledger.signatures(self._backend, Evidence()))
            old -= {*self._ledger.signatures(self._backend, found.evidence)}
            slipped = signature in old or any(covering(old, shrunk))
            return None if slipped else replace(small, evidence=found.evidence)
        small = self._regressions.settled(small)
        if found.is_regression and not small.is_regression:
            return None
        is_news = small.evidence.change != "unknown" and not found.is_regression
        return small if is_news else replace(small, evidence=found.evidence)

    def report_unconfirmed(self, pending: Pending) -> None:
        case, failure = pending.failed.case, pending.failed.failure
        # An id of its own, so that it neither replaces another case nor absorbs later failures.
        label = f"unconfirmed {case_digest(case)}"
        signature = provisional_signature(self._backend, failure, label)
        note = "This case did not fail again in a fresh process, alone or after the same history."
        record = self._recorder.record(signature, pending.failed, confirmed=False, notes=(note,))
        self._file(pending, record)

    def _file(self, pending: Pending, record: Record, final: bool = True) -> bool:
        self._known.met.add(record.finding.id)
        return self._ledger.revise(pending.identity, record, final)
