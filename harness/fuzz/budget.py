"""A run's time: when each backend must end, and how its workers share it out meanwhile."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator

# A timed command returns within its budget and this much more, start-up included.
_SLACK_SHARE = 0.1
_LEAST_SLACK = 30.0
# Of the slack: start-up may put the programs off by the first share, and all work is cut off at
# the second. The rest is for ending the workers and writing the report.
_START_UP_SHARE = 1 / 3
_CUT_OFF_SHARE = 3 / 4

# Shares of the workers' time. Each leaves most of it to new programs.
SHRINKING, PRESSING_SHRINKS = 0.25, 0.5
TRIALS = 0.05
# Of the time for programs in a guided run: the corpus, until each of its programs has had a turn.
REPLAY, REPLAY_FOR_A_CHANGE = 0.8, 0.5
# For each place of the aim, this many of its programs go first, for being the nearest.
NEAREST = 24
# Of the rest: variations near the aim, if there is one.
AIMED, AIMED_AT_A_CHANGE = 0.3, 0.8
# The other sources are weighted by their shares of the yield, but by no less than this.
LEAST_SOURCE, LEAST_VARIED = 0.15, 0.7
# While the sources bring more new signal than this in a second, variations have less of that lead.
SCARCE_SIGNAL = 5.0
# While the corpus has fewer programs than this, seeds have some of that lead.
WARM_CORPUS = 500
# Of a worker's time: comparing generated code with the baseline's.
CONTRAST, CONTRAST_OF_A_CHANGE = 0.1, 0.2
# Of a worker's time: finding the program that brought new signal, and timing the baseline.
FEEDBACK, SAMPLES = 0.08, 0.02
# Of a worker's time: drawing and previewing variations, of which most are then not compiled.
SCREENING = 0.3
# A short run goes on trying known issues until they have had this long, and this many a turn.
LEAST_TRIAL_SECONDS = 3.0
LEAST_TRIALS = 2
# A program that is cut off after this long may have been hanging.
STALL_SECONDS = 15.0

Clock = Callable[[], float]


class Allowance:
    """A share of a worker's time, for work that must not crowd out programs."""

    def __init__(self, share: float) -> None:
        self._share, self._began = share, time.monotonic()
        self.spent, self._since = 0.0, math.inf

    @property
    def is_left(self) -> bool:
        now = time.monotonic()
        return self.spent + max(now - self._since, 0) <= self._share * (now - self._began)

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        self._since = time.monotonic()
        try:
            yield
        finally:
            self.spent, self._since = self.spent + time.monotonic() - self._since, math.inf


class Schedule:
    """The end of one backend's programs, and the cut-off for the rest of its work."""

    def __init__(
        self,
        seconds: float | None,
        position: int,
        backends: int,
        began: float,
        clock: Clock = time.monotonic,
    ) -> None:
        """The backends run in turn, each for `seconds`, in a command that started at `began`."""
        self._clock, self.seconds = clock, seconds or math.inf
        slack = (
            max(_SLACK_SHARE * self.seconds * backends, _LEAST_SLACK) * (position + 1) / backends
        )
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

    def is_within(self, share: float) -> bool:
        """Whether less than that share of the time for programs has gone."""
        return self.seconds == math.inf or self.seconds_left() > (1 - share) * self.seconds

    def until_cut_off(self) -> float:
        return self._cut_off - self._clock()


def needs_the_rest(waiting: float, seconds_each: float, until_cut_off: float) -> bool:
    """Whether the failures in hand need all the time that is left, so that more are of no use."""
    # Some shrinks take far longer than the mean, so two more are allowed for.
    return (waiting + 2) * seconds_each >= until_cut_off
