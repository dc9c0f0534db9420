"""One source of decisions, so that Hypothesis or a seeded generator can drive the same builder.

Every method treats its lowest answer as the simplest, which is what Hypothesis shrinks towards.
"""

import itertools
import random
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from hypothesis import strategies as st

Item = TypeVar("Item")

# Up to this range Hypothesis draws integers near uniformly; beyond it small ones dominate.
_STEPS = 127


class Choices:
    def __init__(self, integer: Callable[[int, int], int], steps: int) -> None:
        self.integer = integer
        self._steps = steps

    def chance(self, probability: float) -> bool:
        if not 0 < probability < 1:
            return probability >= 1
        return self.integer(0, self._steps - 1) >= min(
            (1 - probability) * self._steps, self._steps - 1
        )

    def pick(self, items: Sequence[Item]) -> Item:
        return items[self.integer(0, len(items) - 1)]

    def weighted(self, weights: Mapping[Item, float]) -> Item:
        items = [item for item, weight in weights.items() if weight > 0]
        totals = list(itertools.accumulate(weights[item] for item in items))
        steps = self._steps
        # A second draw where one is too coarse to reach every item.
        position = self.integer(0, steps - 1) / steps
        if min(weights[item] for item in items) * steps < totals[-1]:
            position += self.integer(0, steps - 1) / steps**2
        return items[bisect_right(totals, position * totals[-1])]

    def shuffled(self, items: Iterable[Item]) -> list[Item]:
        rest = list(items)
        return [rest.pop(self.integer(0, len(rest) - 1)) for _ in range(len(rest))]

    def seed(self) -> int:
        return self.integer(0, 2**31 - 1)


def seeded_choices(key: str) -> Choices:
    """Campaigns use this: plain random draws repeat themselves far less than Hypothesis's."""
    return Choices(random.Random(key).randint, 2**20)


def drawn_choices(draw: st.DrawFn) -> Choices:
    return Choices(lambda low, high: draw(st.integers(low, high)) if high > low else low, _STEPS)
