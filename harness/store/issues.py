"""The defects on record that may explain a failure, and which of them still stand."""

import random
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from fusecheck.ir.case import Case
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Evidence
from fusecheck.store.history import Recalled


@dataclass(frozen=True)
class Issue:
    """An entry of a known-issue file, a defect of the history, or a finding of this run."""

    # Unique in the run, where several issues may share a signature.
    key: str
    signature: Signature
    title: str
    case: Case | None
    cause: str = ""
    # Whether a file lists it, which is what makes a finding known.
    listed: bool = False
    upstream: str = ""
    note: str = ""
    shrunk: bool = True
    # Whether a pass of its case here would show a fix, which on other hardware it need not.
    comparable: bool = True
    # For a regression: the builds on which it had passed, and when that was found.
    since: tuple[str, ...] = ()
    regressed: str = ""
    # What a failure of its case would mean. For an open regression, or after a fix, a regression.
    evidence: Evidence = field(default_factory=Evidence)

    def explains(self, evidence: Evidence) -> bool:
        """Only a regression explains a regression, and an accepted one only the same."""
        if evidence.change != "regression":
            return True
        is_open = bool(self.since) and self.evidence.change == "regression"
        is_later = bool(self.since and evidence.passed_at) and self.regressed > evidence.passed_at
        return is_open or is_later or set(self.since).issuperset(evidence.since)


# An issue, and whether its case fails in this run. None if that has not been tried.
Standing = tuple[Issue, bool | None]


class Issues:
    """The controller's list, of which each worker keeps a copy by reading `log`."""

    def __init__(
        self,
        listed: Iterable[Issue],
        recalled: Iterable[Recalled],
        last_tried: Mapping[str, str],
        seed: int,
    ) -> None:
        self.log: list[Standing] = []
        self._now: dict[str, Standing] = {}
        self._listed: dict[Signature, list[Issue]] = {}
        for issue in listed:
            self._listed.setdefault(issue.signature, []).append(issue)
            self.publish(issue, None if issue.case else True)
        # Regressions of earlier runs that nobody has accepted, until their cases pass.
        self.open_regressions: dict[Signature, Recalled] = {}
        for number, each in enumerate(recalled):
            self._recall(f"history {number}", each)
        # Issues take turns: by the history if there is one, and otherwise by the run's seed.
        order = [issue for issue, stands in self.log if stands is None]
        random.Random(seed).shuffle(order)
        order.sort(key=lambda issue: last_tried.get(issue.signature.id, ""))
        order.sort(key=lambda issue: issue.signature not in self.open_regressions)
        self._urgent = deque(issue for issue in order if issue.evidence.since)
        self._others = deque(issue for issue in order if not issue.evidence.since)

    def _recall(self, key: str, recalled: Recalled) -> None:
        defect = recalled.defect
        evidence = defect.passing.as_evidence if defect.passing else Evidence()
        if defect.since and not self.accepts(defect.signature, defect.since):
            self.open_regressions[defect.signature] = recalled
            passed = Evidence("regression", defect.since, defect.regressed)
            evidence = replace(passed, weighed=True, tries=defect.tries)
        if recalled.case:
            issue = Issue(
                *(key, defect.signature, defect.title, recalled.case, defect.cause),
                shrunk=defect.shrunk,
                comparable=not recalled.other_hardware,
                since=defect.since,
                regressed=defect.regressed,
                evidence=evidence,
            )
            self.publish(issue, None)

    def publish(self, issue: Issue, stands: bool | None) -> None:
        self._now[issue.key] = issue, stands
        self.log.append((issue, stands))

    def accepts(self, signature: Signature, since: Iterable[str]) -> bool:
        """Whether this very regression has been accepted. An older entry does not count."""
        entries = self._listed.get(signature, ())
        return {build for entry in entries for build in entry.since}.issuperset(since)

    def listed(self, signature: Signature) -> list[Standing]:
        return [self._now[issue.key] for issue in self._listed.get(signature, ())]

    def next_untried(self, urgent: bool) -> Issue | None:
        """`urgent` ones may be regressions."""
        for queue in (self._urgent,) if urgent else (self._urgent, self._others):
            while queue:
                if self._now[(issue := queue.popleft()).key][1] is None:
                    return issue
        return None

    def untried(self) -> int:
        """How many signatures of the known-issue files have had no turn."""
        return sum(all(stands is None for _, stands in self.listed(s)) for s in self._listed)
