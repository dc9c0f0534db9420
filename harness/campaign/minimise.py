"""Shrinking a failure that is on disk as found, and confirming it in a fresh process."""

from fusecheck.backends.base import Shortcut
from fusecheck.campaign.conclude import Concluder, Pending
from fusecheck.campaign.duplicates import Duplicates
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.regressions import RegressionJudge
from fusecheck.execution.checker import Checker
from fusecheck.ir.case import Case
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Check, FailedCase, Failure, Verdict, same_failure
from fusecheck.reduce.generalise import generalise
from fusecheck.reduce.shrink import Shrunk, repeats_for, shrink
from fusecheck.report.folder import Record
from fusecheck.triage.confirm import confirmation, run_afresh, with_needed_history
from fusecheck.triage.diagnose import diagnosed, diagnosis_of
from fusecheck.triage.recognise import shrunk_signature


class Minimiser:
    """Shrinks a pending failure, unless it turns out to be a duplicate on the way."""

    def __init__(
        self,
        checker: Checker,
        ledger: Ledger,
        duplicates: Duplicates,
        regressions: RegressionJudge,
        concluder: Concluder,
    ) -> None:
        self._checker, self._ledger, self._concluder = checker, ledger, concluder
        self._duplicates, self._regressions = duplicates, regressions
        self._backend = checker.target.backend

    def minimise(self, pending: Pending) -> None:
        """Shrink in the process at hand, which is quick, and confirm in a fresh one."""
        self._minimise(pending, self._shortcut_for(pending.failed))

    def _minimise(self, pending: Pending, shortcut: Shortcut | None) -> None:
        failed, old = pending.failed, None
        check = self._guarded(self._duplicates.counting_check(failed.failure), pending)
        rough = None
        if shortcut:
            rough = self._duplicates.counting_check(failed.failure, shortcut=shortcut)
            rough = self._guarded(rough, pending)
            check = _screened(rough, check)

        def is_known(case: Case, failure: Failure) -> bool:
            nonlocal old
            old = None if pending.signature else self._duplicates.part_way(failed, case, failure)
            return old is not None

        shrunk = shrink(failed.case, failed.failure, check, is_known=is_known, rough_check=rough)
        if old:
            self._ledger.withdraw(self._backend, pending.identity, old)
            return
        if shortcut and not self._fails_without_shortcut(shrunk):
            # It has led to a failure of its own, which must not pass for a known defect.
            self._minimise(pending, None)
            return
        signature = self._signature_if_new(pending, shrunk)
        # Only now, since an entry may name the very ops that this takes away.
        if signature and not diagnosis_of(self._checker.driver, signature):
            general = generalise(shrunk, check)
            if general is not shrunk:
                shrunk, signature = general, self._signature_if_new(pending, general)
        if signature:
            if confirmed := confirmation(self._checker, shrunk.case, shrunk.failure):
                self._concluder.report(pending, signature, shrunk, confirmed)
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
            self._concluder.report(pending, shrunk_signature(self._backend, whole), whole, again)
            return
        start = case if alone else with_needed_history(checker, case, failure, pending.history)
        if start is None:
            self._concluder.report_unconfirmed(pending)
            return
        check = self._duplicates.counting_check(failure, fresh=True)
        shrunk = shrink(start, failure, self._guarded(check, pending))
        if signature := self._signature_if_new(pending, shrunk):
            self._concluder.report(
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
        return self._regressions.guarding(check, pending.failed)

    def _shortcut_for(self, failed: FailedCase) -> Shortcut | None:
        """The backend's first shortcut that fails alike, if any does."""
        case, failure = failed.case, failed.failure
        for shortcut in self._checker.driver.shortcuts() if failure.kind != "timeout" else ():
            check = self._duplicates.counting_check(failure, shortcut=shortcut)
            others = check(case, repeats_for(case, failure)).failures
            wanted = (failure.kind, failure.error, failure.value)
            if any((other.kind, other.error, other.value) == wanted for other in others):
                return shortcut
        return None

    def _fails_without_shortcut(self, shrunk: Shrunk) -> bool:
        case, failure = shrunk.case, shrunk.failure
        verdict = self._duplicates.counting_check(failure)(case, repeats_for(case, failure))
        return same_failure(verdict, failure) is not None

    def _signature_if_new(self, pending: Pending, shrunk: Shrunk) -> Signature | None:
        """The shrunk case's signature. None for a defect on record, which takes over the hits."""
        failed, first, duplicates = pending.failed, pending.signature, self._duplicates
        if first and shrunk.failure.kind == first.kind:
            return first
        # Shrinking can lay bare what something else in the case was hiding from a diagnosis.
        _, own = diagnosed(
            self._checker.driver,
            FailedCase(shrunk.case, (shrunk.failure,)),
            duplicates.counting_check(shrunk.failure),
            self._ledger.signatures(self._backend, failed.evidence),
        )
        old = duplicates.by_identity(failed, own) if own else duplicates.once_shrunk(failed, shrunk)
        signature = old or own or shrunk_signature(self._backend, shrunk)
        if first and not failed.is_regression:
            self._ledger.note_origin(first, signature)
        if old:
            self._ledger.withdraw(self._backend, pending.identity, old)
        return None if old else signature

    def _was_our_fault(self, identity: str, case: Case, afresh: Verdict) -> bool:
        """Withdraw the finding if the reference run dies in a fresh process too."""
        if afresh.status == "fault":
            self._ledger.withdraw(self._backend, identity)
            self._ledger.fault(self._backend, case, afresh.reason)
        return afresh.status == "fault"


def _screened(screen: Check, check: Check) -> Check:
    """Runs `check` only where `screen` fails, so no failure of the screen's own is believed."""

    def screened(case: Case, repeats: int) -> Verdict:
        verdict = screen(case, repeats)
        return check(case, repeats) if verdict.failures else verdict

    return screened
