"""The signal that a run has reached, as its report shows it."""

from collections import Counter

from fusecheck.execution.probes import file_of
from fusecheck.ir.finding import Reach

_STEP_SECONDS = 10


class ReachLog:
    def __init__(self, reach: Reach) -> None:
        self._reach, self._reached = reach, set[str]()
        self.observable = set[str]()

    def add(self, signal: frozenset[str], seconds: float) -> frozenset[str]:
        """Returns the part that the run had not reached."""
        first = signal - self._reached
        self._reached |= first
        growth, moment = self._reach.growth, (int(seconds) // _STEP_SECONDS + 1) * _STEP_SECONDS
        if growth and growth[-1][0] == moment:
            growth.pop()
        growth.append((moment, len(self._reached)))
        return first

    def close(self, corpus: int) -> None:
        reached = Counter(map(file_of, self._reached & self.observable))
        totals = Counter(map(file_of, self.observable))
        self._reach.corpus = corpus
        self._reach.files = {file: (reached[file], total) for file, total in totals.most_common()}
        self._reach.never_ran = {}
        for name in sorted(self.observable - self._reached):
            file, _, function = name.partition(":")
            # An entry's name has no space, and inner functions follow from the outer one.
            if reached[file] and " " not in function and "<" not in function:
                self._reach.never_ran.setdefault(file, []).append(function)
