"""Which source the next program comes from."""

import random
from collections import Counter
from collections.abc import Mapping

from fusecheck.fuzz import budget, tasks

# What a source is taken to have done before it starts: one useful program, in this many.
_PRIOR_PROGRAMS, _PRIOR_SECONDS = 20, 10.0


class Mix:
    """The workers' seconds for each source or other work, and what each source has given."""

    def __init__(self, aimed_share: float) -> None:
        self._aimed_share = aimed_share
        self.spent: dict[str, float] = {}
        self.drawn, self.kept = Counter[str](), Counter[str]()

    def by_yield(self, sources: list[str], choose: random.Random) -> str:
        """Sources share the time by the signal that each has brought for a second of it."""
        seconds = {s: self.spent.get(s, 0) + _PRIOR_SECONDS for s in sources}
        rates = {s: (self.kept[s] + 1) / seconds[s] for s in sources if s != tasks.AIMED}
        shares = {s: max(r / sum(rates.values()), _least(s)) for s, r in rates.items()}
        shares[tasks.AIMED] = sum(shares.values()) * self._aimed_share / (1 - self._aimed_share)
        weights = (shares[s] * (self.drawn[s] + _PRIOR_PROGRAMS) / seconds[s] for s in sources)
        return choose.choices(sources, list(weights))[0]


def _least(source: str) -> float:
    # Signal cannot tell one constant from another, so variations are worth more than they yield.
    return budget.LEAST_VARIED if source == tasks.VARIED else budget.LEAST_SOURCE


def in_turn(weights: Mapping[str, float], turns: Counter[str]) -> str:
    """For a run that must be repeatable, and so cannot go by the clock."""
    usable = (source for source, weight in weights.items() if weight)
    return min(usable, key=lambda source: turns[source] / weights[source])
