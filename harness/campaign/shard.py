"""One worker's share of a campaign: draw, check, investigate, and go on."""

import contextlib
import importlib
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import torch

from fusecheck.backends.custom import import_user_module
from fusecheck.campaign import budget
from fusecheck.campaign.drawing import Drawer, Source
from fusecheck.campaign.investigate import Investigator
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.long_tail import LongTail
from fusecheck.campaign.programs import ProgramChecks
from fusecheck.campaign.settings import Settings
from fusecheck.eager.trace import META_IMPORT
from fusecheck.errors import UsageError
from fusecheck.execution.batching import Batcher, Member, combined
from fusecheck.execution.build import Build
from fusecheck.execution.checker import Checker
from fusecheck.execution.deadline import Deadline, OutOfTime
from fusecheck.execution.fork_server import start_fork_server
from fusecheck.history.saved_cases import SavedCase
from fusecheck.ir.case import Case
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import FailedCase

Result = TypeVar("Result")


def run_shard(
    settings: Settings, backend: str, ledger: Ledger, worker: int = 0, source: Source | None = None
) -> tuple[set[str], str]:
    """Take work until none is left.

    Returns the ids of the findings that this worker met, and any other reason against a pass.
    """
    # There is one worker for each core, and idle OpenMP threads spin on the others' cores.
    torch.set_num_threads(1)
    start_fork_server(settings.preload())
    if settings.slow:
        # While the fork server starts, and not in the run's own time.
        importlib.import_module(META_IMPORT)
    for module in settings.imports:
        import_user_module(module)
    source, deadline = source or Source(), Deadline(ledger.join(backend))
    ledger.open_queue(backend, source.turn, source.test, source.strategy is None)
    with (
        Checker(settings.target(backend), worker, deadline) as checker,
        baseline_build(settings, checker) as build,
    ):
        shard = Shard(settings, checker, ledger, build)
        try:
            shard.run(source)
        except OutOfTime:
            pass
        except UsageError as error:
            ledger.abort(str(error))
        except Exception as error:
            ledger.fault(backend, None, f"a worker stopped: {error!r}\n{traceback.format_exc()}")
    return shard.investigator.known.met, ledger.leave(backend, source.turn)


@contextlib.contextmanager
def baseline_build(settings: Settings, checker: Checker) -> Iterator[Build | None]:
    """The baseline, if there is one, on the same GPU as `checker`."""
    if not settings.baseline:
        yield None
        return
    preload = checker.driver.preload(settings.device)
    with Build(settings.baseline, checker.deadline, checker.environment, preload) as build:
        yield build


class Shard:
    """One worker's loop on one backend. It shares its time among programs, shrinks and trials."""

    def __init__(
        self, settings: Settings, checker: Checker, ledger: Ledger, baseline: Build | None = None
    ) -> None:
        self._settings, self._checker, self._ledger = settings, checker, ledger
        self._backend = checker.target.backend
        self.investigator = Investigator(checker, ledger, settings.shrink, baseline)
        self.programs = ProgramChecks(settings, checker, ledger, self.investigator)
        self._trials = budget.Share(budget.TRIALS)
        self._has_checked = False

    def run(self, source: Source) -> None:
        """Do all the work. Raises OutOfTime, once what was cut off has been saved."""
        self._checker.wait_until_ready()
        self._check_the_past()
        with LongTail(self._checker.target, self._checker.deadline) as long_tail:
            self._check_new_programs(source, long_tail)
        self._shrink_waiting(finishing=True)
        while budget.has_time_for_a_trial(self._trials) and self._try_issue():
            pass
        self._shrink_waiting(finishing=True)

    def _check_the_past(self) -> None:
        """Run what the history holds: its regressions, its fixed defects and its saved cases."""
        ledger, backend = self._ledger, self._backend
        while ledger.has_time(backend, budget.THE_PAST):
            if signature := ledger.next_trial(backend, urgent=True):
                self._guarded(partial(self.investigator.try_issue, signature), None)
            elif saved := ledger.next_saved_case(backend):
                self._guarded(partial(self._check_saved, saved), saved.case)
            else:
                return
            self._shrink_waiting(finishing=False)

    def _check_saved(self, saved: SavedCase) -> None:
        # If this is cut off, the case stays where it is for the next run.
        verdict = self._checker.check(saved.case)
        if verdict.failures:
            failed = FailedCase(saved.case, verdict.failures, evidence=saved.evidence)
            self.investigator.investigate(failed)
        self._ledger.settle_saved_case(self._backend, saved.key, verdict.status == "passed")

    def _check_new_programs(self, source: Source, long_tail: LongTail) -> None:
        ledger, backend = self._ledger, self._backend
        drawer = Drawer(self._settings, backend, ledger, source, long_tail, self._stands)
        batcher = Batcher(self._checker.driver.batch)
        while (assignment := drawer.next()) is not None:
            if not (case := self._guarded(partial(drawer.program, assignment), None)):
                ledger.settle_program(backend, source.turn, assignment.number, None, None)
                continue
            for batch in batcher.add(assignment.number, case):
                self._check_in_time(batch, source.turn)
                self._shrink_waiting(finishing=False)
                while self._trials.is_due() and ledger.has_time(backend) and self._try_issue():
                    pass
        for batch in batcher.rest():
            if ledger.has_time(backend) or not self._has_checked:
                self._check_in_time(batch, source.turn)

    def _check_in_time(self, batch: list[Member], turn: int) -> None:
        self._has_checked = True
        together = combined([case for _, case in batch])
        self._guarded(partial(self.programs.check_in_time, batch), together)
        for number, case in batch:
            signals = self.programs.signals.get(number)
            self._ledger.settle_program(
                self._backend, turn, number, case if signals else None, signals
            )

    def _stands(self, signature: Signature) -> bool:
        with self._trials.charged():
            return self.investigator.try_issue(signature)

    def _try_issue(self) -> bool:
        """Give the next known issue its turn. False if none is left."""
        signature = self._ledger.next_trial(self._backend, urgent=False)
        if signature:
            self._guarded(partial(self._stands, signature), None)
        return signature is not None

    def _shrink_waiting(self, finishing: bool) -> None:
        work = partial(self.investigator.shrink_next, finishing=finishing)
        while self._guarded(work, None) is not False:
            pass

    def _guarded(self, work: Callable[[], Result], case: Case | None) -> Result | None:
        """Do `work`. A bug of ours in it fails the run, but costs one program and not the night."""
        try:
            return work()
        except (UsageError, ConnectionError, OutOfTime):
            raise
        except Exception as error:
            self._ledger.fault(self._backend, case, f"{error!r}\n{traceback.format_exc()}")
            return None
