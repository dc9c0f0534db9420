"""The findings of one lane: their hits, their change, and what the history is told of them."""

from collections.abc import Callable
from dataclasses import replace

from fusecheck.campaign.standing_issues import StandingIssues
from fusecheck.history.lane_history import LaneHistory
from fusecheck.history.records import Defect
from fusecheck.ir.finding import FixedIssue
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Evidence
from fusecheck.report.folder import Record, RunFolder
from fusecheck.triage.known import KnownIssue


class Findings:
    """The controller's records for one backend. Each change goes to disk and to the history."""

    def __init__(
        self, issues: StandingIssues, history: LaneHistory | None, folder: Callable[[], RunFolder]
    ) -> None:
        self.issues, self._history, self._folder = issues, history, folder
        self.records: dict[str, Record] = {}
        # Issues whose case fails here, until the campaign itself meets or avoids them.
        self._standing: dict[str, Record] = {}
        self._fixed: dict[str, FixedIssue] = {}
        # The findings that wait to be shrunk or blamed, each with its key in the history's backlog.
        self.unshrunk: dict[str, str] = {}

    def has(self, identity: str) -> bool:
        return identity in self.records or identity in self._standing

    def signatures(self, evidence: Evidence) -> list[Signature]:
        """The defects on record that may explain a failure with this evidence."""
        found = [record.finding for record in self.records.values()]
        if evidence.change != "regression":
            return list(dict.fromkeys([*self.issues.signatures(), *(f.signature for f in found)]))
        regressions = (finding.signature for finding in found if finding.since)
        return list(dict.fromkeys([*self.issues.regressions(evidence), *regressions]))

    def fixed(self) -> list[FixedIssue]:
        return [issue for issue in self._fixed.values() if not self.has(issue.id)]

    def keep_issue(self, record: Record) -> Record | None:
        """Note that an issue's case fails. Returns its record if that is a new regression."""
        finding = record.finding
        self.issues.keep(finding.signature)
        self._note_trial(finding.id)
        if self._judged(record).finding.change == "regression":
            return self.records[finding.id] if self.add(record) else None
        record = self._judged(record)
        if finding.id not in self.records:
            self._standing[finding.id] = record
            self._remember(record)
        return None

    def drop_issue(self, issue: KnownIssue, fixed: bool) -> Evidence:
        """Note that an issue's case does not fail. Returns what another failure of it would be."""
        entry, signature = issue.entry, issue.entry.signature
        if not self.issues.drop(issue):
            return issue.evidence
        self._note_trial(signature.id)
        regression = self.issues.open_regressions.pop(signature, None)
        if fixed and (self.issues.entry(signature) or not issue.evidence.since):
            self._fixed[signature.id] = FixedIssue(
                signature.id,
                entry.backend,
                entry.title,
                entry.upstream,
                listed=self.issues.entry(signature) is not None,
            )
        if self._history:
            blank, stamp = Defect(signature, entry.title), self._history.stamp
            if fixed and not self.has(signature.id) and not self.issues.first(signature):
                self._history.defects.note(blank, lambda old: old.passed(stamp), issue.case)
            elif regression:
                self._history.defects.note(blank, Defect.without_regression)
        if regression:
            return Evidence("regression", regression.since, regression.regressed)
        return issue.evidence

    def hit(self, identity: str, first: dict[str, float | None]) -> bool:
        """Count a duplicate. False if that finding has gone in the meantime."""
        self.show(identity)
        if (record := self.records.get(identity)) is None:
            return False
        self.records[identity] = record if record.finding.hits else record.changed(**first)
        self._add_hits(identity, 1)
        return True

    def show(self, identity: str) -> None:
        """List an issue whose case fails here among the findings, with no hit as yet."""
        if identity in self._standing and identity not in self.records:
            self._store(self._standing.pop(identity).changed(hits=0))

    def add(self, record: Record, waits: bool = False) -> bool:
        """Put a record on disk. False if its id was there already, and has only got its hits.

        A regression takes the place of an old defect with the same id. One that `waits` for
        shrinking or blame goes to the history's backlog.
        """
        record, identity = self._judged(record), record.finding.id
        if identity in self.records:
            old = self.records[identity].finding
            if record.finding.change != "regression" or old.change == "regression":
                self._add_hits(identity, record.finding.hits)
                return False
            record = record.changed(hits=old.hits + record.finding.hits)
        self._settle(identity)
        self._store(record, waits)
        return True

    def revise(self, identity: str, record: Record, waits: bool = False) -> bool:
        """Put `record` in place of a finding. False if it has only added to another's hits."""
        if identity not in self.records:
            return False
        old = self.records[identity].finding
        if old.since and not record.finding.since:
            # Another worker's regression has taken this id in the meantime.
            return record.finding.id != identity and self.add(record, waits)
        record = record.changed(
            hits=old.hits, first_program=old.first_program, first_seconds=old.first_seconds
        )
        self._settle(identity)
        if record.finding.id != identity:
            is_new = self.add(record, waits)
            self.withdraw(identity)
            return is_new
        self._store(self._judged(record), waits)
        return True

    def withdraw(self, identity: str, heir: Signature | None = None) -> None:
        """Remove a finding. `heir` has been given the first hit already, and takes any others."""
        record, successor = self.records.get(identity), heir and self.records.get(heir.id)
        if not record or (successor and record.finding.since and not successor.finding.since):
            return
        del self.records[identity]
        self._settle(identity)
        self._folder().remove(record.finding)
        if successor and successor is not record:
            self._add_hits(successor.finding.id, record.finding.hits - 1)

    def _judged(self, record: Record) -> Record:
        """The record with the status and the change that known issues and the history give it."""
        finding = record.finding
        signature, change, since = finding.signature, finding.change, finding.since
        past = self._history and self._history.defects.past(finding.id)
        if regression := self.issues.open_regressions.get(signature):
            change, since = "regression", regression.since
        elif change == "regression":
            change = "old" if self.issues.accepts(signature, since, finding.cause) else change
        elif past and not past.passing:
            change = "old"
        entry = self.issues.covering(signature, finding.cause)
        return record.changed(
            status="known" if entry else finding.status,
            cause=entry.cause_key if entry else finding.cause,
            change=change,
            since=since,
            first_seen=past.first_seen.time if past and past.first_seen else "",
        )

    def _add_hits(self, identity: str, hits: int) -> None:
        record = self.records[identity]
        self.records[identity] = record.changed(hits=record.finding.hits + hits)

    def _store(self, record: Record, waits: bool = False) -> None:
        finding = record.finding
        self.records[finding.id] = record
        self._folder().save(record)
        # A regression without a lasting id has only the backlog to stay red by.
        is_postponed = waits or (
            finding.change == "regression" and finding.signature.is_provisional
        )
        key = self._postpone(record) if is_postponed else ""
        if waits:
            self.unshrunk[finding.id] = key
        else:
            self._remember(record)

    def _postpone(self, record: Record) -> str:
        if not (self._history and record.case):
            return ""
        finding = record.finding
        if finding.change == "regression":
            evidence = Evidence("regression", finding.since, self._history.stamp.time)
        else:
            evidence = Evidence("old")
        return self._history.cases.postpone(record.case, evidence)

    def _settle(self, identity: str) -> None:
        if (key := self.unshrunk.pop(identity, "")) and self._history:
            self._history.cases.settle(key, passed=False)

    def _remember(self, record: Record) -> None:
        finding = record.finding
        if not self._history or finding.signature.is_provisional:
            return
        stamp, is_regression = self._history.stamp, finding.change == "regression"
        # A case that was never shrunk must not explain away the failure that would be.
        settled = finding.shrunk or is_regression

        def update(old: Defect) -> Defect:
            seen = old.seen(stamp, finding.since)
            return replace(
                seen,
                title=finding.title,
                shrunk=finding.shrunk,
                settled=settled,
                cause=finding.cause,
            )

        self._history.defects.note(Defect(finding.signature, finding.title), update, record.case)

    def _note_trial(self, identity: str) -> None:
        if self._history:
            self._history.defects.note_trial(identity, self._history.stamp.time)
