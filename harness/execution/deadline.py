"""The moment at which a timed run cuts off whatever it is waiting for."""

import math
import time


class OutOfTime(Exception):
    """The deadline has passed. It says nothing about the work that was cut off."""


class Deadline:
    def __init__(self, seconds: float = math.inf) -> None:
        self._moment = time.monotonic() + seconds

    def left(self) -> float:
        """The seconds that remain. Raises OutOfTime if none do."""
        left = self._moment - time.monotonic()
        if left <= 0:
            raise OutOfTime
        return left

    def check(self) -> None:
        self.left()

    def cap(self, seconds: float) -> float:
        return min(seconds, self.left())
