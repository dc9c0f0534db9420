"""The one record of a run. It hands out work and takes results from every worker."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from fusecheck.campaign.settings import Settings, repeating_command
from fusecheck.campaign.standing_issues import StandingIssues
from fusecheck.errors import UsageError
from fusecheck.ir.case import Case
from fusecheck.ir.finding import FixedIssue, Lane, Summary
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Verdict
from fusecheck.report.folder import Record, RunFolder, append_job_summary, in_reading_order
from fusecheck.report.statements import lane_warnings
from fusecheck.report.terminal import closing_lines, exit_status, progress_line
from fusecheck.triage.known import Entry, KnownIssue, load_known

_PROGRESS_SECONDS = 10.0
_SUMMARY_SECONDS = 2.0
# One fault of ours usually repeats; a few examples say it all.
_SAVED_FAULTS = 20


@dataclass
class _LaneState:
    totals: Lane
    issues: StandingIssues
    # Errors that shrinking has traced to a wrong shape or dtype earlier in the program.
    causes: dict[Signature, Signature] = field(default_factory=dict)
    next_index: int = 0
    started: float | None = None


class Ledger:
    """A run's work, totals and findings. Not thread-safe: workers are served one at a time."""

    def __init__(self, settings: Settings, say: Callable[[str], None]) -> None:
        self.settings, self._say = settings, say
        self._born = self._said = self._saved = time.monotonic()
        self._started = datetime.now(UTC).isoformat(timespec="seconds")
        issues = [issue for path in settings.known for issue in load_known(path, settings.backends)]
        self._lanes = {backend: self._new_lane(backend, issues) for backend in settings.backends}
        self._records: dict[str, Record] = {}
        # Known issues whose case fails here, until the campaign itself meets them.
        self._waiting: dict[str, Record] = {}
        self._fixed: dict[str, FixedIssue] = {}
        self._folder: RunFolder | None = None
        self._out_of_memory_saved = 0
        # What stopped the run, if it was not the budget.
        self.error = ""

    def _new_lane(self, backend: str, issues: list[KnownIssue]) -> _LaneState:
        environment = self.settings.environment(backend)
        version = environment.get(backend, "")
        own = StandingIssues(
            issue
            for issue in issues
            if issue.entry.backend == backend and (issue.case or issue.entry.lists(version))
        )
        return _LaneState(Lane(backend, self.settings.device, environment=environment), own)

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

    def problem(self, backend: str) -> str:
        """Why this lane cannot count as a pass, findings aside. Empty if it can."""
        lane = self._lanes[backend]
        if lane.totals.faults and not self.error:
            return (
                f"{lane.totals.faults} faults of fusecheck or eager: see {self.folder.path}/faults"
            )
        # The rest can be told only by the last worker to finish.
        is_over = lane.totals.drawn >= lane.next_index
        return self.error or (" ".join(lane_warnings(lane.totals)) if is_over else "")

    def environment(self, backend: str) -> dict[str, str]:
        return self._lanes[backend].totals.environment

    def seconds_left(self, backend: str) -> float:
        """What is left of the lane's budget. Its clock starts when it is first asked."""
        lane = self._lanes[backend]
        lane.started = lane.started or time.monotonic()
        return (self.settings.seconds or math.inf) - (time.monotonic() - lane.started)

    def has_time(self, backend: str) -> bool:
        return not self.error and self.seconds_left(backend) > 0

    def next_program(self, backend: str) -> int | None:
        """The number of the next program to check. None once the budget is spent."""
        lane, _ = self._lanes[backend], self.folder
        if not self.has_time(backend) or lane.next_index == self.settings.programs:
            return None
        lane.next_index += 1
        return lane.next_index - 1

    def tally(
        self, backend: str, verdict: Verdict, labels: Iterable[str], programs: int = 1
    ) -> None:
        totals = self._lanes[backend].totals
        if verdict.status in ("passed", "failed"):
            totals.programs += programs
            totals.failed += verdict.status == "failed"
            totals.calls += verdict.calls
            totals.float_elements += verdict.float_elements
            totals.decided_elements += verdict.decided_elements
            if totals.first_result_seconds is None:
                totals.first_result_seconds = round(time.monotonic() - self._born, 2)
        else:
            name = {"out-of-memory": "out_of_memory", "fault": "faults"}.get(
                verdict.status, verdict.status
            )
            setattr(totals, name, getattr(totals, name) + 1)
            reason = verdict.reason.partition("\n")[0][:100]
            labels = [] if verdict.status == "out-of-memory" else [f"{verdict.status}:{reason}"]
        for group, _, name in (label.partition(":") for label in labels):
            counts = totals.coverage.setdefault(group, {})
            counts[name] = counts.get(name, 0) + 1
        self._tick(backend)

    def fault(self, backend: str, case: Case | None, reason: str) -> None:
        self.tally(backend, Verdict("fault", reason=reason), ())
        number = sum(lane.totals.faults for lane in self._lanes.values())
        if number <= _SAVED_FAULTS:
            self.folder.save_fault(str(number), case, f"{backend}: {reason}")

    def lose_worker(self) -> None:
        begun = [backend for backend, lane in self._lanes.items() if lane.started]
        backend = begun[-1] if begun else self.settings.backends[0]
        self.fault(backend, None, "a worker was killed, and its program with it")

    def save_out_of_memory(self, backend: str, case: Case, reason: str) -> None:
        """Keep the first few such cases, since a compiler may have miscounted a size."""
        self._out_of_memory_saved += 1
        if self._out_of_memory_saved <= _SAVED_FAULTS:
            name = f"out-of-memory-{self._out_of_memory_saved}"
            self.folder.save_fault(name, case, f"{backend}: {reason}")

    def abort(self, problem: str) -> None:
        self.error = self.error or problem

    def signatures(self, backend: str) -> list[Signature]:
        found = (
            r.finding.signature for r in self._records.values() if r.finding.backend == backend
        )
        return list(dict.fromkeys([*self._lanes[backend].issues.signatures(), *found]))

    def issue(self, signature: Signature) -> tuple[KnownIssue | None, bool]:
        """The known issue with this signature, and whether a record of it is still wanted."""
        wanted = signature.id not in self._records and signature.id not in self._waiting
        return self._lanes[signature.backend].issues.first(signature), wanted

    def note_cause(self, error: Signature, cause: Signature) -> None:
        self._lanes[error.backend].causes[error] = cause

    def cause_of(self, error: Signature) -> Signature | None:
        return self._lanes[error.backend].causes.get(error)

    def next_untried_issue(self, backend: str) -> KnownIssue | None:
        return None if self.error else self._lanes[backend].issues.next_untried()

    def keep_issue(self, record: Record) -> None:
        signature = record.finding.signature
        self._lanes[signature.backend].issues.keep(signature)
        if signature.id not in self._records:
            self._waiting[signature.id] = record

    def drop_issue(self, entry: Entry, fixed: bool) -> None:
        """Its own case does not fail here, so it explains nothing in this run."""
        if self._lanes[entry.backend].issues.drop(entry) and fixed:
            identity = entry.signature.id
            self._fixed[identity] = FixedIssue(identity, entry.backend, entry.title, entry.upstream)

    def hit(self, signature: Signature, compiles: int, index: int | None) -> bool:
        """Count a repeat. False if that finding has gone in the meantime."""
        if signature.id in self._waiting:
            self.add(self._waiting.pop(signature.id), index)
        elif signature.id in self._records:
            self._add_hits(signature.id, 1)
        else:
            return False
        totals = self._lanes[signature.backend].totals
        totals.repeats += 1
        totals.repeat_compiles += compiles
        return True

    def add(self, record: Record, index: int | None) -> bool:
        """False if it was on record already, and has only been counted."""
        finding = record.finding
        if finding.id in self._records:
            self._add_hits(finding.id, 1)
            return False
        seconds = round(self._elapsed(finding.backend), 2)
        self._store(record, hits=1, first_program=index, first_seconds=seconds)
        return True

    def revise(self, identity: str, record: Record) -> bool:
        """Put `record` in place of a finding. False if its own id was on record already."""
        old, new = self._records[identity].finding, record.finding
        merges = new.id != identity and new.id in self._records
        if merges:
            self._add_hits(new.id, old.hits)
        else:
            self._store(
                record,
                hits=old.hits,
                first_program=old.first_program,
                first_seconds=old.first_seconds,
            )
        if new.id != identity:
            self.withdraw(identity)
        return not merges

    def withdraw(self, identity: str, heir: Signature | None = None) -> None:
        """`heir` has been given the first hit already, and takes any others."""
        finding = self._records.pop(identity).finding
        self.folder.remove(finding)
        if heir and heir.id in self._records:
            self._add_hits(heir.id, finding.hits - 1)

    def _add_hits(self, identity: str, hits: int) -> None:
        record = self._records[identity]
        self._records[identity] = record.changed(hits=record.finding.hits + hits)

    def _store(
        self, record: Record, hits: int, first_program: int | None, first_seconds: float | None
    ) -> None:
        record = record.changed(hits=hits, first_program=first_program, first_seconds=first_seconds)
        self._records[record.finding.id] = record
        self.folder.save(record)

    def records(self, identities: Iterable[str]) -> list[Record]:
        return [self._records[identity] for identity in identities if identity in self._records]

    def _elapsed(self, backend: str) -> float:
        return time.monotonic() - (self._lanes[backend].started or self._born)

    def _tick(self, backend: str) -> None:
        now, totals = time.monotonic(), self._lanes[backend].totals
        totals.seconds = round(self._elapsed(backend), 2)
        if now - self._saved > _SUMMARY_SECONDS:
            self._saved = now
            self.folder.save_summary(self._summary(complete=False))
        if now - self._said > _PROGRESS_SECONDS:
            self._said = now
            findings = [r.finding for r in self._records.values() if r.finding.backend == backend]
            self._say(progress_line(totals, findings))

    def _summary(self, complete: bool) -> Summary:
        failing = self._records.keys() | self._waiting.keys()
        return Summary(
            self.settings.seed,
            tuple(lane.totals for lane in self._lanes.values()),
            tuple(record.finding for record in in_reading_order(list(self._records.values()))),
            tuple(issue for issue in self._fixed.values() if issue.id not in failing),
            complete,
            self.settings.slow,
            self._started,
            commands=(repeating_command(self.settings),),
            problems=(f"The run stopped early: {self.error}",) if self.error else (),
        )

    def finish(self, interrupted: bool = False) -> tuple[int, list[str]]:
        """Write the page. Returns the exit status and the closing lines."""
        summary = self._summary(complete=not (interrupted or self.error))
        lines: list[str] = []
        with contextlib.suppress(UsageError):
            lines = closing_lines(summary, self.folder.path, self.settings.imports)
        try:
            records = list(self._records.values())
            self.folder.save_summary(summary)
            for record in records:
                self.folder.save_finding(record.finding)
            self.folder.save_page(summary, records, self.settings.imports)
            append_job_summary(summary)
        except UsageError as error:
            self.abort(str(error))
        if self.error:
            told = [line for line in lines[:-1] if self.error not in line]
            return 2, [*told, f"error: {self.error}"]
        return exit_status(summary), lines
