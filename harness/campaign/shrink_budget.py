"""How a worker divides a timed run between new programs and failures that wait to be shrunk."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Shrinking gets this share of the time, so that new programs are still checked.
_SHARE = 0.25
# Failures that still wait at the end get this long, or this share of the run if that is more.
# One left unshrunk counts as new even if it is known, and an Inductor shrink can take a minute.
_GRACE_SECONDS = 120.0
_GRACE_SHARE = 0.15


class ShrinkBudget:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._began = clock, clock()
        self._spent, self._shrinks = 0.0, 0

    def comes_first(self, waiting: int, seconds_left: float) -> bool:
        """Whether to shrink before checking another program."""
        if seconds_left == math.inf or self._spent <= _SHARE * self._elapsed():
            return True
        # More failures are of no use once those in hand need all the time that is left.
        # Half the grace is kept back, as some shrinks take far longer than the mean.
        needed = waiting * self._spent / self._shrinks
        return needed >= seconds_left + self._grace() / 2

    def is_within_grace(self, seconds_left: float) -> bool:
        return seconds_left + self._grace() > 0

    def seconds_for_one(self, seconds_left: float) -> float:
        return max(seconds_left + self._grace(), 0) + _GRACE_SECONDS / 2

    @contextmanager
    def charged(self) -> Iterator[None]:
        start = self._clock()
        try:
            yield
        finally:
            self._spent += self._clock() - start
            self._shrinks += 1

    def _elapsed(self) -> float:
        return self._clock() - self._began

    def _grace(self) -> float:
        return max(_GRACE_SECONDS, _GRACE_SHARE * self._elapsed())
