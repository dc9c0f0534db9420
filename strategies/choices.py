"""The decisions that the generator makes.

Hypothesis draws the outline of a case: its features, sizes, steps and calls. Each step is one
draw, which seeds that step's details. So its shrinker has few draws to try, and can delete a step
without changing the later ones. The lowest answer is always the simplest.
"""

import itertools
import random
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from hypothesis import strategies as st

Item = TypeVar("Item")

# Below this Hypothesis draws integers evenly. From here on it favours small ones, and mixes in
# constants from whichever modules are loaded, so that a seed would not fix the programs.
_BASE = 100
_DIGITS = [st.integers(0, high) for high in range(_BASE)]
_SALT_DIGITS = 3


class Choices:
    """Fair and weighted choices. A subclass says where integers come from."""

    # How finely it divides a probability.
    _steps: int

    def integer(self, low: int, high: int) -> int:
        raise NotImplementedError

    def chance(self, probability: float) -> bool:
        if not 0 < probability < 1:
            return probability >= 1
        steps = self._steps
        return self.integer(0, steps - 1) >= min((1 - probability) * steps, steps - 1)

    def pick(self, items: Sequence[Item]) -> Item:
        return items[self.integer(0, len(items) - 1)]

    def weighted(self, weights: Mapping[Item, float]) -> Item:
        items = [item for item, weight in weights.items() if weight > 0]
        totals = list(itertools.accumulate(weights[item] for item in items))
        position = self.integer(0, self._steps - 1) / self._steps
        return items[bisect_right(totals, position * totals[-1])]

    def shuffled(self, items: Iterable[Item]) -> list[Item]:
        rest = list(items)
        return [rest.pop(self.integer(0, len(rest) - 1)) for _ in range(len(rest))]


class Details(Choices):
    """The choices within one step, which all follow from `key`."""

    _steps = 2**20

    def __init__(self, key: str) -> None:
        self._random = random.Random(key)

    def integer(self, low: int, high: int) -> int:
        return self._random.randint(low, high)

    def seed(self) -> int:
        return self.integer(0, 2**31 - 1)

    def steadily_weighted(self, everything: Iterable[Item], weights: Mapping[Item, float]) -> Item:
        """As `weighted`, but the winner stays when shrinking takes other items away."""
        times = {item: self._random.expovariate(1) for item in everything}
        return min((i for i in weights if weights[i] > 0), key=lambda i: times[i] / weights[i])


class Drawn(Choices):
    """Choices that are each a draw from Hypothesis."""

    _steps = _BASE

    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw
        self._salt: list[int] = []
        self._uses: Counter[int] = Counter()

    def integer(self, low: int, high: int) -> int:
        if high - low >= _BASE:
            return self._draw(st.integers(low, high))
        return low + self._draw(_DIGITS[high - low]) if high > low else low

    def step(self) -> Details:
        self._salt = self._salt or [self.integer(0, _BASE - 1) for _ in range(_SALT_DIGITS)]
        digit = self.integer(0, _BASE - 1)
        self._uses[digit] += 1
        return Details(f"{self._salt}/{digit}/{self._uses[digit]}")
