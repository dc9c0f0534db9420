"""Triage: each failure is a hit on a defect on record, or a finding that waits to be shrunk."""

from collections import deque
from dataclasses import replace

from fusecheck.campaign import budget
from fusecheck.campaign.conclude import Concluder, Pending
from fusecheck.campaign.duplicates import Duplicates
from fusecheck.campaign.known_trials import KnownTrials
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.minimise import Minimiser
from fusecheck.campaign.regressions import RegressionJudge
from fusecheck.execution.build import Build
from fusecheck.execution.checker import Checker
from fusecheck.execution.deadline import OutOfTime
from fusecheck.ir.case import Case
from fusecheck.ir.signature import UNSHRUNK, Signature, provisional_signature, signature_of
from fusecheck.ir.verdict import Evidence, FailedCase
from fusecheck.ops.casefile import case_digest
from fusecheck.triage.diagnose import diagnosed, evident_signature
from fusecheck.triage.features import family_feature
from fusecheck.triage.recorder import Recorder

_DEFECTS_IN_ONE_CASE = 3
_WAITS = "The run ended before this case was shrunk."


class Investigator:
    """Takes each failure from its first sight to a finding. It queues what must be shrunk."""

    def __init__(
        self, checker: Checker, ledger: Ledger, shrinks: bool, baseline: Build | None = None
    ) -> None:
        self._checker, self._ledger, self._shrinks = checker, ledger, shrinks
        self._backend = checker.target.backend
        self.recorder = Recorder(checker, ledger.environment(self._backend))
        self.regressions = RegressionJudge(checker, ledger, baseline)
        self.known = KnownTrials(checker, ledger, self.recorder, self.regressions)
        self._duplicates = Duplicates(checker, ledger, self.known)
        concluder = Concluder(checker, ledger, self.recorder, self.known, self.regressions)
        self._minimiser = Minimiser(checker, ledger, self._duplicates, self.regressions, concluder)
        self._pending: deque[Pending] = deque()
        self._shrinking = budget.Share(budget.SHRINKING)

    def investigate(self, failed: FailedCase) -> None:
        """Count a duplicate, or put the failure on disk for `shrink_next`."""
        self._triage(failed)
        self._triage_side_findings()

    def try_issue(self, signature: Signature) -> bool:
        """Whether the issue still fails."""
        stands = self.known.stands(signature)
        self._triage_side_findings()
        return stands

    def shrink_next(self, *, finishing: bool) -> bool:
        """Shrink one waiting failure, if it is time to. Returns whether it did."""
        if not self._pending:
            return False
        left = self._checker.deadline.left()
        is_urgent = finishing or self._pending[0].failed.is_regression
        if not (
            is_urgent or budget.shrinking_comes_first(self._shrinking, len(self._pending), left)
        ):
            return False
        with self._shrinking.charged():
            pending = self._pending.popleft()
            if not self._is_recognised_now(pending):
                self._minimiser.minimise(pending)
            self._triage_side_findings()
        return True

    def _triage_side_findings(self) -> None:
        """Triage what a recognised defect was hiding, and known cases that now fail otherwise."""
        uncovered = self._duplicates.uncovered
        for _ in range(_DEFECTS_IN_ONE_CASE):
            if uncovered:
                self._triage(uncovered.pop())
        uncovered.clear()
        while self.known.failing_differently:
            self._triage(self.known.failing_differently.pop())

    def _triage(self, found: FailedCase) -> None:
        history = self._checker.earlier
        self._duplicates.spent = 0
        try:
            found = self.regressions.sampled(found)
            pending = self._unless_duplicate(found, history)
            if pending is None:
                return
            settled = self.regressions.settled(found)
            # A regression is a duplicate only of another, whatever old defect it looks like.
            if settled.is_regression != found.is_regression:
                pending = self._unless_duplicate(settled, history)
        except OutOfTime:
            # A regression that was only suspected counts as none, and has been warned of.
            evidence = Evidence() if found.is_regression else found.evidence
            signature = provisional_signature(self._backend, found.failure, case_digest(found.case))
            record = self.recorder.record(
                signature, replace(found, evidence=evidence), notes=(_WAITS,)
            )
            self.known.met.add(signature.id)
            self._ledger.add(record, found.index, waits=True)
            raise
        if pending:
            self._file(replace(pending, failed=replace(pending.failed, evidence=settled.evidence)))

    def _unless_duplicate(self, found: FailedCase, history: tuple[Case, ...]) -> Pending | None:
        """What there is to shrink. None if the failure has been counted as a duplicate."""
        duplicates, driver = self._duplicates, self._checker.driver
        known = frozenset(self._ledger.signatures(self._backend, found.evidence))
        evident = evident_signature(driver, found.failure)
        if evident and duplicates.by_identity(found, evident):
            return None
        if duplicates.by_projection(found, known):
            return None
        failed, signature = diagnosed(
            driver, found, duplicates.counting_check(found.failure), known
        )
        if failed is not found and found.is_regression:
            # The evidence is for the case as it was found.
            failed, signature = found, None
        if signature and duplicates.by_identity(failed, signature):
            return None
        if failed is not found and duplicates.by_projection(failed, known):
            return None
        return Pending("", failed, history, signature, known)

    def _file(self, pending: Pending) -> None:
        failed = pending.failed
        if self._shrinks:
            note, label = _WAITS, case_digest(failed.case)
        else:
            note = "Not shrunk, as asked. Its hits may be of several defects."
            label = _outline(failed)
        signature = pending.signature or signature_of(
            self._backend, failed.failure, {UNSHRUNK + label}
        )
        record = self.recorder.record(signature, failed, notes=(note,))
        self.known.met.add(signature.id)
        if not self._ledger.add(record, failed.index, waits=self._shrinks):
            return
        if not self._shrinks:
            self._minimiser.confirm_as_found(record, failed)
        elif failed.is_regression:
            self._pending.appendleft(replace(pending, identity=signature.id))
        else:
            self._pending.append(replace(pending, identity=signature.id))

    def _is_recognised_now(self, pending: Pending) -> bool:
        """Try the signatures that were found while it waited."""
        failed = pending.failed
        since = set(self._ledger.signatures(self._backend, failed.evidence)) - pending.tried
        self._duplicates.spent = 0
        old = None if pending.signature else self._duplicates.by_projection(failed, since)
        if old:
            self._ledger.withdraw(self._backend, pending.identity, old)
        return old is not None


def _outline(failed: FailedCase) -> str:
    """A rough grouping that costs no compile."""
    failure, nodes = failed.failure, failed.case.program.nodes
    last = [family_feature(node) for node in nodes if failure.value in node.results]
    return " ".join([failure.pattern, *last]).strip()
