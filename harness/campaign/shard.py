"""One worker's share of a campaign: draw, check, investigate, and go on."""

import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import torch

from fusecheck.backends import driver_named
from fusecheck.backends.custom import import_user_module
from fusecheck.campaign.coverage import coverage_labels
from fusecheck.campaign.investigate import Investigator
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.settings import Settings
from fusecheck.errors import UsageError
from fusecheck.execution.batching import Batcher, Member, combined, member_at_fault
from fusecheck.execution.checker import Checker
from fusecheck.execution.sandbox import start_fork_server
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import FailedCase, Failure, Verdict, same_failure
from fusecheck.strategies.generate import campaign_case

Result = TypeVar("Result")


def run_shard(settings: Settings, backend: str, ledger: Ledger, worker: int = 0) -> set[str]:
    """Take work until none is left. Returns the ids of the findings that this worker met."""
    # There is one worker for each core, and idle OpenMP threads spin on the others' cores.
    torch.set_num_threads(1)
    for module in settings.imports:
        import_user_module(module)
    drivers = map(driver_named, settings.backends)
    start_fork_server(name for driver in drivers for name in driver.preload(settings.device))
    with Checker(settings.target(backend), worker) as checker:
        shard = Shard(settings, checker, ledger)
        try:
            shard.run()
        except UsageError as error:
            ledger.abort(str(error))
        except Exception as error:
            ledger.fault(backend, None, f"a worker stopped: {error!r}\n{traceback.format_exc()}")
        return shard.investigator.met


class Shard:
    def __init__(self, settings: Settings, checker: Checker, ledger: Ledger) -> None:
        self._settings, self._checker, self._ledger = settings, checker, ledger
        self._backend = checker.target.backend
        self.investigator = Investigator(checker, ledger, settings.shrink)

    def run(self) -> None:
        settings, ledger = self._settings, self._ledger
        vocabulary = settings.vocabulary(self._backend)
        self._checker.wait_until_ready()
        batcher = Batcher(self._checker.driver.batch)
        while (index := ledger.next_program(self._backend)) is not None:
            draw = partial(campaign_case, settings.seed, index, vocabulary, settings.slow)
            case = self._guarded(draw, None)
            for batch in batcher.add(index, case) if case else ():
                self._guarded(partial(self.check_batch, batch), batch[0][1])
                self._shrink_waiting(finishing=False)
        for batch in batcher.rest():
            if ledger.has_time(self._backend):
                self._guarded(partial(self.check_batch, batch), batch[0][1])
        self._shrink_waiting(finishing=True)
        while issue := ledger.next_untried_issue(self._backend):
            self._guarded(partial(self.investigator.known.try_issue, issue), issue.case)
        for case, verdict in self.investigator.known.changed:
            self._guarded(partial(self._take_changed_issue, case, verdict), case)
            self._shrink_waiting(finishing=True)

    def _take_changed_issue(self, case: Case, verdict: Verdict) -> None:
        if verdict.failures:
            self.investigator.investigate(FailedCase(case, verdict.failures))
        else:
            self._ledger.fault(self._backend, case, verdict.reason)

    def _shrink_waiting(self, finishing: bool) -> None:
        work = partial(self.investigator.shrink_next, finishing=finishing)
        while self._guarded(work, None) is not False:
            pass

    def _guarded(self, work: Callable[[], Result], case: Case | None) -> Result | None:
        """Do `work`. A bug of ours in it fails the run, but costs one program and not the night."""
        try:
            return work()
        except (UsageError, ConnectionError):
            raise
        except Exception as error:
            self._ledger.fault(self._backend, case, f"{error!r}\n{traceback.format_exc()}")
            return None

    def check(self, case: Case, index: int | None = None) -> Verdict:
        verdict = self._checker.check(case)
        self._take(case, verdict, index)
        return verdict

    def _take(self, case: Case, verdict: Verdict, index: int | None) -> None:
        self.tally(case, verdict)
        if verdict.failure:
            self.investigator.investigate(FailedCase(case, verdict.failures, index))

    def tally(self, case: Case | None, verdict: Verdict) -> None:
        if verdict.status == "fault":
            self._ledger.fault(self._backend, case, verdict.reason)
            return
        if case and verdict.status == "out-of-memory":
            self._ledger.save_out_of_memory(self._backend, case, verdict.reason)
        labels = coverage_labels(case) if case and verdict.status in ("passed", "failed") else ()
        self._ledger.tally(self._backend, replace(verdict, failures=()), [*labels, *verdict.facts])

    def check_batch(self, batch: list[Member]) -> tuple[Failure, ...]:
        """Returns what went wrong in the batch as a whole."""
        if len(batch) == 1:
            return self.check(batch[0][1], batch[0][0]).failures
        verdict = self._checker.check(combined([case for _, case in batch]), survey=True)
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
        labels = [label for case in innocent for label in (*coverage_labels(case), *verdict.facts)]
        calls = sum(len(case.calls) for case in innocent)
        passed = replace(verdict, status="passed", failures=(), calls=calls)
        self._ledger.tally(self._backend, passed, labels, len(innocent))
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
            together = combined([case for _, case in batch])
            if failures := self._checker.check(together).failures:
                self.investigator.investigate(FailedCase(together, failures, batch[0][0]))
                return
