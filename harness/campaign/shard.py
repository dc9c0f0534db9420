"""One worker's share of a campaign: draw, check, investigate, and go on."""

import contextlib
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

import torch

from fusecheck.backends import driver_named
from fusecheck.backends.custom import import_user_module
from fusecheck.campaign import budget
from fusecheck.campaign.coverage import corpus_signal, coverage_labels
from fusecheck.campaign.investigate import Investigator
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.settings import Settings
from fusecheck.errors import UsageError
from fusecheck.execution.batching import Batcher, Member, combined, member_at_fault
from fusecheck.execution.build import Build
from fusecheck.execution.checker import Checker
from fusecheck.execution.deadline import Deadline, OutOfTime
from fusecheck.execution.sandbox import start_fork_server
from fusecheck.history.saved_cases import SavedCase
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import FailedCase, Failure, Verdict, same_failure
from fusecheck.strategies.generate import campaign_case
from fusecheck.triage.confirm import passes_afresh

Result = TypeVar("Result")


def run_shard(
    settings: Settings, backend: str, ledger: Ledger, worker: int = 0
) -> tuple[set[str], str]:
    """Take work until none is left.

    Returns the ids of the findings that this worker met, and any other reason against a pass.
    """
    # There is one worker for each core, and idle OpenMP threads spin on the others' cores.
    torch.set_num_threads(1)
    drivers = map(driver_named, settings.backends)
    start_fork_server(name for driver in drivers for name in driver.preload(settings.device))
    for module in settings.imports:
        import_user_module(module)
    deadline = Deadline(ledger.join(backend))
    with (
        Checker(settings.target(backend), worker, deadline) as checker,
        baseline_build(settings, checker) as build,
    ):
        shard = Shard(settings, checker, ledger, build)
        try:
            shard.run()
        except OutOfTime:
            pass
        except UsageError as error:
            ledger.abort(str(error))
        except Exception as error:
            ledger.fault(backend, None, f"a worker stopped: {error!r}\n{traceback.format_exc()}")
    return shard.investigator.met, ledger.leave(backend)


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
    def __init__(
        self, settings: Settings, checker: Checker, ledger: Ledger, baseline: Build | None = None
    ) -> None:
        self._settings, self._checker, self._ledger = settings, checker, ledger
        self._backend = checker.target.backend
        self.investigator = Investigator(checker, ledger, settings.shrink, baseline)
        self._trials = budget.Share(budget.TRIALS)
        self._admissions = budget.Share(budget.CORPUS_ADMISSION)
        # The programs in hand that have no verdict yet, by their numbers.
        self._unjudged: dict[int, Case] = {}
        self._has_checked = False

    def run(self) -> None:
        """Raises OutOfTime, once what was cut off has been saved."""
        self._checker.wait_until_ready()
        self._check_the_past()
        self._check_new_programs()
        self._shrink_waiting(finishing=True)
        trials = self._trials
        while (trials.is_due() or trials.spent < budget.LEAST_TRIAL_SECONDS) and self._try_issue():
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

    def _check_new_programs(self) -> None:
        settings, ledger = self._settings, self._ledger
        vocabulary = settings.vocabulary(self._backend)
        batcher = Batcher(self._checker.driver.batch)
        while (index := ledger.next_program(self._backend)) is not None:
            draw = partial(campaign_case, settings.seed, index, vocabulary, settings.slow)
            case = self._guarded(draw, None)
            for batch in batcher.add(index, case) if case else ():
                self._check_in_time(batch)
                self._shrink_waiting(finishing=False)
                while (
                    self._trials.is_due() and ledger.has_time(self._backend) and self._try_issue()
                ):
                    pass
        for batch in batcher.rest():
            if ledger.has_time(self._backend) or not self._has_checked:
                self._check_in_time(batch)

    def _check_in_time(self, batch: list[Member]) -> None:
        self._unjudged, self._has_checked, began = dict(batch), True, time.monotonic()
        try:
            self._guarded(partial(self.check_batch, batch), batch[0][1])
        except OutOfTime:
            if cases := list(self._unjudged.values()):
                case = combined(cases) if cases[1:] else cases[0]
                self._ledger.cut_off(self._backend, case, time.monotonic() - began)
            raise

    def _try_issue(self) -> bool:
        """Give the next known issue its turn. False if none is left."""
        signature = self._ledger.next_trial(self._backend, urgent=False)
        if signature:
            with self._trials.charged():
                self._guarded(partial(self.investigator.try_issue, signature), None)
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

    def check(self, case: Case, index: int | None = None) -> Verdict:
        verdict = self._checker.check(case)
        self._take(case, verdict, index)
        self._offer_to_corpus([case], case, verdict)
        return verdict

    def _take(self, case: Case, verdict: Verdict, index: int | None) -> None:
        self._unjudged.pop(-1 if index is None else index, None)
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
        """Returns what went wrong in the batch as a whole."""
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
                self.investigator.investigate(FailedCase(together, failures, batch[0][0]))
                return
