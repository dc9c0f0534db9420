"""One backend's findings. Each change goes to disk and to the history at once."""

from collections.abc import Callable
from dataclasses import replace

from fusecheck.ir.finding import FixedIssue
from fusecheck.ir.verdict import Evidence
from fusecheck.report.folder import Record, RunFolder
from fusecheck.store.defects import Defect
from fusecheck.store.history import History
from fusecheck.store.issues import Issue, Issues


class Findings:
    def __init__(
        self, issues: Issues, history: History | None, folder: Callable[[], RunFolder]
    ) -> None:
        self._issues, self._history, self._folder = issues, history, folder
        self.records: dict[str, Record] = {}
        # The ids of those that wait to be shrunk or blamed.
        self.waiting: set[str] = set()
        # Issues whose case fails here, until the campaign itself meets or avoids them.
        self._dormant: dict[str, Record] = {}
        self._fixed: dict[str, FixedIssue] = {}
        # What each finding that has gone turned out to be, and each one's key in the backlog.
        self._heirs: dict[str, str] = {}
        self._postponed: dict[str, str] = {}

    def current(self, identity: str) -> str:
        while identity in self._heirs and identity not in self.records:
            identity = self._heirs[identity]
        return identity

    def fixed(self) -> list[FixedIssue]:
        failing = self.records.keys() | self._dormant.keys()
        return [issue for issue in self._fixed.values() if issue.id not in failing]

    def add(self, record: Record, final: bool = True, instead_of: str = "") -> bool:
        """False if its id was there already, and has only got its hits."""
        record, identity = self._judged(record), record.finding.id
        if before := self.records.get(instead_of):
            old = before.finding
            if old.since and not record.finding.since:
                # Another worker's regression has taken that id in the meantime.
                return identity != instead_of and self.add(record, final)
            record = record.changed(
                hits=old.hits, first_program=old.first_program, first_seconds=old.first_seconds
            )
        self.show(identity)
        other = self.records.get(identity) if identity != instead_of else None
        # A regression takes the place of an old defect with the same id.
        is_new = not other or record.finding.is_regression > other.finding.is_regression
        hits = record.finding.hits + (other.finding.hits if other else 0)
        if other and not is_new:
            self.records[identity] = other.changed(hits=hits)
        else:
            self._store(record.changed(hits=hits), final)
        if identity != instead_of:
            self.withdraw(instead_of, heir=identity)
        return is_new

    def hit(self, identity: str, first: dict[str, float | None], instead_of: str = "") -> None:
        self.show(identity := self.current(identity))
        record, before = self.records.get(identity), self.records.get(instead_of)
        if record is None or record is before:
            return
        if before and before.finding.since and not record.finding.since:
            return
        record = record if record.finding.hits else record.changed(**first)
        hits = record.finding.hits + (before.finding.hits if before else 1)
        self.records[identity] = record.changed(hits=hits)
        self.withdraw(instead_of, heir=identity)

    def show(self, identity: str) -> None:
        """List an issue whose case fails here among the findings, with no hit as yet."""
        if (record := self._dormant.pop(identity, None)) and identity not in self.records:
            self.records[identity] = record.changed(hits=0)
            self._folder().save(self.records[identity])

    def withdraw(self, identity: str, heir: str = "") -> None:
        if record := self.records.pop(identity, None):
            self._heirs.pop(heir, None)
            self._heirs[identity] = heir
            self._settle(identity)
            self._folder().remove(record.finding)
            if not heir:
                self._issues.publish(_as_issue(record), False)

    def issue_fails(self, issue: Issue, record: Record) -> None:
        self._issues.publish(issue, True)
        record, identity = self._judged(record), record.finding.id
        if record.finding.is_regression:
            self.add(record.changed(hits=int(identity not in self.records)))
        elif identity in self.records:
            self.records[identity] = self._judged(self.records[identity])
        else:
            self._dormant[identity] = record
            self._remember(record)

    def issue_passes(self, issue: Issue) -> None:
        """For an issue whose case passes on hardware where that shows a fix."""
        signature, listed = issue.signature, self._issues.listed(issue.signature)
        if not issue.listed:
            self._issues.open_regressions.pop(signature, None)
        was_failing = issue.since or not issue.evidence.since
        if listed or was_failing:
            fix = FixedIssue(signature.id, signature.backend, issue.title, issue.upstream)
            self._fixed.setdefault(signature.id, replace(fix, listed=bool(listed)))
        is_failing = signature.id in self.records.keys() | self._dormant.keys()
        if (history := self._history) and not is_failing:
            past = history.past(signature.id)
            # The history's own case has the last word on its defect.
            if not (issue.listed and past and past.last_seen):
                blank = Defect(signature, issue.title)
                history.note(blank, lambda old: old.passed(history.stamp), issue.case)

    def _judged(self, record: Record) -> Record:
        """The record with the status and the change that known issues and the history give it."""
        finding = record.finding
        signature, change, since = finding.signature, finding.change, finding.since
        past = self._history and self._history.past(finding.id)
        if regression := self._issues.open_regressions.get(signature):
            change, since = "regression", regression.defect.since
        elif change == "regression":
            change = "old" if self._issues.accepts(signature, since) else change
        elif past and not past.passing:
            change = "old"
        entry = next((issue for issue, stands in self._issues.listed(signature) if stands), None)
        return record.changed(
            status="known" if entry else finding.status,
            cause=entry.cause if entry else finding.cause,
            change=change,
            since=since,
            first_seen=past.first_seen.time if past and past.first_seen else "",
        )

    def _store(self, record: Record, final: bool) -> None:
        finding = record.finding
        self.records[finding.id] = record
        self._folder().save(record)
        earlier = self._postponed.pop(finding.id, "")
        (self.waiting.discard if final else self.waiting.add)(finding.id)
        if final:
            self._remember(record)
        if not finding.signature.is_provisional:
            self._issues.publish(_as_issue(record), True)
        # A regression without a lasting id has only the backlog to stay red by.
        is_homeless = finding.is_regression and finding.signature.is_provisional
        if self._history and record.case and (is_homeless or not final):
            evidence = Evidence("old" if finding.change == "old" else "unknown")
            if finding.is_regression:
                passed = Evidence("regression", finding.since, self._history.stamp.time)
                evidence = replace(passed, weighed=True, tries=finding.tries)
            self._postponed[finding.id] = self._history.postpone(record.case, evidence)
        if self._history and earlier:
            self._history.settle(earlier)

    def _settle(self, identity: str) -> None:
        self.waiting.discard(identity)
        if self._history and (key := self._postponed.pop(identity, "")):
            self._history.settle(key)

    def _remember(self, record: Record) -> None:
        finding, history = record.finding, self._history
        if not history or finding.signature.is_provisional:
            return

        def update(old: Defect) -> Defect:
            return replace(
                old.seen(history.stamp, finding.since),
                title=finding.title,
                shrunk=finding.shrunk,
                # A case that was never shrunk must not explain away the failure that would be.
                settled=finding.shrunk or finding.is_regression,
                cause=finding.cause,
                tries=finding.tries,
            )

        history.note(Defect(finding.signature, finding.title), update, record.case)


def _as_issue(record: Record) -> Issue:
    finding = record.finding
    return Issue(
        *(finding.id, finding.signature, finding.title, record.case, finding.cause),
        shrunk=finding.shrunk,
        since=finding.since,
        evidence=Evidence(finding.change, finding.since, tries=finding.tries),
    )
