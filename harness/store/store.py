"""All that a run knows of one backend. Workers change it only by messages."""

import statistics
from array import array
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from fusecheck.execution.workers import Message
from fusecheck.ir.case import Case
from fusecheck.ir.finding import Finding, Night, Totals
from fusecheck.report.folder import RunFolder
from fusecheck.store import evidence
from fusecheck.store import messages as told
from fusecheck.store.findings import Findings
from fusecheck.store.history import History
from fusecheck.store.issues import Issue, Issues

# One fault of ours usually repeats; a few examples say it all.
_SAVED_FAULTS = 20
_NIGHTS_FOR_PACE = 7


class Output(Protocol):
    """What a store needs of the run that it is part of."""

    @property
    def folder(self) -> RunFolder: ...

    def announce(self, finding: Finding) -> None: ...

    def say(self, text: str, doubt: bool) -> None: ...

    def number(self, series: str) -> int: ...


@dataclass
class Desk:
    """What one worker has in hand, and the ids of the findings that it has met."""

    # The turn of its test, where several share a run.
    turn: int = 0
    examining: told.Examining = field(default_factory=lambda: told.Examining(None))
    met: set[str] = field(default_factory=set)


class Store:
    def __init__(
        self,
        totals: Totals,
        listed: Iterable[Issue],
        history: History | None,
        seed: int,
        output: Output,
        elapsed: Callable[[], float],
    ) -> None:
        self.totals, self.history, self._output, self._elapsed = totals, history, output, elapsed
        recalled, last_tried = (history.recalled(), history.last_tried) if history else ((), {})
        self.issues = Issues(listed, recalled, last_tried, seed)
        self.findings = Findings(self.issues, history, lambda: output.folder)
        # The failures that wait to be shrunk, by the turn of their test. Regressions come first.
        self.suspects: dict[int, deque[told.Suspect]] = {}
        self._seconds = array("f")
        self._has_regressed = False
        self._samples: list[tuple[float, float]] = []
        self._here, self._there = Counter[str](), Counter[str]()
        # Open regressions whose cases now fail as another finding.
        self._recast: set[str] = set()

    def handle(self, message: Message[Any], desk: Desk) -> Any:
        totals, findings = self.totals, self.findings
        match message:
            case told.News(after):
                return self.issues.log[after:]
            case told.NextSuspect():
                return queue.popleft() if (queue := self.suspects.get(desk.turn)) else None
            case told.Judged():
                self._tally(message)
            case told.Counted(labels):
                self.count(labels)
            case told.Sampled(seconds, seconds_there):
                totals.sampled += 1
                totals.sampled_passed += seconds_there is not None
                self._samples += [] if seconds_there is None else [(seconds, seconds_there)]
            case told.Examining():
                desk.examining = message
            case told.Compared(answered, declined_before):
                totals.compared += 1
                totals.unanswered += not answered
                totals.declined_before += declined_before
            case told.Repeated(identity, here, there):
                self._here[identity] += here
                self._there[identity] += there
            case told.Hit(identity, compiles, index, instead_of):
                findings.hit(identity, self._first(index), instead_of)
                totals.repeats += 1
                totals.repeat_compiles += compiles
                desk.met.add(identity)
            case told.Filed():
                return self._file(message, desk)
            case told.Withdrawn(identity):
                findings.withdraw(identity)
            case told.Tried():
                self._note_trial(message, desk)
            case told.Said(text, doubt):
                self._output.say(text, doubt)
            case _:
                raise TypeError(f"no such message: {message!r}")
        return None

    def count(self, labels: Iterable[str]) -> None:
        for group, _, name in (label.partition(":") for label in labels):
            counts = self.totals.coverage.setdefault(group, {})
            counts[name] = counts.get(name, 0) + 1

    def clear(self, desk: Desk) -> None:
        """Keep the failure that a lost worker had in hand."""
        examining, desk.examining = desk.examining, told.Examining(None)
        if examining.record:
            self._file(told.Filed(examining.record, final=False), desk)
        if examining.suspected:
            self._output.say(
                f"A failure of {self.totals.backend} looked like a regression, and its worker was "
                "stopped before that was confirmed. Run `fusecheck check` on the unshrunk cases.",
                doubt=True,
            )
        elif examining.record and self.totals.baseline:
            self.handle(told.Compared(answered=False), desk)

    def weigh(self) -> None:
        """Take the run's intermittent failures together, where none was enough by itself."""
        if not evidence.fails_more_here(self._here.total(), self._there.total()):
            return
        for identity in map(self.findings.current, self._here - self._there):
            if (record := self.findings.records.get(identity)) and not record.finding.since:
                note = (
                    f"Run again, this run's intermittent failures came {self._here.total()} times "
                    f"here and {self._there.total()} times on the baseline."
                )
                fields = {"since": (self.totals.baseline,), "notes": (*record.finding.notes, note)}
                record = record.changed(change="regression", on_baseline=True, **fields)
                self.findings.add(record, identity not in self.findings.waiting, identity)

    def problems(self) -> list[str]:
        """The open regressions of which this run shows neither a failure nor a fix."""
        problems = []
        for signature, recalled in self.issues.open_regressions.items():
            if self.findings.current(signature.id) in self.findings.records:
                continue
            if signature.id not in self._recast:
                why = f", which was seen on {recalled.other_hardware}. Run it there, or accept it"
                why *= bool(recalled.other_hardware)
                title = recalled.defect.title
                problems.append(f"It is not known whether this regression is fixed{why}: {title}")
        return problems

    def save(self, options: str) -> None:
        """Bring the totals and the history up to date. Paces compare under the same `options`."""
        totals, pairs = self.totals, self._samples
        if history := self.history:
            paces = [n.pace for n in history.earlier_nights if n.options == options and n.pace]
            if paces and not totals.baseline:
                usual = statistics.median(paces[-_NIGHTS_FOR_PACE:])
                pairs = [(seconds, usual) for seconds in self._seconds]
            regressions = sum(r.finding.is_regression for r in self.findings.records.values())
            pace = round(statistics.median(self._seconds or [0]), 3)
            stamp = history.stamp
            night = Night(stamp.time, stamp.build, totals.programs, regressions, 0, 0)
            totals.nights = history.save_night(
                replace(night, pace=pace, options=options, signal=totals.reach.signal)
            )
        totals.slowdown = evidence.slowdown(pairs)

    def _file(self, filed: told.Filed, desk: Desk) -> bool:
        record, suspect = filed.record, filed.suspect
        if not filed.instead_of:
            record = record.changed(**self._first(suspect.failed.index if suspect else None))
        identity = record.finding.id
        desk.met.add(identity)
        if not self.findings.add(record, filed.final, filed.instead_of):
            return False
        finding = self.findings.records[identity].finding
        if suspect:
            queue = self.suspects.setdefault(desk.turn, deque())
            (queue.appendleft if suspect.failed.is_regression else queue.append)(suspect)
        # The first regression cannot wait for its shrink.
        is_first = finding.is_regression and not self._has_regressed
        self._has_regressed |= finding.is_regression
        if filed.final or is_first:
            self._output.announce(finding)
        for place in filed.hunks:
            for aimed in self.totals.aimed:
                if (aimed.file, aimed.line) == (place.file, place.line):
                    aimed.cause = finding.cause
        return True

    def _note_trial(self, tried: told.Tried, desk: Desk) -> None:
        issue, identity = tried.issue, tried.issue.signature.id
        if self.history:
            self.history.note_trial(identity)
        if tried.record:
            self.findings.issue_fails(issue, tried.record)
            desk.met.add(identity)
            if (record := self.findings.records.get(identity)) and record.finding.is_regression:
                self._output.announce(record.finding)
            return
        self.issues.publish(issue, False)
        if tried.passed and issue.comparable:
            self.findings.issue_passes(issue)
        if (other := self.findings.records.get(tried.became)) and other.finding.since:
            self._recast.add(identity)

    def _tally(self, judged: told.Judged) -> None:
        totals, verdict, labels = self.totals, judged.verdict, judged.labels
        if verdict.status in ("passed", "failed"):
            totals.programs += judged.programs
            totals.replayed += judged.replayed
            totals.failed += judged.programs * (verdict.status == "failed")
            totals.calls += verdict.calls
            totals.float_elements += verdict.float_elements
            totals.decided_elements += verdict.decided_elements
            if judged.seconds is not None:
                self._seconds.extend([judged.seconds] * (judged.programs + judged.replayed))
        elif verdict.status == "out-of-memory":
            totals.out_of_memory += 1
            # A compiler may have miscounted a size.
            self._save_aside("faults/out-of-memory-", judged.case, verdict.reason)
        else:
            totals.unsupported += verdict.status == "unsupported"
            totals.invalid += verdict.status == "invalid"
            totals.faults += verdict.status == "fault"
            labels = (f"{verdict.status}:{verdict.reason.partition(chr(10))[0][:100]}",)
            if verdict.status == "fault":
                self._save_aside("faults/", judged.case, verdict.reason)
        self.count(labels)
        totals.seconds = round(self._elapsed(), 2)

    def _save_aside(self, series: str, case: Case | None, reason: str) -> None:
        if (number := self._output.number(series)) <= _SAVED_FAULTS:
            reason = f"{self.totals.backend}: {reason}"
            self._output.folder.save_aside(f"{series}{number}", case, reason)

    def _first(self, index: int | None) -> dict[str, float | None]:
        return {"first_program": index, "first_seconds": round(self._elapsed(), 2)}
