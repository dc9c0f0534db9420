"""Which source the next program comes from."""

import random
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence

from fusecheck.fuzz import budget, tasks

# What a source is taken to have done before it starts: one piece of signal, in this many programs.
_PRIOR_PROGRAMS, _PRIOR_SECONDS = 20, 10.0
# A run's first program reaches thousands of pieces, as any other would have.
_MOST_CREDIT = 100


class Mix:
    """The workers' seconds for each source or other work, and what each source has given."""

    def __init__(self, aimed_share: float) -> None:
        self._aimed_share = aimed_share
        self.spent: dict[str, float] = {}
        self.drawn = Counter[str]()
        # For each source: its seconds so far, and the new signal that it brought then.
        self._gains = defaultdict[str, deque[tuple[float, float]]](deque)

    def credit(self, sources: Sequence[str], signal: int) -> None:
        """The programs of a compile share its new signal, as they share its time."""
        for source in sources if signal else ():
            share = min(signal / len(sources), _MOST_CREDIT)
            self._gains[source].append((self.spent.get(source, 0), share))

    def _rate(self, source: str) -> float:
        """New signal for each second of the later half of its time."""
        gains, half = self._gains[source], self.spent.get(source, 0) / 2
        while gains and gains[0][0] < half:
            gains.popleft()
        return (1 + sum(signal for _, signal in gains)) / (half + _PRIOR_SECONDS)

    def by_yield(self, sources: list[str], choose: random.Random, corpus: int) -> str:
        """Sources share the time by the signal that each has brought for a second of it."""
        rates = {s: self._rate(s) for s in sources if s != tasks.AIMED}
        total = sum(rates.values())
        least = _least_shares(sources, total, corpus)
        shares = {s: max(rate / total, least[s]) for s, rate in rates.items()}
        shares[tasks.AIMED] = sum(shares.values()) * self._aimed_share / (1 - self._aimed_share)
        paces = {
            s: (self.drawn[s] + _PRIOR_PROGRAMS) / (self.spent.get(s, 0) + _PRIOR_SECONDS)
            for s in sources
        }
        return choose.choices(sources, [shares[s] * paces[s] for s in sources])[0]


def _least_shares(sources: list[str], total_rate: float, corpus: int) -> dict[str, float]:
    least = dict.fromkeys(sources, budget.LEAST_SOURCE)
    # Signal cannot tell one constant from another, so variations are worth more than they yield.
    lead = budget.LEAST_VARIED * min(budget.SCARCE_SIGNAL / total_rate, 1)
    least[tasks.VARIED] = max(budget.LEAST_SOURCE, lead)
    if tasks.SEED in sources:
        # Those of a small corpus are much alike, where each seed is another op.
        coldness = max(1 - corpus / budget.WARM_CORPUS, 0)
        least[tasks.SEED] += budget.LEAST_VARIED * coldness
        least[tasks.VARIED] *= 1 - coldness
    return least


def in_turn(weights: Mapping[str, float], turns: Counter[str]) -> str:
    """For a run that must be repeatable, and so cannot go by the clock."""
    usable = (source for source, weight in weights.items() if weight)
    return min(usable, key=lambda source: turns[source] / weights[source])
