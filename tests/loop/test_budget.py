from collections import deque
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from fusecheck.execution.executor import PROBE
from fusecheck.fuzz import budget, tasks
from fusecheck.fuzz.budget import Schedule
from fusecheck.fuzz.campaign import Campaign
from fusecheck.ir.finding import Totals
from fusecheck.ir.verdict import FailedCase
from fusecheck.settings import Settings
from fusecheck.store.messages import Suspect
from fusecheck.store.store import Store

SUSPECT = Suspect("", FailedCase(PROBE, ()), (), None, 0)


def simulated(seconds, programs_per_failure, shrink_seconds, programs=None):
    """A run on a clock of its own, in which each program takes a second."""
    run = SimpleNamespace(now=0, programs=0, most_waiting=0, waiting=deque())
    schedule = Schedule(seconds, 0, 1, 0, lambda: run.now)
    store = Store(Totals("aot_eager", "cpu"), (), None, 0, None, schedule.elapsed)
    asked = Settings(("aot_eager",), "cpu", programs=programs, seconds=seconds)
    campaign, store.suspects[0] = Campaign(asked, store, schedule, ()), run.waiting
    seat = campaign.seat(tasks.Test())
    while schedule.until_cut_off() > 0 and (task := campaign.next_task(seat, False)):
        work, took = (tasks.SHRINKING, shrink_seconds) if task is SUSPECT else (task.source, 1)
        campaign.spent[work], run.now = campaign.spent.get(work, 0) + took, run.now + took
        if task is not SUSPECT:
            run.programs += 1
            run.waiting += [SUSPECT] * (run.programs % programs_per_failure == 0)
        run.most_waiting = max(run.most_waiting, len(run.waiting))
    return run


@settings(max_examples=15)
@given(st.integers(60, 900), st.integers(1, 200), st.integers(1, 20))
def test_no_failure_is_left_waiting_while_half_the_time_will_do(seconds, spare, shrink_seconds):
    programs_per_failure = shrink_seconds + spare
    assert not simulated(seconds, programs_per_failure, shrink_seconds).waiting


def test_programs_keep_their_share_while_the_rest_can_be_cleared():
    assert simulated(300, programs_per_failure=14, shrink_seconds=5).programs >= 0.74 * 300


def test_a_run_without_a_time_limit_never_puts_shrinking_off():
    assert simulated(None, 1, shrink_seconds=20, programs=30).most_waiting == 1


@given(st.floats(1, 10**5), st.integers(1, 4), st.floats(0, 100))
def test_every_backend_is_cut_off_with_time_left_to_report(seconds, backends, start_up):
    total, cut_offs = seconds * backends, []
    for position in range(backends):
        schedule = Schedule(seconds, position, backends, 0, lambda: start_up)
        schedule.start()
        assert schedule.seconds_left() <= min(seconds, schedule.until_cut_off())
        cut_offs.append(start_up + schedule.until_cut_off())
    assert cut_offs == sorted(cut_offs)
    assert total < cut_offs[-1] <= total + max(0.1 * total, 30) - 7


def test_a_hang_that_is_cut_off_is_saved_and_named_and_no_pass(campaign, monkeypatch, tmp_path):
    monkeypatch.setattr(budget, "_LEAST_SLACK", 4)
    monkeypatch.setattr(budget, "STALL_SECONDS", 1)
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
