"""One worker's share of a campaign: draw, check, investigate, and go on."""

import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from fusecheck.backends import driver_named
from fusecheck.backends.custom import import_user_module
from fusecheck.errors import UsageError
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Verdict
from fusecheck.runner.batching import Batcher, Member, combined, member_at_fault
from fusecheck.runner.checker import Checker
from fusecheck.runner.coverage import coverage_labels
from fusecheck.runner.investigate import Investigator
from fusecheck.runner.ledger import Ledger
from fusecheck.runner.sandbox import start_fork_server
from fusecheck.runner.settings import Settings
from fusecheck.strategies.generate import campaign_case

Result = TypeVar("Result")


def run_shard(settings: Settings, backend: str, ledger: Ledger, worker: int = 0) -> set[str]:
    """Take work until none is left. Returns the ids of the findings that this worker met."""
    for module in settings.imports:
        import_user_module(module)
    start_fork_server(name for each in settings.backends for name in driver_named(each).preload)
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

    def _shrink_waiting(self, finishing: bool) -> None:
        work = partial(self.investigator.work_off, finishing=finishing)
        while self._guarded(work, None) is not False:
            pass

    def _guarded(self, work: Callable[[], Result], case: Case | None) -> Result | None:
        """A bug of ours costs one program, not the night. It still fails the run."""
        try:
            return work()
        except (UsageError, ConnectionError):
            raise
        except Exception as error:
            self._ledger.fault(self._backend, case, f"{error!r}\n{traceback.format_exc()}")
            return None

    def check(self, case: Case, index: int | None = None) -> Verdict:
        verdict = self._checker.check(case)
        self.tally(case, verdict)
        if verdict.failure:
            self.investigator.investigate(case, verdict.failures, index)
        return verdict

    def tally(self, case: Case | None, verdict: Verdict) -> None:
        if verdict.status == "fault":
            self._ledger.fault(self._backend, case, verdict.reason)
            return
        labels = coverage_labels(case) if case and verdict.status in ("passed", "failed") else ()
        self._ledger.tally(self._backend, replace(verdict, failures=()), [*labels, *verdict.facts])

    def check_batch(self, batch: list[Member]) -> bool:
        """Whether anything in it did not pass."""
        if len(batch) == 1:
            return self.check(batch[0][1], batch[0][0]).status != "passed"
        together = combined([case for _, case in batch])
        verdict = self._checker.check(together, survey=True)
        blamed = {member_at_fault(failure) for failure in verdict.failures}
        if verdict.status not in ("passed", "failed") or None in blamed:
            middle = len(batch) // 2
            explained = self.check_batch(batch[:middle]) | self.check_batch(batch[middle:])
        else:
            innocent = [case for i, (_, case) in enumerate(batch) if i not in blamed]
            labels = [
                label for case in innocent for label in (*coverage_labels(case), *verdict.facts)
            ]
            calls = sum(len(case.calls) for case in innocent)
            passed = replace(verdict, status="passed", failures=(), calls=calls)
            self._ledger.tally(self._backend, passed, labels, len(innocent))
            alone = [self.check_batch([member]) for i, member in enumerate(batch) if i in blamed]
            explained = all(alone)
        # The time limit is for one program, so a slow batch shows nothing.
        if verdict.failure and verdict.failure.kind != "timeout" and not explained:
            self._investigate_company(together, batch[0][0])
        return verdict.status != "passed"

    def _investigate_company(self, together: Case, index: int) -> None:
        """A failure that shows only beside other programs is a finding too."""
        if failures := self._checker.check(together).failures:
            self.investigator.investigate(together, failures, index)
