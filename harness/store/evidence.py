"""Weighing what two builds did: how often each failed, and how long each took."""

import math
import statistics
from collections.abc import Sequence

# A night may weigh hundreds of flaky failures that both builds share, and must stay green.
SIGNIFICANCE = 1e-4
# Added to each time, so that the jitter of very quick compiles is no slowdown.
_OVERHEAD_SECONDS = 0.2
# A first compile may take nearly this long, whatever the build.
_TELLING_SECONDS = 8.0


def fails_only_here(failures: int, rounds: int) -> bool:
    """Fisher's exact test, for a case that never failed in as many rounds on the baseline."""
    return math.comb(rounds, failures) / math.comb(2 * rounds, failures) < SIGNIFICANCE


def fails_more_here(here: int, there: int) -> bool:
    """The sign test, for failures that came in equally many tries on each build."""
    count = here + there
    return sum(math.comb(count, k) for k in range(there + 1)) / (1 << count) < SIGNIFICANCE


def slowdown(pairs: Sequence[tuple[float, float]]) -> float | None:
    """The median ratio of seconds now to seconds before. None if there are too few seconds."""
    if sum(now for now, _ in pairs) < _TELLING_SECONDS:
        return None
    ratios = ((now + _OVERHEAD_SECONDS) / (before + _OVERHEAD_SECONDS) for now, before in pairs)
    return round(statistics.median(ratios), 2)
