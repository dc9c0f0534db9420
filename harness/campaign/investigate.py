"""Sorting each failure: into a hit on a defect on record, or a finding that waits to be shrunk."""

from collections import deque

from fusecheck.campaign.duplicates import Duplicates
from fusecheck.campaign.known_trials import KnownTrials
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.minimise import Minimiser, Pending
from fusecheck.campaign.shrink_budget import ShrinkBudget
from fusecheck.execution.checker import Checker
from fusecheck.ir.case import Case
from fusecheck.ir.signature import UNSHRUNK, signature_of
from fusecheck.ir.verdict import FailedCase, Failure
from fusecheck.ops.casefile import case_digest
from fusecheck.triage.diagnose import diagnosed, evident_signature
from fusecheck.triage.features import family_feature
from fusecheck.triage.recorder import Recorder

_DEFECTS_IN_ONE_CASE = 3


class Investigator:
    def __init__(self, checker: Checker, ledger: Ledger, shrinks: bool) -> None:
        self._checker, self._ledger, self._shrinks = checker, ledger, shrinks
        self._backend = checker.target.backend
        self.recorder = Recorder(checker, ledger.environment(self._backend))
        self.known = KnownTrials(checker, ledger, self.recorder)
        self._duplicates = Duplicates(checker, ledger, self.known)
        self._minimiser = Minimiser(checker, ledger, self.recorder, self._duplicates)
        self.met = self._duplicates.met
        self._pending: deque[Pending] = deque()
        self._budget = ShrinkBudget()

    def investigate(self, failed: FailedCase) -> None:
        """Count a duplicate, or put the failure on disk for `shrink_next`."""
        self._sort(failed)
        self._sort_uncovered()

    def _sort_uncovered(self) -> None:
        uncovered = self._duplicates.uncovered
        for _ in range(_DEFECTS_IN_ONE_CASE):
            if uncovered:
                self._sort(uncovered.pop())
        uncovered.clear()

    def _sort(self, found: FailedCase) -> None:
        history, duplicates, driver = self._checker.earlier, self._duplicates, self._checker.driver
        duplicates.spent = 0
        known = frozenset(self._ledger.signatures(self._backend))
        evident = evident_signature(driver, found.failure)
        if (evident and duplicates.by_identity(found, evident)) or duplicates.by_projection(
            found, known
        ):
            return
        failed, signature = diagnosed(driver, found, duplicates.counted(found.failure), known)
        if signature and duplicates.by_identity(failed, signature):
            return
        if failed is not found and duplicates.by_projection(failed, known):
            return
        case, failure = failed.case, failed.failure
        if self._shrinks:
            note, label = "The run ended before this case was shrunk.", case_digest(case)
        else:
            note = "Not shrunk, as asked. Its hits may be of several defects."
            label = _outline(case, failure)
        provisional = signature or signature_of(self._backend, failure, {UNSHRUNK + label})
        record = self.recorder.record(provisional, case, failure, notes=(note,))
        self.met.add(provisional.id)
        if not self._ledger.add(record, failed.index):
            return
        if self._shrinks:
            self._pending.append(Pending(provisional.id, failed, history, signature, known))
        else:
            self._minimiser.confirm_as_found(record, failed)

    def shrink_next(self, *, finishing: bool) -> bool:
        """Shrink one waiting failure, if time allows. Returns whether it did."""
        left = self._ledger.seconds_left(self._backend)
        if finishing:
            allowed = self._budget.is_within_grace(left)
        else:
            allowed = self._budget.comes_first(len(self._pending), left)
        if not self._pending or not (allowed or finishing):
            return False
        with self._budget.charged():
            pending = self._pending.popleft()
            if not self._is_recognised_now(pending) and allowed:
                self._minimiser.minimise(pending, self._budget.seconds_for_one(left))
            self._sort_uncovered()
        return True

    def _is_recognised_now(self, pending: Pending) -> bool:
        """Try the signatures that were found while it waited."""
        since = set(self._ledger.signatures(self._backend)) - pending.tried
        self._duplicates.spent = 0
        old = None if pending.signature else self._duplicates.by_projection(pending.failed, since)
        if old:
            self._ledger.withdraw(pending.identity, old)
        return old is not None


def _outline(case: Case, failure: Failure) -> str:
    """A rough grouping that costs no compile."""
    last = [family_feature(node) for node in case.program.nodes if failure.value in node.results]
    return " ".join([failure.pattern, *last]).strip()
