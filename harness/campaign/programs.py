"""Checking generated programs, alone or in batches, and passing on what came of each."""

import time
from dataclasses import replace

from fusecheck.campaign import budget
from fusecheck.campaign.coverage import corpus_signal, coverage_labels
from fusecheck.campaign.investigate import Investigator
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.settings import Settings
from fusecheck.execution.batching import Member, combined, member_at_fault
from fusecheck.execution.checker import Checker
from fusecheck.execution.deadline import OutOfTime
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import FailedCase, Failure, Verdict, same_failure
from fusecheck.triage.confirm import passes_afresh


class ProgramChecks:
    """Counts each program in the ledger, and hands failures to the investigator."""

    def __init__(
        self, settings: Settings, checker: Checker, ledger: Ledger, investigator: Investigator
    ) -> None:
        self._settings, self._checker, self._ledger = settings, checker, ledger
        self._backend, self._investigator = checker.target.backend, investigator
        self._admissions = budget.Share(budget.CORPUS_ADMISSION)
        # The programs in hand that have no verdict yet, by their numbers.
        self._unjudged: dict[int, Case] = {}
        # The last batch's programs that were judged, with labels to follow if they passed alone.
        self.signals: dict[int, list[str]] = {}

    def check_in_time(self, batch: list[Member]) -> None:
        """Raises OutOfTime, once the programs without a verdict have been saved."""
        self._unjudged, self.signals, began = dict(batch), {}, time.monotonic()
        try:
            self.check_batch(batch)
        except OutOfTime:
            if cases := list(self._unjudged.values()):
                self._ledger.cut_off(self._backend, combined(cases), time.monotonic() - began)
            raise

    def check(self, case: Case, index: int) -> Verdict:
        verdict = self._checker.check(case)
        if verdict.status == "passed":
            groups = self._checker.driver.signal_groups
            self.signals[index] = [f for f in verdict.facts if f.partition(":")[0] in groups]
        self._take(case, verdict, index)
        self._offer_to_corpus([case], case, verdict)
        return verdict

    def _take(self, case: Case, verdict: Verdict, index: int) -> None:
        self._unjudged.pop(index, None)
        if verdict.status in ("passed", "failed"):
            self.signals.setdefault(index, [])
        self.tally(case, verdict)
        if verdict.failure:
            self._investigator.investigate(FailedCase(case, verdict.failures, index))

    def tally(self, case: Case | None, verdict: Verdict) -> None:
        if verdict.status == "fault":
            self._ledger.fault(self._backend, case, verdict.reason)
            return
        if case and verdict.status == "out-of-memory":
            self._ledger.save_out_of_memory(self._backend, case, verdict.reason)
        labels = coverage_labels(case) if case and verdict.status in ("passed", "failed") else ()
        totals = replace(verdict, failures=(), traceback="")
        self._ledger.tally(self._backend, totals, [*labels, *verdict.facts])

    def _offer_to_corpus(self, members: list[Case], compiled: Case, verdict: Verdict) -> None:
        """Keep what was compiled if it passed, reached something new, and passes afresh too."""
        has_time = self._admissions.is_due() or not self._settings.seconds
        if not (self._settings.history and verdict.status == "passed" and has_time):
            return
        signal = corpus_signal(members, verdict.facts)
        if self._ledger.is_novel(self._backend, signal):
            with self._admissions.charged():
                if passes_afresh(self._checker, compiled):
                    self._ledger.admit(self._backend, compiled, signal)

    def check_batch(self, batch: list[Member]) -> tuple[Failure, ...]:
        """Check a batch, in halves if it raises. Returns what went wrong in it as a whole."""
        if len(batch) == 1:
            return self.check(batch[0][1], batch[0][0]).failures
        together = combined([case for _, case in batch])
        verdict = self._checker.check(together, survey=True)
        blamed = {member_at_fault(failure) for failure in verdict.failures}
        if verdict.status not in ("passed", "failed") or None in blamed:
            middle = len(batch) // 2
            halves = self.check_batch(batch[:middle]) + self.check_batch(batch[middle:])
            whole, parts = verdict.failure, replace(verdict, failures=halves)
            # The time limit is for one program, so a slow batch shows nothing.
            if whole and whole.kind != "timeout" and not same_failure(parts, whole):
                self._investigate_company(batch)
            return verdict.failures
        innocent = [case for i, (_, case) in enumerate(batch) if i not in blamed]
        for index in (index for i, (index, _) in enumerate(batch) if i not in blamed):
            self._unjudged.pop(index, None)
            self.signals[index] = []
        labels = [label for case in innocent for label in (*coverage_labels(case), *verdict.facts)]
        calls = sum(len(case.calls) for case in innocent)
        passed = replace(verdict, status="passed", failures=(), calls=calls)
        self._ledger.tally(self._backend, passed, labels, len(innocent))
        self._offer_to_corpus(innocent, together, verdict)
        rest = [m for i, m in enumerate(batch) if i not in blamed or not self._fails_alone(m)]
        if len(rest) > len(innocent):
            self._investigate_company(rest, batch)
        return verdict.failures

    def _fails_alone(self, member: Member) -> bool:
        index, case = member
        verdict = self._checker.check(case)
        # Its elements were counted with the batch.
        self._take(case, replace(verdict, float_elements=0, decided_elements=0), index)
        return verdict.status == "failed"

    def _investigate_company(self, *batches: list[Member]) -> None:
        """Investigate the first of `batches` that fails, though its programs pass alone."""
        for batch in batches:
            self._unjudged.update(batch)
            together = combined([case for _, case in batch])
            failures = self._checker.check(together).failures
            for index, _ in batch:
                del self._unjudged[index]
            if failures:
                self._investigator.investigate(FailedCase(together, failures, batch[0][0]))
                return
