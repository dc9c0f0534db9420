"""Turning a failure that is on disk as found into a shrunk, confirmed and blamed finding."""

from dataclasses import dataclass, replace

from fusecheck.campaign.duplicates import Duplicates
from fusecheck.campaign.known_trials import KnownTrials
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.regressions import Changes
from fusecheck.execution.checker import Checker
from fusecheck.ir.case import Case
from fusecheck.ir.signature import UNSHRUNK, Signature
from fusecheck.ir.verdict import Check, Evidence, FailedCase, Verdict, same_failure
from fusecheck.ops.casefile import case_digest
from fusecheck.reduce.generalise import generalise
from fusecheck.reduce.shrink import Shrunk, repeats_for, shrink
from fusecheck.report.folder import Record
from fusecheck.triage.blame import blamed, sanitized
from fusecheck.triage.causes import cause_of
from fusecheck.triage.confirm import confirmation, run_afresh, with_needed_history
from fusecheck.triage.diagnose import diagnosed, diagnosis_of
from fusecheck.triage.recognise import covering, shrunk_signature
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


class Minimiser:
    def __init__(
        self,
        checker: Checker,
        ledger: Ledger,
        recorder: Recorder,
        known: KnownTrials,
        duplicates: Duplicates,
        changes: Changes,
    ) -> None:
        self._checker, self._ledger, self._recorder = checker, ledger, recorder
        self._known, self._duplicates, self._changes = known, duplicates, changes
        self._backend = checker.target.backend

    def minimise(self, pending: Pending) -> None:
        """Shrink in the process at hand, which is quick, and confirm in a fresh one."""
        failed = pending.failed
        check = self._guarded(self._cheapest_check(failed), pending)
        shrunk = shrink(failed.case, failed.failure, check)
        signature = self._signature_if_new(pending, shrunk)
        # Only now, since an entry may name the very ops that this takes away.
        if signature and not diagnosis_of(self._checker.driver, signature):
            general = generalise(shrunk, check)
            if general is not shrunk:
                shrunk, signature = general, self._signature_if_new(pending, general)
        if signature:
            if confirmed := confirmation(self._checker, shrunk.case, shrunk.failure):
                self._report(pending, signature, shrunk, confirmed)
            else:
                self._minimise_afresh(pending, shrunk.compiles)

    def _minimise_afresh(self, pending: Pending, compiles: int) -> None:
        """Start again with a fresh process for each step, since the failure needs a past."""
        checker, case, failure = self._checker, pending.failed.case, pending.failed.failure
        again = run_afresh(checker, case, failure)
        if self._was_our_fault(pending.identity, case, again):
            return
        alone = same_failure(again, failure) is not None
        if alone and failure.kind == "timeout":
            # Shrinking went by a shorter limit, and would again end at a merely slow case.
            whole = Shrunk(case, failure, frozenset(), compiles, finished=False)
            self._report(pending, shrunk_signature(self._backend, whole), whole, again)
            return
        start = case if alone else with_needed_history(checker, case, failure, pending.history)
        if start is None:
            self._report_unconfirmed(pending)
            return
        check = self._duplicates.counted(failure, fresh=True)
        shrunk = shrink(start, failure, self._guarded(check, pending))
        if signature := self._signature_if_new(pending, shrunk):
            self._report(
                pending, signature, shrunk, confirmation(checker, shrunk.case, shrunk.failure)
            )

    def confirm_as_found(self, record: Record, failed: FailedCase) -> None:
        again = run_afresh(self._checker, failed.case, failed.failure)
        if not self._was_our_fault(record.finding.id, failed.case, again):
            confirmed = same_failure(again, failed.failure) is not None
            self._ledger.revise(record.finding.id, record.changed(confirmed=confirmed))

    def _guarded(self, check: Check, pending: Pending) -> Check:
        """`check`, blind to what would lead out of the failure's class or to an old defect."""
        if diagnosis := diagnosis_of(self._checker.driver, pending.signature):
            check = diagnosis.preserving(check, pending.failed.failure)
        return self._changes.guarding(check, pending.failed)

    def _cheapest_check(self, failed: FailedCase) -> Check:
        """A check on the stage before the backend's last, if that fails alike: it is far faster."""
        case, failure = failed.case, failed.failure
        for stage in self._checker.driver.stages[-1:] if failure.kind != "timeout" else ():
            check = self._duplicates.counted(failure, backend=stage)
            others = check(case, repeats_for(case, failure)).failures
            wanted = (failure.kind, failure.error, failure.value)
            if any((other.kind, other.error, other.value) == wanted for other in others):
                return check
        return self._duplicates.counted(failure)

    def _signature_if_new(self, pending: Pending, shrunk: Shrunk) -> Signature | None:
        """The shrunk case's signature. None for a defect on record, which takes over the hits."""
        failed, first, duplicates = pending.failed, pending.signature, self._duplicates
        if first and shrunk.failure.kind == first.kind:
            return first
        # Shrinking can lay bare what something else in the case was hiding from a diagnosis.
        _, own = diagnosed(
            self._checker.driver,
            FailedCase(shrunk.case, (shrunk.failure,)),
            duplicates.counted(shrunk.failure),
            self._ledger.signatures(self._backend, failed.evidence),
        )
        old = duplicates.by_identity(failed, own) if own else duplicates.once_shrunk(failed, shrunk)
        signature = old or own or shrunk_signature(self._backend, shrunk)
        if first and not failed.is_regression:
            self._ledger.note_origin(first, signature)
        if old:
            self._ledger.withdraw(self._backend, pending.identity, old)
        return None if old else signature

    def _report(
        self, pending: Pending, signature: Signature, shrunk: Shrunk, confirmed: Verdict | None
    ) -> None:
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
            found = sanitized(found, checker, failure, record.repro)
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
        small = self._changes.settled(small)
        if found.is_regression and not small.is_regression:
            return None
        is_news = small.evidence.change != "unknown" and not found.is_regression
        return small if is_news else replace(small, evidence=found.evidence)

    def _report_unconfirmed(self, pending: Pending) -> None:
        case, failure = pending.failed.case, pending.failed.failure
        # An id of its own, so that it neither replaces another case nor absorbs later failures.
        label = (f"{UNSHRUNK}unconfirmed {case_digest(case)}",)
        signature = Signature(self._backend, failure.kind, failure.error, label)
        note = "This case did not fail again in a fresh process, alone or after the same history."
        record = self._recorder.record(signature, pending.failed, confirmed=False, notes=(note,))
        self._file(pending, record)

    def _file(self, pending: Pending, record: Record, final: bool = True) -> bool:
        self._duplicates.met.add(record.finding.id)
        return self._ledger.revise(pending.identity, record, final)

    def _was_our_fault(self, identity: str, case: Case, afresh: Verdict) -> bool:
        """Withdraw the finding if the reference run dies in a fresh process too."""
        if afresh.status == "fault":
            self._ledger.withdraw(self._backend, identity)
            self._ledger.fault(self._backend, case, afresh.reason)
        return afresh.status == "fault"
