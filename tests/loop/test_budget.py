import math

from hypothesis import given
from hypothesis import strategies as st

from fusecheck.campaign import budget
from fusecheck.campaign.budget import Schedule, Share, shrinking_comes_first


class Worker:
    """A timed run on a clock of its own, in which each program takes a second."""

    def __init__(self, seconds, programs_per_failure, shrink_seconds):
        self.now = self.programs = self.waiting = 0
        self.schedule = Schedule(seconds, 0, 1, 0, lambda: self.now)
        self.share, self.shrink_seconds = Share(budget.SHRINKING, lambda: self.now), shrink_seconds
        self.schedule.start()
        while self.schedule.seconds_left() > 0:
            left = self.schedule.until_cut_off()
            if self.waiting and shrinking_comes_first(self.share, self.waiting, left):
                self.shrink()
            else:
                self.now, self.programs = self.now + 1, self.programs + 1
                self.waiting += self.programs % programs_per_failure == 0
        while self.waiting and self.schedule.until_cut_off() >= shrink_seconds:
            self.shrink()

    def shrink(self):
        with self.share.charged():
            self.now += self.shrink_seconds
        self.waiting -= 1


@given(st.integers(60, 3600), st.integers(1, 200), st.integers(1, 20))
def test_no_failure_is_left_waiting(seconds, programs_per_failure, shrink_seconds):
    assert Worker(seconds, programs_per_failure, shrink_seconds).waiting == 0


def test_programs_keep_their_share_while_the_rest_can_be_cleared():
    assert Worker(300, programs_per_failure=14, shrink_seconds=5).programs >= 0.74 * 300


def test_a_run_without_a_time_limit_never_puts_shrinking_off():
    worker = Worker(60, programs_per_failure=1, shrink_seconds=20)
    assert shrinking_comes_first(worker.share, 1, math.inf)
    assert not shrinking_comes_first(worker.share, 1, 1000)


@given(st.floats(1, 10**5), st.integers(1, 4), st.floats(0, 100))
def test_every_lane_is_cut_off_with_time_left_to_report(seconds, lanes, start_up):
    total, cut_offs = seconds * lanes, []
    for position in range(lanes):
        schedule = Schedule(seconds, position, lanes, 0, lambda: start_up)
        schedule.start()
        assert schedule.seconds_left() <= min(seconds, schedule.until_cut_off())
        cut_offs.append(start_up + schedule.until_cut_off())
    assert cut_offs == sorted(cut_offs)
    assert total < cut_offs[-1] <= total + max(0.1 * total, 30) - 7


def test_a_hang_that_is_cut_off_is_saved_and_named_and_no_pass(campaign, monkeypatch, tmp_path):
    monkeypatch.setattr(budget, "_LEAST_SLACK", 4)
    monkeypatch.setattr("fusecheck.campaign.ledger._STALL_SECONDS", 1)
    history = str(tmp_path / "history")
    # The first run pays for the start-up.
    campaign("unruly:hang", 1, ops=["neg"])
    status, summary, out = campaign("unruly:hang", None, seconds=1, ops=["cat"], history=history)
    (cut,) = summary.unfinished
    assert (status, summary.findings, "may hang" in summary.problems[0]) == (2, (), True)
    assert '"cat"' in (out / cut.path / "case.json").read_text()
    assert f"not judged: {cut.path}" in (out / "index.html").read_text()
    _, summary, _ = campaign(
        "unruly:hang", 1, ops=["neg"], history=history, timeout=1, shrink=False
    )
    assert [finding.kind for finding in summary.findings] == ["timeout"]
