"""A night is green only on evidence. Each test is one kind of night."""

import contextlib
import sqlite3

import pytest

from fusecheck.fuzz import sources
from fusecheck.store import evidence
from fusecheck.triage import compare, pipeline

GREEN, RED, INCONCLUSIVE = 0, 1, 2
WRONG, DECLINED, FLAKY = "neg_is_one_off", "neg_is_declined", "neg_is_wrong_in_some_compiles"


@pytest.fixture
def night(campaign, build, drawing):
    """A night with these faults. Its programs negate a vector, or with `others` also flip one."""

    def run(*faults, others=0, programs=2, **more):
        bodies = [f"return -x, y + {n}" for n in range(programs)]
        bodies += [f"return x.flip(0), y + {n}" for n in range(others)]
        drawing(*bodies)
        build(*faults)
        asked = {"fail_on": "regression", "ops": ["neg,flip"], **more}
        budget = None if "seconds" in more else len(bodies)
        status, summary, _ = campaign("builds:Compiler", budget, **asked)
        return status, " ".join((summary.verdict.headline, *summary.verdict.doubts))

    return run


@pytest.mark.parametrize(
    ("tonight", "before", "status", "said"),
    [
        ("", "", GREEN, "the baseline is this very build (5 programs checked, 0 of 0 failures"),
        (WRONG, WRONG, GREEN, "1 old defect seen for the first time (5 programs checked, 3 of 3"),
        (FLAKY, FLAKY, GREEN, "No regressions"),
        (DECLINED, DECLINED, GREEN, "(3 programs checked, 2 not judged"),
        (DECLINED, "", RED, "1 regression since 0.0"),
        (WRONG, DECLINED, RED, "1 regression"),
        ("neg_gives_zeros", "neg_is_sloppy", RED, "1 regression"),
        ("neg_exhausts_memory", "", RED, "1 regression"),
        ("declines", "", RED, "1 regression"),
    ],
)
def test_beside_a_baseline(night, baseline_with, tonight, before, status, said):
    outcome, text = night(tonight, others=3, baseline=baseline_with(before))
    assert (outcome, said in text) == (status, True), text


def test_an_intermittent_failure_is_a_regression(night, baseline_with):
    status, text = night(
        "neg_is_wrong_in_every_other_compile", programs=1, baseline=baseline_with(), shrink=False
    )
    assert (status, "1 regression" in text) == (RED, True), text


def test_failures_too_rare_to_tell_alone_are_weighed_together(night, baseline_with, monkeypatch):
    monkeypatch.setattr(compare, "_MOST_ROUNDS", 4)
    status, text = night(WRONG, programs=4, baseline=baseline_with(), shrink=False)
    assert (status, "1 regression" in text) == (RED, True)
    assert night(WRONG, programs=1, baseline=baseline_with(), shrink=False)[0] == INCONCLUSIVE


def test_a_baseline_that_dies_makes_no_defect_old(night, baseline_with, monkeypatch):
    def examine(triage, *arguments, usual=pipeline.Triage.examine):
        triage.builds.baseline.restart()
        triage.builds.baseline.build._address += "-gone"
        return usual(triage, *arguments)

    monkeypatch.setattr(pipeline.Triage, "examine", examine)
    status, text = night(WRONG, baseline=baseline_with())
    assert (status, "During the run, the baseline" in text) == (INCONCLUSIVE, True), text
    assert "old defect" not in text


def test_a_baseline_that_hangs_gives_no_answer(night, baseline_with):
    more = {"baseline": baseline_with("neg_hangs"), "timeout": 1, "shrink": False}
    status, text = night(WRONG, programs=1, **more)
    assert (status, "gave no answer for 1 of 1 failure" in text) == (INCONCLUSIVE, True), text


def test_a_far_slower_build_is_no_pass(night, baseline_with, monkeypatch):
    monkeypatch.setattr(evidence, "_TELLING_SECONDS", 1)
    assert night(programs=1, history="history")[0] == GREEN
    for before in ({"baseline": baseline_with()}, {"history": "history"}):
        status, text = night("takes_its_time", programs=1, **before)
        assert (status, "times as long as" in text) == (INCONCLUSIVE, True), text


def test_seeds_that_all_fail_are_no_pass(campaign, drawing, monkeypatch):
    drawing("return x + y")
    monkeypatch.setattr("fusecheck.fuzz.campaign._BARREN_SEEDS", 2)
    # It runs in a child, and gives None.
    monkeypatch.setattr(sources, "seed_case", print)
    status, summary, _ = campaign("aot_eager", 5, slow=True)
    assert (status, "seeds gave a program" in summary.problems[0]) == (INCONCLUSIVE, True)


def test_a_generator_that_dries_up_is_no_pass(campaign, case_of, monkeypatch):
    case = case_of("return -x", x="torch.ones(2)")
    monkeypatch.setattr(sources, "examples", lambda *_: [case])
    status, summary, _ = campaign("correct:identity", 64)
    assert (status, "nothing new after 1 program" in summary.problems[0]) == (INCONCLUSIVE, True)


def stored(query):
    with contextlib.closing(sqlite3.connect("history/history.sqlite")) as sql, sql:
        return sql.execute(query).fetchall()


@pytest.mark.parametrize("fault", [DECLINED, "neg_exhausts_memory"])
def test_nothing_leaves_the_history_because_it_stopped_passing(night, fault):
    assert night(history="history")[0] == GREEN
    corpus = stored("SELECT id FROM corpus")
    status, text = night(fault, programs=0, others=1, history="history")
    assert (status, "saved case" in text) == (RED, True), text
    assert set(corpus) <= set(stored("SELECT id FROM corpus"))
    assert night(history="history")[0] == GREEN


@pytest.fixture
def regressed(night):
    """Nights on a history with an open regression, whose own programs do not meet it."""
    assert (night(history="history")[0], night(WRONG, history="history")[0]) == (GREEN, RED)
    return lambda *faults, **more: night(*faults, programs=0, others=1, history="history", **more)


def test_only_a_pass_closes_a_regression(regressed, baseline_with):
    assert [regressed(fault)[0] for fault in (DECLINED, WRONG)] == [RED, RED]
    status, text = regressed(WRONG, baseline=baseline_with(WRONG))
    assert (status, "1 of them failing on the baseline too" in text) == (RED, True), text
    assert regressed()[0] == GREEN


def test_another_processor_neither_hides_nor_closes_a_regression(regressed, monkeypatch):
    monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: "another")
    status, text = regressed()
    assert (status, "Run it there, or accept it" in text) == (INCONCLUSIVE, True), text
    assert regressed(WRONG)[0] == RED


def test_a_damaged_history_is_an_error(regressed, cli, tmp_path):
    whole = (file := tmp_path / "history/history.sqlite").read_bytes()
    damages = [f"{table} SET record = '{{'" for table in ("defects", "corpus", "nights")]
    damages += [f"{table} SET packed = x'00'" for table in ("defects", "corpus")]
    for damage in (*damages, "defects SET record = NULL", ""):
        file.write_bytes(whole if damage else b"")
        if damage:
            stored(f"UPDATE {damage}")
        status, output = cli(
            "run", "--backend=builds:Compiler", "--programs=1", "--history=history"
        )
        assert (status, "is broken" in output, "Traceback" in output) == (2, True, False), damage
