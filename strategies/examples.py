"""Numbered examples of any strategy, so that each worker can draw any program of a campaign.

One Hypothesis run repeats itself, and cannot be shared among workers. So each number gets a run of
its own, which stops at its first example that is not the strategy's simplest.
"""

from typing import TypeVar

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis import strategies as st

Item = TypeVar("Item")

# The "default" profile, since the one that is in force under CI would ignore the seed.
_SETTINGS = settings(
    settings.get_profile("default"),
    max_examples=2,
    phases=[Phase.generate],
    database=None,
    deadline=None,
    verbosity=Verbosity.quiet,
    suppress_health_check=list(HealthCheck),
)


def examples(strategy: st.SearchStrategy[Item], seed: int, number: int) -> list[Item]:
    """The simplest example, and then a random one if there is another. None if all are filtered."""
    drawn: list[Item] = []

    @hypothesis.seed(f"{seed}/{number}")
    @_SETTINGS
    @given(strategy)
    def collect(example: Item) -> None:
        drawn.append(example)

    try:
        collect()
    except hypothesis.errors.Unsatisfiable:
        return []
    return drawn
