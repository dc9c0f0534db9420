"""Screening: drawing several variations, and compiling the one that promises the most."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import TypeVar

from fusecheck.backends.base import Preview
from fusecheck.execution import jobs
from fusecheck.execution.child import ChildLost
from fusecheck.execution.executor import RECYCLE_AFTER_CASES, Executor
from fusecheck.execution.workers import Send
from fusecheck.fuzz import budget
from fusecheck.fuzz.tasks import Lacking
from fusecheck.ir.case import Case
from fusecheck.store.messages import Counted
from fusecheck.triage.labels import label_signal

Extra = TypeVar("Extra")

_CANDIDATES = 8
# What a check costs besides its kernels, in kernels.
_OVERHEAD = 2


class Previews:
    """A process of their own, so that what is checked meets none of their state."""

    def __init__(self, tested: Executor) -> None:
        self._child, self._count = tested.seeking_hangs(), 0

    def __call__(self, case: Case) -> Preview:
        self._count += 1
        if not self._count % RECYCLE_AFTER_CASES:
            self._child.restart()
        try:
            return self._child.ask(jobs.preview, self._child.target.backend, case)
        except ChildLost as lost:
            return Preview(failure="a hang" if lost.timed_out else f"exit code {lost.exit_code}")


def shown_signal(case: Case, preview: Preview, facts: Iterable[str] = ()) -> frozenset[str]:
    """What stands in for probes where a compiler has no Python. `facts` are those of a check."""
    return label_signal(case, preview.facts.union(facts)) | preview.signal


class Screen:
    def __init__(self, preview: Callable[[Case], Preview], send: Send) -> None:
        self._preview, self._send = preview, send
        self._allowance = budget.Allowance(budget.SCREENING)
        # What the chosen promised. The corpus never holds all of it, as some of them fail.
        self._promised, self._failures = set[str](), set[str]()

    def best(self, drawn: Iterable[tuple[Case | None, Extra]]) -> tuple[Case | None, Extra]:
        """The case with the most new signal for its cost, or the first to fail in a new way."""
        candidates = itertools.islice(drawn, _CANDIDATES)
        chosen = next(candidates)
        if not self._allowance.is_left:
            return chosen
        most, promised, outcomes = -1.0, frozenset[str](), []
        with self._allowance.spending():
            for case, extra in itertools.chain([chosen], candidates):
                if not case:
                    continue
                preview = self._preview(case)
                outcomes.append("failed in a preview" if preview.failure else "previewed")
                worth, novel = self._worth(case, preview)
                if worth > most:
                    chosen, most, promised = (case, extra), worth, novel
                if worth == math.inf:
                    break
        self._promised |= promised
        self._send(Counted(tuple(f"variations:{outcome}" for outcome in outcomes)))
        return chosen

    def _worth(self, case: Case, preview: Preview) -> tuple[float, frozenset[str]]:
        if preview.failure:
            is_new = preview.failure not in self._failures
            self._failures.add(preview.failure)
            return math.inf if is_new else 0, frozenset()
        novel = self._send(Lacking(shown_signal(case, preview) - self._promised))
        return len(novel) / (_OVERHEAD + preview.kernels), novel
