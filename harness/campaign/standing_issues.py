"""Which of one lane's known issues and remembered defects may still explain a failure."""

import random
from collections import deque
from collections.abc import Iterable
from dataclasses import replace

from fusecheck.history.defects import DefectLog
from fusecheck.history.records import Defect
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Evidence
from fusecheck.triage.known import Entry, KnownIssue


class StandingIssues:
    """One lane's issues by signature. Those that share one are tried until a case fails."""

    def __init__(self, issues: Iterable[KnownIssue], log: DefectLog | None, seed: int) -> None:
        self._log = log
        self._entries: dict[Signature, list[KnownIssue]] = {}
        self._causes: dict[str, list[Entry]] = {}
        for issue in issues:
            self._entries.setdefault(issue.entry.signature, []).append(issue)
            for cause in (issue.entry.cause_key, *issue.entry.covers):
                self._causes.setdefault(cause, []).append(issue.entry)
        self._defects = {d.signature: d for d in (log.recalled if log else ()) if d.settled}
        # Filled on demand, since reading a thousand cases would hold up the start.
        self._issues: dict[Signature, list[KnownIssue] | None]
        self._issues = dict.fromkeys([*self._entries, *self._defects])
        self._kept: set[Signature] = set()
        # Regressions of earlier runs that nobody has accepted, until their cases stop failing.
        self.open_regressions = {
            signature: defect
            for signature, defect in self._defects.items()
            if defect.since and not self.accepts(signature, defect.since, defect.cause)
        }
        # Issues take turns: by the history if there is one, and otherwise by the run's seed.
        order = random.Random(seed).sample(list(self._issues), len(self._issues))
        order.sort(key=lambda s: log.last_tried.get(s.id, "") if log else "")
        order.sort(key=lambda s: s not in self.open_regressions)
        self._urgent = deque(s for s in order if self._is_urgent(s))
        self._others = deque(s for s in order if not self._is_urgent(s))

    def _is_urgent(self, signature: Signature) -> bool:
        """Whether a failure of its case would be a regression."""
        defect = self._defects.get(signature)
        return signature in self.open_regressions or bool(defect and defect.passing)

    def signatures(self) -> list[Signature]:
        return list(self._issues)

    def regressions(self, evidence: Evidence) -> list[Signature]:
        """The signatures that may explain a failure for all `evidence` that it passed before."""

        def is_later(signature: Signature) -> bool:
            defect = self._defects.get(signature)
            return bool(defect and evidence.passed_at and defect.regressed > evidence.passed_at)

        return [
            signature
            for signature in self._issues
            if signature in self.open_regressions
            or self.accepts(signature, evidence.since)
            or is_later(signature)
        ]

    def accepts(self, signature: Signature, since: Iterable[str], cause: str = "") -> bool:
        """Whether this very regression has been accepted. An older entry does not count."""
        entries = [issue.entry for issue in self._entries.get(signature, ())]
        entries += self._causes.get(cause, ())
        return {build for entry in entries for build in entry.since}.issuperset(since)

    def listed_under(self, cause: str) -> list[Signature]:
        """The signatures of a cause's entries, first those that have been seen to fail."""
        listed = dict.fromkeys(entry.signature for entry in self._causes.get(cause, ()))
        return sorted(listed, key=lambda signature: signature not in self._kept)

    def covering(self, signature: Signature, cause: str) -> Entry | None:
        """An entry of this signature, or else of this cause, whose case fails or that has none."""
        entries = [issue.entry for issue in self._entries.get(signature, ())]
        entries += self._causes.get(cause, ())
        return next((e for e in entries if e.signature in self._kept or not e.case), None)

    def entry(self, signature: Signature) -> Entry | None:
        return self._entries[signature][0].entry if signature in self._entries else None

    def first(self, signature: Signature) -> KnownIssue | None:
        return next(iter(self._remaining(signature)), None)

    def next_untried(self, urgent: bool) -> Signature | None:
        for queue in (self._urgent,) if urgent else (self._urgent, self._others):
            while queue:
                if self._is_untried(signature := queue.popleft()):
                    return signature
        return None

    def untried(self) -> int:
        """How many entries of the known-issue files have not had their turn."""
        return sum(map(self._is_untried, self._entries))

    def _is_untried(self, signature: Signature) -> bool:
        issue = None if signature in self._kept else self.first(signature)
        return bool(issue and issue.case)

    def keep(self, signature: Signature) -> None:
        self._kept.add(signature)

    def drop(self, issue: KnownIssue) -> bool:
        """Take out an issue whose case does not fail. False if it has been settled already."""
        signature = issue.entry.signature
        issues = self._remaining(signature)
        if signature in self._kept or issue not in issues:
            return False
        issues.remove(issue)
        if not issues:
            del self._issues[signature]
        return True

    def _remaining(self, signature: Signature) -> list[KnownIssue]:
        if signature in self._issues and self._issues[signature] is None:
            issues, defect = self._entries.get(signature, []), self._defects.get(signature)
            self._issues[signature] = self._with_remembered(issues, defect) if defect else [*issues]
        return self._issues.get(signature) or []

    def _with_remembered(self, issues: list[KnownIssue], defect: Defect) -> list[KnownIssue]:
        """The history's own case comes first, since only that one has a past."""
        signature = defect.signature
        case = self._log.case(signature.id) if self._log else None
        if case is None:
            return [*issues]
        own = Entry(defect.title, signature.backend, signature.kind, signature.error)
        entry = next(
            (issue.entry for issue in issues if issue.case == case),
            replace(own, features=signature.features, cause_id=defect.cause),
        )
        remembered = KnownIssue(
            entry, case, defect.passing.as_evidence if defect.passing else Evidence(), defect.shrunk
        )
        return [remembered, *(issue for issue in issues if issue.case != case)]
