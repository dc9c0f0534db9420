import math

from hypothesis import given
from hypothesis import strategies as st

from fusecheck.campaign.shrink_budget import ShrinkBudget


class Worker:
    """A timed run on a clock of its own, in which each program takes a second."""

    def __init__(self, seconds, programs_per_failure, shrink_seconds):
        self.now = self.programs = self.waiting = 0
        self.budget, self.shrink_seconds = ShrinkBudget(lambda: self.now), shrink_seconds
        while self.now < seconds:
            if self.waiting and self.budget.comes_first(self.waiting, seconds - self.now):
                self.shrink()
            else:
                self.now, self.programs = self.now + 1, self.programs + 1
                self.waiting += self.programs % programs_per_failure == 0
        while self.waiting and self.budget.is_within_grace(seconds - self.now):
            self.shrink()

    def shrink(self):
        with self.budget.charged():
            self.now += self.shrink_seconds
        self.waiting -= 1


@given(st.integers(60, 3600), st.integers(1, 200), st.integers(1, 60))
def test_no_failure_is_left_waiting(seconds, programs_per_failure, shrink_seconds):
    assert Worker(seconds, programs_per_failure, shrink_seconds).waiting == 0


def test_programs_keep_their_share_while_the_grace_can_clear_the_rest():
    assert Worker(300, programs_per_failure=10, shrink_seconds=5).programs >= 0.74 * 300


def test_a_run_without_a_time_limit_never_puts_shrinking_off():
    worker = Worker(60, programs_per_failure=1, shrink_seconds=60)
    assert worker.budget.comes_first(1, math.inf)
    assert not worker.budget.comes_first(1, 1000)
