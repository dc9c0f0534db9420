"""The one record of a run. It hands out work and takes results from every worker."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from fusecheck.backends import driver_named
from fusecheck.campaign.budget import Schedule
from fusecheck.campaign.lane import LaneState
from fusecheck.campaign.settings import Settings, repeating_command
from fusecheck.campaign.work_queue import Assignment, WorkQueue
from fusecheck.errors import UsageError
from fusecheck.history.saved_cases import SavedCase
from fusecheck.ir.case import Case
from fusecheck.ir.finding import Summary, Unfinished
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Evidence, Verdict
from fusecheck.report.folder import Record, RunFolder, append_job_summary, in_reading_order
from fusecheck.report.outcome import exit_status
from fusecheck.report.progress import Progress
from fusecheck.report.statements import lane_warnings
from fusecheck.report.terminal import closing_lines
from fusecheck.triage.known import Entry, KnownIssue, load_known

_SAVE_SECONDS = 2.0
# One fault of ours usually repeats; a few examples say it all.
_SAVED_FAULTS = 20
# A program that was cut off after this long may be a hang.
_STALL_SECONDS = 15.0


class Ledger:
    """A run's work, totals and findings. Not thread-safe: workers are served one at a time."""

    def __init__(
        self,
        settings: Settings,
        say: Callable[[str], None] | Progress,
        age: float = 0.0,
        corpus: Sequence[Case] = (),
    ) -> None:
        """`age` is how long the command has been running. Raises UsageError."""
        self.settings, self._corpus = settings, corpus
        self._progress = say if isinstance(say, Progress) else Progress(say)
        self._born = self._saved = time.monotonic()
        self._started = datetime.now(UTC).isoformat(timespec="milliseconds")
        backends = settings.backends
        known = [issue for path in settings.known for issue in load_known(path, backends)]
        self._lanes = {
            backend: LaneState(
                settings,
                backend,
                known,
                Schedule(settings.seconds, position, len(backends), self._born - age),
                self._started,
                lambda: self.folder,
            )
            for position, backend in enumerate(backends)
        }
        self._folder: RunFolder | None = None
        self._out_of_memory_saved = 0
        self._unfinished: list[Unfinished] = []
        self._problems: list[str] = []
        self._remarks: list[str] = []
        # What stopped the run, if it was not the budget.
        self.error = ""

    @property
    def folder(self) -> RunFolder:
        if self._folder is None:
            self._folder = RunFolder(self.settings.out)
            self._folder.save_summary(self._summary(complete=False))
        return self._folder

    @property
    def has_begun(self) -> bool:
        return self._folder is not None

    def folder_path(self) -> Path:
        return self.folder.path

    def environment(self, backend: str) -> dict[str, str]:
        return self._lanes[backend].totals.environment

    def baseline(self, backend: str) -> str:
        return self._lanes[backend].totals.baseline

    # Workers and their work.

    def join(self, backend: str) -> float:
        """Count a worker in. Returns the seconds until its work is cut off."""
        self.folder_path()
        self._lanes[backend].workers += 1
        return self._lanes[backend].schedule.until_cut_off()

    def leave(self, backend: str, turn: int) -> str:
        """Count a worker out. Returns why its test is no pass, findings aside, if it is none."""
        lane = self._lanes[backend]
        lane.finished += 1
        if lane.finished == lane.workers:
            self._progress.close()
        if self.error:
            return self.error
        if lane.totals.faults:
            return (
                f"{lane.totals.faults} faults of fusecheck or eager: see {self.folder.path}/faults"
            )
        if lane.queues[turn].is_idle and (problem := lane.test_problem(turn)):
            return problem
        # The rest can be told only by the last worker to finish.
        is_last = lane.finished == lane.workers
        return " ".join([*lane_warnings(lane.totals), *lane.problems()]) if is_last else ""

    def lose_worker(self) -> None:
        begun = [backend for backend, lane in self._lanes.items() if lane.workers]
        backend = begun[-1] if begun else self.settings.backends[0]
        self.fault(backend, None, "a worker was killed, and its program with it")

    def until_cut_off(self) -> float:
        return self._lanes[self.settings.backends[-1]].schedule.until_cut_off()

    def has_time(self, backend: str, share: float = 1.0) -> bool:
        """Whether less than `share` of the budget is spent. The first call starts its clock."""
        schedule = self._lanes[backend].schedule
        schedule.start()
        is_within = schedule.seconds_left() > 0 and schedule.elapsed() < share * schedule.seconds
        return not self.error and is_within

    def open_queue(self, backend: str, turn: int, test: str, is_own: bool) -> None:
        lane, settings = self._lanes[backend], self.settings
        if turn not in lane.queues:
            # A user's strategy says what is to be checked, so nothing is mixed into it.
            follows = is_own and bool(driver_named(backend).signal_groups)
            corpus = self._corpus if is_own else ()
            lane.queues[turn] = WorkQueue(settings.seed, settings.programs, corpus, follows)
            lane.tests[turn] = test

    def close_queue(self, backend: str, turn: int, error: str) -> None:
        self._lanes[backend].queues[turn].error = error

    def next_program(self, backend: str, turn: int, share: float) -> Assignment | None:
        """The next program of a test that ends at `share` of the time. None if there is none."""
        queue = self._lanes[backend].queues[turn]
        # However long the start-up took, there is one program.
        has_time = self.has_time(backend, share) or not (queue.opened or self.error)
        return queue.next() if has_time else None

    def claim_program(self, backend: str, turn: int, digest: str | None, labels: list[str]) -> bool:
        """Whether a drawn program is new to the run. `labels` say how it was drawn."""
        lane = self._lanes[backend]
        is_new = lane.queues[turn].claim(digest)
        lane.count(labels if is_new else ["drawn:and skipped as a repeat"] * bool(digest))
        return is_new

    def count(self, backend: str, labels: list[str]) -> None:
        self._lanes[backend].count(labels)

    def settle_program(
        self, backend: str, turn: int, number: int, passed: Case | None, signals: list[str] | None
    ) -> None:
        self._lanes[backend].queues[turn].settle(number, passed, signals)

    def note_avoided(self, backend: str, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self._lanes[backend].count([f"avoided:{entry.title}"])
            self._lanes[backend].findings.show(entry.signature.id)

    def listed_issues(self, backend: str) -> list[KnownIssue]:
        return self._lanes[backend].listed

    def next_trial(self, backend: str, urgent: bool) -> Signature | None:
        """A known issue or remembered defect to try. `urgent` ones may be regressions."""
        return None if self.error else self._lanes[backend].issues.next_untried(urgent)

    def next_saved_case(self, backend: str) -> SavedCase | None:
        history = self._lanes[backend].history
        return history.cases.next() if history else None

    # Results.

    def tally(
        self, backend: str, verdict: Verdict, labels: Iterable[str], programs: int = 1
    ) -> None:
        lane = self._lanes[backend]
        lane.tally(verdict, labels, programs)
        if lane.totals.programs and lane.totals.first_result_seconds is None:
            lane.totals.first_result_seconds = round(time.monotonic() - self._born, 2)
        self.tick()

    def settle_saved_case(self, backend: str, key: str, passed: bool) -> None:
        lane = self._lanes[backend]
        lane.totals.replayed += 1
        if lane.history:
            lane.history.cases.settle(key, passed)
        self.tick()

    def is_novel(self, backend: str, signal: Collection[str]) -> bool:
        history = self._lanes[backend].history
        return bool(history and history.cases.is_novel(signal))

    def admit(self, backend: str, case: Case, signal: Collection[str]) -> None:
        if history := self._lanes[backend].history:
            history.cases.admit(case, signal)

    def note_comparison(self, backend: str, answered: bool) -> None:
        totals = self._lanes[backend].totals
        totals.compared += 1
        totals.unanswered += not answered

    def fault(self, backend: str, case: Case | None, reason: str) -> None:
        self.tally(backend, Verdict("fault", reason=reason), ())
        number = sum(lane.totals.faults for lane in self._lanes.values())
        if number <= _SAVED_FAULTS:
            self.folder.save_aside(f"faults/{number}", case, f"{backend}: {reason}")

    def save_out_of_memory(self, backend: str, case: Case, reason: str) -> None:
        """Keep the first few such cases, since a compiler may have miscounted a size."""
        self._out_of_memory_saved += 1
        if self._out_of_memory_saved <= _SAVED_FAULTS:
            name = f"faults/out-of-memory-{self._out_of_memory_saved}"
            self.folder.save_aside(name, case, f"{backend}: {reason}")

    def cut_off(self, backend: str, case: Case, seconds: float) -> None:
        """Save a case that had been running for `seconds` at the time limit."""
        lane, path = self._lanes[backend], f"unfinished/{len(self._unfinished) + 1}"
        reason = f"{backend}: cut off by the run's time limit after {seconds:.0f} s"
        self.folder.save_aside(path, case, reason)
        self._unfinished.append(Unfinished(backend, path, round(seconds, 1)))
        lane.stalled_seconds += seconds * (seconds >= _STALL_SECONDS)
        if lane.history:
            lane.history.cases.postpone(case, Evidence())

    def warn(self, problem: str) -> None:
        """Keep the run from being a pass."""
        self._problems += [problem] * (problem not in self._problems)

    def remark(self, text: str) -> None:
        """Say something of the run that is no reason against a pass."""
        self._remarks += [text] * bool(text)

    def abort(self, problem: str) -> None:
        self.error = self.error or problem

    # Findings.

    def signatures(self, backend: str, evidence: Evidence) -> list[Signature]:
        return self._lanes[backend].findings.signatures(evidence)

    def issue(self, signature: Signature) -> tuple[KnownIssue | None, bool]:
        """The issue to try for this signature, and whether a record of it is still wanted."""
        lane = self._lanes[signature.backend]
        return lane.issues.first(signature), not lane.findings.has(signature.id)

    def listed_under(self, backend: str, cause: str) -> list[Signature]:
        return self._lanes[backend].issues.listed_under(cause)

    def note_origin(self, error: Signature, origin: Signature) -> None:
        self._lanes[error.backend].origins[error] = origin

    def origin_of(self, error: Signature) -> Signature | None:
        return self._lanes[error.backend].origins.get(error)

    def keep_issue(self, record: Record) -> None:
        if regression := self._lanes[record.finding.backend].findings.keep_issue(record):
            self._progress.announce(regression.finding)

    def drop_issue(self, issue: KnownIssue, fixed: bool) -> Evidence:
        return self._lanes[issue.entry.backend].findings.drop_issue(issue, fixed)

    def hit(self, signature: Signature, compiles: int, index: int | None) -> bool:
        """Count a duplicate. False if that finding has gone in the meantime."""
        lane = self._lanes[signature.backend]
        if counted := lane.findings.hit(signature.id, self._first(lane, index)):
            lane.totals.repeats += 1
            lane.totals.repeat_compiles += compiles
        return counted

    def add(self, record: Record, index: int | None, waits: bool = False) -> bool:
        """Record a finding. False if it was on record already, and has only been counted."""
        lane = self._lanes[record.finding.backend]
        return lane.findings.add(record.changed(**self._first(lane, index)), waits)

    def revise(self, identity: str, record: Record, final: bool = True) -> bool:
        """Put `record` in place of a finding. False if its own id was on record already."""
        findings = self._lanes[record.finding.backend].findings
        if (is_kept := findings.revise(identity, record, waits=not final)) and final:
            self._progress.announce(findings.records[record.finding.id].finding)
        return is_kept

    def withdraw(self, backend: str, identity: str, heir: Signature | None = None) -> None:
        self._lanes[backend].findings.withdraw(identity, heir)

    def records(self, backend: str) -> list[Record]:
        return list(self._lanes[backend].findings.records.values())

    @staticmethod
    def _first(lane: LaneState, index: int | None) -> dict[str, float | None]:
        return {"first_program": index, "first_seconds": round(lane.schedule.elapsed(), 2)}

    # The report.

    def tick(self) -> None:
        """Show progress, and now and then save what a kill would lose."""
        for backend, lane in self._lanes.items():
            if lane.workers > lane.finished:
                found = (record.finding for record in self.records(backend))
                settled = [each for each in found if each.id not in lane.findings.unshrunk]
                waiting, left = len(lane.findings.unshrunk), lane.schedule.seconds_left()
                self._progress.show(lane.totals, settled, waiting, self.settings.programs, left)
        if time.monotonic() - self._saved > _SAVE_SECONDS:
            self._save(self._summary(complete=False))
            self._saved = time.monotonic()

    def _save(self, summary: Summary) -> None:
        try:
            for lane in self._lanes.values():
                lane.save_history()
        finally:
            self.folder.save_summary(summary)

    def _all_records(self) -> list[Record]:
        return in_reading_order([r for backend in self._lanes for r in self.records(backend)])

    def _summary(self, complete: bool) -> Summary:
        lanes, problems = self._lanes.values(), list(self._problems)
        for lane in lanes if complete else ():
            problems += [*lane.problems(), *filter(None, map(lane.test_problem, lane.queues))]
            problems += filter(None, [lane.corpus_problem(len(self._corpus))])
        return Summary(
            self.settings.seed,
            tuple(lane.totals for lane in lanes),
            tuple(record.finding for record in self._all_records()),
            tuple(issue for lane in lanes for issue in lane.findings.fixed()),
            complete,
            self.settings.slow,
            self._started[:19] + self._started[23:],
            commands=(repeating_command(self.settings),),
            problems=(f"The run stopped early: {self.error}",) if self.error else tuple(problems),
            fail_on=self.settings.fail_on,
            unfinished=tuple(self._unfinished),
            file=self.settings.file,
            remarks=tuple(self._remarks),
        )

    def finish(self, interrupted: bool = False) -> tuple[int, list[str]]:
        """Write the page. Returns the exit status and the closing lines."""
        self._progress.close()
        for lane in self._lanes.values():
            lane.totals.untried = 0 if self.settings.file else lane.issues.untried()
        summary, records = self._summary(not (interrupted or self.error)), self._all_records()
        try:
            self._save(summary)
            for record in records:
                self.folder.save_finding(record.finding)
            self.folder.save_page(summary, records, self.settings.imports)
            append_job_summary(summary)
        except UsageError as error:
            self.abort(str(error))
        lines: list[str] = []
        with contextlib.suppress(UsageError):
            lines = closing_lines(summary, self.folder.path, self.settings.imports, self.error)
        return (
            (2, lines or [f"error: {self.error}"]) if self.error else (exit_status(summary), lines)
        )
