"""A run's time: when each lane must end, and how a worker shares it out meanwhile."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A timed command returns within its budget and this much more, start-up included.
_SLACK_SHARE = 0.1
_LEAST_SLACK = 30.0
# Of the slack: start-up may put the programs off by the first share, and all work is cut off at
# the second. The rest is for ending the workers and writing the report.
_START_UP_SHARE = 1 / 3
_CUT_OFF_SHARE = 3 / 4

# Shares of a worker's time. Each leaves most of it to new programs.
SHRINKING = 0.25
BASELINE_SAMPLES = 0.25
TRIALS = 0.05
# Only the first nights need this much, while most programs still reach something new.
CORPUS_ADMISSION = 0.3
# Of a timed run: the history's cases come first, and take turns where they would need more.
THE_PAST = 0.5
# A short run goes on trying known issues until they have had this long, and this many a turn.
LEAST_TRIAL_SECONDS = 3.0
LEAST_TRIALS = 2

Clock = Callable[[], float]


class Schedule:
    """The end of one lane's programs, and the cut-off for the rest of its work."""

    def __init__(
        self,
        seconds: float | None,
        position: int,
        lanes: int,
        began: float,
        clock: Clock = time.monotonic,
    ) -> None:
        """The lanes run in turn, each for `seconds`, in a command that started at `began`."""
        self._clock, self.seconds = clock, seconds or math.inf
        slack = max(_SLACK_SHARE * self.seconds * lanes, _LEAST_SLACK) * (position + 1) / lanes
        due = began + self.seconds * (position + 1)
        self._latest_end = due + _START_UP_SHARE * slack
        self._cut_off = due + _CUT_OFF_SHARE * slack
        self.started: float | None = None

    def start(self) -> None:
        self.started = self._clock() if self.started is None else self.started

    def elapsed(self) -> float:
        return 0.0 if self.started is None else self._clock() - self.started

    def seconds_left(self) -> float:
        """Until the last program is handed out."""
        return min(self.seconds - self.elapsed(), self._latest_end - self._clock())

    def until_cut_off(self) -> float:
        return self._cut_off - self._clock()


class Share:
    """The time that a worker has given to one kind of work, beside the share that it may have."""

    def __init__(self, share: float, clock: Clock = time.monotonic) -> None:
        self._share, self._clock, self._began = share, clock, clock()
        self.spent, self.times = 0.0, 0

    def is_due(self) -> bool:
        return self.spent <= self._share * (self._clock() - self._began)

    @contextmanager
    def charged(self) -> Iterator[None]:
        start = self._clock()
        try:
            yield
        finally:
            self.spent += self._clock() - start
            self.times += 1


def shrinking_comes_first(share: Share, waiting: int, until_cut_off: float) -> bool:
    """Whether to shrink before checking another program."""
    if until_cut_off == math.inf or share.is_due():
        return True
    # More failures are of no use once those in hand need all the time that is left. Some shrinks
    # take far longer than the mean, so two more are allowed for.
    return (waiting + 2) * share.spent / share.times >= until_cut_off


def has_time_for_a_trial(trials: Share) -> bool:
    """At the end of a run."""
    return trials.is_due() or trials.spent < LEAST_TRIAL_SECONDS or trials.times < LEAST_TRIALS
