"""Which of one backend's known issues may still explain a failure in this run."""

from collections.abc import Iterable

from fusecheck.ir.signature import Signature
from fusecheck.triage.known import Entry, KnownIssue


class StandingIssues:
    """Entries may share a signature. They are tried in order until one's case fails."""

    def __init__(self, issues: Iterable[KnownIssue]) -> None:
        self._issues: dict[Signature, list[KnownIssue]] = {}
        for issue in issues:
            self._issues.setdefault(issue.entry.signature, []).append(issue)
        self._kept: set[Signature] = set()
        self._handed_out: set[Entry] = set()

    def signatures(self) -> list[Signature]:
        return list(self._issues)

    def first(self, signature: Signature) -> KnownIssue | None:
        return self._issues[signature][0] if signature in self._issues else None

    def next_untried(self) -> KnownIssue | None:
        for signature, (issue, *_) in self._issues.items():
            if issue.case and signature not in self._kept and issue.entry not in self._handed_out:
                self._handed_out.add(issue.entry)
                return issue
        return None

    def keep(self, signature: Signature) -> None:
        self._kept.add(signature)

    def drop(self, entry: Entry) -> bool:
        """False if another worker has settled it already."""
        signature = entry.signature
        issues = self._issues.get(signature, [])
        rest = [issue for issue in issues if issue.entry != entry]
        if signature in self._kept or len(rest) == len(issues):
            return False
        if rest:
            self._issues[signature] = rest
        else:
            del self._issues[signature]
        return True
