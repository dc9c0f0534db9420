import multiprocessing
import os
import signal
import sqlite3
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusecheck import UsageError, load_case
from fusecheck.campaign.standing_issues import StandingIssues
from fusecheck.history import saved_cases
from fusecheck.history.lane_history import LaneHistory
from fusecheck.history.records import Defect, Stamp
from fusecheck.ir.finding import Totals
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Evidence
from fusecheck.triage.known import Entry, KnownIssue

LANE = Totals("a:b", "cpu", build="1.0")
CASE = load_case(Path(__file__).parents[1] / "regressions/lone-copy/case.json")


def defect(name):
    return Defect(Signature("a:b", "error", name), name)


def note_seen(history, name):
    history.defects.note(defect(name), lambda old: old.seen(history.stamp, ()), CASE)


def titles(folder):
    return {each.title for each in LaneHistory(folder, LANE, "9").defects.recalled}


def test_two_runs_that_share_a_history_lose_nothing(tmp_path):
    early, late = (LaneHistory(tmp_path, LANE, time) for time in "12")
    for history, own in ((late, "late"), (early, "early")):
        note_seen(history, own)
        note_seen(history, "both")
        history.cases.postpone(CASE, Evidence())
        nights = history.save(1, 0)
    assert (titles(tmp_path), [night.started for night in nights]) == (
        {"early", "late", "both"},
        ["1", "2"],
    )
    again = LaneHistory(tmp_path, LANE, "3")
    both = again.defects.past(defect("both").signature.id)
    assert (both.first_seen.time, both.last_seen.time) == ("1", "2")
    assert [saved.case for saved in iter(again.cases.next, None)] == [CASE, CASE]


def write_for_ever(folder, name, saved):
    history = LaneHistory(folder, LANE, name)
    for number in range(10**6):
        note_seen(history, f"{name}{number}a")
        note_seen(history, f"{name}{number}b")
        history.save(number, 0)
        saved.value = number


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_kill_at_any_moment_keeps_each_save_whole(tmp_path):
    context = multiprocessing.get_context("fork")
    for name in "xyz":
        saved = context.RawValue("i", -1)
        process = context.Process(target=write_for_ever, args=(tmp_path, name, saved))
        process.start()
        while saved.value < 3 and process.is_alive():
            pass
        os.kill(process.pid, signal.SIGKILL)
        process.join()
        found = titles(tmp_path)
        assert f"{name}{saved.value}b" in found
        assert all(f"{title[:-1]}{half}" in found for title in found for half in "ab")


@given(st.lists(st.booleans(), min_size=1))
def test_a_defect_keeps_its_first_sighting_and_its_latest_fix(fails):
    known, stamps = defect("d"), [Stamp(f"{i:04}", "") for i in range(len(fails))]
    for stamp, failed in zip(stamps, fails, strict=True):
        known = known.seen(stamp, ()) if failed else known.passed(stamp)
    seen = [stamp for stamp, failed in zip(stamps, fails, strict=True) if failed]
    fixes = [s for i, s in enumerate(stamps) if not fails[i] and (i == 0 or fails[i - 1])]
    assert (known.first_seen, known.last_seen) == ((seen[0], seen[-1]) if seen else (None, None))
    assert (known.fixed, known.passing is None) == (max(fixes, default=None), fails[-1])


def test_the_backlog_is_bounded_and_keeps_regressions_longest(tmp_path, monkeypatch):
    monkeypatch.setattr(saved_cases, "MAX_BACKLOG", 2)
    for time in "1234":
        history = LaneHistory(tmp_path, LANE, time)
        history.cases.postpone(CASE, Evidence("regression", ("0",)) if time == "1" else Evidence())
        history.save(0, 0)
    left = iter(LaneHistory(tmp_path, LANE, "5").cases.next, None)
    assert [saved.key[-1] for saved in left] == ["1", "4"]


def test_other_hardware_has_a_history_of_its_own(tmp_path):
    history = LaneHistory(tmp_path, Totals("a:b", "cpu", environment={"cpu": "other"}), "1")
    note_seen(history, "elsewhere")
    history.save(0, 0)
    assert titles(tmp_path) == set()


def test_known_issues_take_turns(tmp_path):
    issues = [KnownIssue(Entry(name, "a:b", "error", name), CASE) for name in "abcdef"]
    tried = []
    for time in "123":
        history = LaneHistory(tmp_path, LANE, time)
        standing = StandingIssues(issues, history.defects, seed=0)
        for _ in range(2):
            tried.append(standing.next_untried(urgent=False))
            history.defects.note_trial(tried[-1].id, time)
        history.save(0, 0)
    assert sorted(signature.error for signature in tried) == list("abcdef")


def test_a_history_that_cannot_be_used_is_named_and_left_alone(tmp_path):
    LaneHistory(tmp_path, LANE, "1")
    file = tmp_path / "history.sqlite"
    with sqlite3.connect(file) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(UsageError, match="Upgrade fusecheck"):
        LaneHistory(tmp_path, LANE, "2")
    file.write_text("not a database " * 100)
    with pytest.raises(UsageError, match="is broken"):
        LaneHistory(tmp_path, LANE, "2")
    assert file.read_text().startswith("not a database")
    with pytest.raises(UsageError, match="is a file"):
        LaneHistory(file, LANE, "2")
