import multiprocessing
import os
import signal
import sqlite3
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusecheck import UsageError, load_case
from fusecheck.ir.finding import Night, Totals
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Evidence
from fusecheck.store.defects import Defect, Stamp
from fusecheck.store.history import History
from fusecheck.store.issues import Issue, Issues

TARGET = Totals("a:b", "cpu", build="1.0")
CASE = load_case(Path(__file__).parents[1] / "regressions/lone-copy/case.json")


def defect(name):
    return Defect(Signature("a:b", "error", name), name)


def note_seen(history, name, since=()):
    history.note(defect(name), lambda old: old.seen(history.stamp, since), CASE)


def titles(folder):
    return {each.defect.title for each in History(folder, TARGET, "9").recalled()}


def test_two_runs_that_share_a_history_lose_nothing(tmp_path):
    early, late = (History(tmp_path, TARGET, time) for time in "12")
    for history, own in ((late, "late"), (early, "early")):
        note_seen(history, own)
        note_seen(history, "both")
        history.postpone(CASE, Evidence())
        nights = history.save_night(Night(history.stamp.time, "1.0", 1, 0, 0, 0))
    assert titles(tmp_path) == {"early", "late", "both"}
    assert [night.started for night in nights] == ["1", "2"]
    again = History(tmp_path, TARGET, "3")
    both = again.past(defect("both").signature.id)
    assert (both.first_seen.time, both.last_seen.time) == ("1", "2")
    assert [saved.case for saved in again.backlog()] == [CASE, CASE]


def write_for_ever(folder, name, saved):
    history = History(folder, TARGET, name)
    for number in range(10**6):
        note_seen(history, f"{name}{number}")
        saved.value = number


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_kill_at_any_moment_loses_nothing_that_was_noted(tmp_path):
    context = multiprocessing.get_context("fork")
    for name in "xyz":
        saved = context.RawValue("i", -1)
        process = context.Process(target=write_for_ever, args=(tmp_path, name, saved))
        process.start()
        while saved.value < 3 and process.is_alive():
            pass
        os.kill(process.pid, signal.SIGKILL)
        process.join()
        assert titles(tmp_path) >= {f"{name}{number}" for number in range(max(saved.value, 3) + 1)}


@given(st.lists(st.booleans(), min_size=1))
def test_a_defect_keeps_its_first_sighting_and_its_latest_fix(fails):
    known, stamps = defect("d"), [Stamp(f"{i:04}", "") for i in range(len(fails))]
    for stamp, failed in zip(stamps, fails, strict=True):
        known = known.seen(stamp, ()) if failed else known.passed(stamp)
    seen = [stamp for stamp, failed in zip(stamps, fails, strict=True) if failed]
    fixes = [s for i, s in enumerate(stamps) if not fails[i] and (i == 0 or fails[i - 1])]
    assert (known.first_seen, known.last_seen) == ((seen[0], seen[-1]) if seen else (None, None))
    assert (known.fixed, known.passing is None) == (max(fixes, default=None), fails[-1])


def test_the_backlog_is_bounded_and_keeps_every_regression(tmp_path, monkeypatch):
    monkeypatch.setattr("fusecheck.store.history.MAX_BACKLOG", 1)
    keys = []
    for time in "1234":
        evidence = Evidence("regression", ("0",)) if time in "12" else Evidence()
        keys.append(History(tmp_path, TARGET, time).postpone(CASE, evidence))
    left = History(tmp_path, TARGET, "5").backlog()
    assert [keys.index(saved.key) for saved in left] == [1, 0, 3]


def test_other_hardware_shares_only_its_regressions(tmp_path):
    history = History(tmp_path, Totals("a:b", "cpu", environment={"cpu": "other"}), "1")
    note_seen(history, "old")
    note_seen(history, "regression", since=("0.9",))
    assert titles(tmp_path) == {"regression"}


def test_known_issues_take_turns(tmp_path):
    listed = [Issue(name, defect(name).signature, name, CASE, listed=True) for name in "abcdef"]
    tried = []
    for time in "123":
        history = History(tmp_path, TARGET, time)
        issues = Issues(listed, (), history.last_tried, seed=0)
        for _ in range(2):
            tried.append(issues.next_untried(urgent=False))
            history.note_trial(tried[-1].signature.id)
    assert sorted(issue.title for issue in tried) == list("abcdef")


def test_a_history_that_cannot_be_used_is_named_and_left_alone(tmp_path):
    History(tmp_path, TARGET, "1")
    file = tmp_path / "history.sqlite"
    with sqlite3.connect(file) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(UsageError, match="Upgrade fusecheck"):
        History(tmp_path, TARGET, "2")
    file.write_text("not a database " * 100)
    with pytest.raises(UsageError, match="is broken"):
        History(tmp_path, TARGET, "2")
    assert file.read_text().startswith("not a database")
    with pytest.raises(UsageError, match="is a file"):
        History(file, TARGET, "2")
