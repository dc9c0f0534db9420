"""A worker's view of the defects on record, and the trials that tell which still stand."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from fusecheck.execution.workers import Send
from fusecheck.ir.finding import Finding
from fusecheck.settings import SHIPPED
from fusecheck.store.issues import Issue
from fusecheck.store.messages import News
from fusecheck.triage.features import GLUE
from fusecheck.triage.known import Entry, load_known, read_entries

# The other's entry holds where its case fails here too. That it passes here is no fix.
_SHARES_DEFECTS_WITH = {"aoti": "inductor"}


def listed_issues(
    files: Iterable[Path], backend: str, device: str, environment: Mapping[str, str]
) -> list[Issue]:
    """An entry without a case holds only for the versions that it lists. Raises UsageError."""
    shared = _SHARES_DEFECTS_WITH.get(backend)
    known = [each for path in files for each in load_known(path, [backend, shared or backend])]
    version = environment.get(backend, "")
    return [
        Issue(
            f"entry {number}",
            replace(entry.signature, backend=backend),
            entry.title,
            each.case,
            entry.cause_key,
            listed=True,
            upstream=entry.upstream,
            note=entry.note,
            comparable=entry.backend == backend and entry.is_comparable_with(device, environment),
            since=entry.since,
        )
        for number, each in enumerate(known)
        if (entry := each.entry)
        and (each.case or (entry.backend == backend and entry.lists(version)))
    ]


class IssueView:
    """The controller's issues, as of the last `refresh`."""

    def __init__(self, send: Send, trial: Callable[[Issue], bool]) -> None:
        self._send, self._trial = send, trial
        self._issues: dict[str, Issue] = {}
        self._stands: dict[str, bool | None] = {}
        # How many news have been read, and how many had been when each issue came.
        self.read = 0
        self._came: dict[str, int] = {}

    def refresh(self, since: int = 0) -> list[Issue]:
        """Those that may stand, listed ones first. With `since`, only those that came later."""
        for issue, stands in self._send(News(self.read)):
            if issue != self._issues.get(issue.key):
                self._issues[issue.key], self._came[issue.key] = issue, self.read
            self._stands[issue.key] = stands
            self.read += 1
        alive = (key for key, stands in self._stands.items() if stands is not False)
        return [self._issues[key] for key in alive if self._came[key] >= since]

    def stands(self, issue: Issue) -> bool:
        """Whether its case fails in this run. It is tried the first time that this is asked."""
        if self._stands.get(issue.key) is None:
            self.refresh()
        if self._stands[issue.key] is None:
            # A defect of the history is known only through an entry that stands too.
            for entry in () if issue.listed else list(self._issues.values()):
                if entry.listed and entry.signature == issue.signature:
                    self.stands(entry)
            # Its own case is no hit on it, should that now fail in another way.
            self._stands[issue.key] = False
            self._stands[issue.key] = self._trial(issue)
        return bool(self._stands[issue.key])


def resemblance(finding: Finding) -> str:
    """A note on the shipped issue that is most like the finding, whatever --known says."""
    signature = finding.signature
    own = set(signature.features)

    def likeness(entry: Entry) -> tuple[float, str]:
        shared = own.intersection(entry.features)
        if entry.signature == signature:
            return 4, "the same signature"
        if signature.error and entry.error == signature.error and entry.kind == "error":
            return 3, "the same error"
        if finding.cause in (entry.cause_key, *entry.covers):
            return 2, "the same part to blame"
        has_op = any(feature.startswith("op:") and feature not in GLUE for feature in shared)
        is_alike = has_op and (entry.kind, entry.error) == (signature.kind, signature.error)
        return is_alike * len(shared) / len({*own, *entry.features, ""}), "much the same ops"

    entries = (entry for entry in _shipped() if entry.backend == finding.backend)
    best = max(entries, key=likeness, default=None)
    if best is None or likeness(best)[0] < 1 / 3:
        return ""
    link = f" ({best.upstream})" * bool(best.upstream)
    return f"It resembles a known issue with {likeness(best)[1]}: {best.title}{link}"


@functools.cache
def _shipped() -> tuple[Entry, ...]:
    return read_entries(SHIPPED)
