"""Nights that know only what earlier ones left in the history."""

import os

import pytest

from fusecheck.backends import driver_named
from fusecheck.ir.finding import Blame
from fusecheck.triage import conclude, pipeline

BACKEND = "builds:Compiler"
PAD, CAT = "pad_ignores_its_value", "cat_reverses_its_parts"
BODIES = {
    "pad": "return torch.nn.functional.pad(x, (1, 1), value=3)",
    "cat": "return torch.cat([x, y])",
    "neg": "return -x",
}


@pytest.fixture
def night(campaign, drawing, tmp_path):
    known = tmp_path / "known-issues.toml"
    known.write_text("format = 1\n")

    def run(*ops):
        drawing(*(BODIES[op] for op in ops or ["pad"]))
        return campaign(BACKEND, len(ops) or 2, known, history="history", fail_on="regression")

    return run


def cut_off(*_):
    """Ends the worker, as the run's time limit would."""
    os._exit(0)


def changes(summary):
    return [(finding.ops, finding.status, finding.change) for finding in summary.findings]


def test_seen_accepted_fixed_and_back_again(night, cli, build):
    build(PAD)
    status, summary, out = night()
    assert (status, changes(summary)) == (2, [(("pad",), "new", "unknown")])
    assert cli("accept", out)[0] == 0
    status, second, _ = night()
    assert (status, changes(second)) == (0, [(("pad",), "known", "old")])
    assert second.findings[0].first_seen[:19] == summary.started[:19]
    build()
    status, summary, _ = night()
    assert (status, summary.findings, len(summary.fixed)) == (0, (), 1)
    build(PAD)
    status, summary, out = night()
    assert (status, changes(summary)) == (1, [(("pad",), "known", "regression")])
    assert summary.findings[0].since[0].startswith("0.0 in the run of ")
    figures = [(each.regressions, each.open, each.fixed) for each in summary.lanes[0].nights]
    assert figures == [(0, 1, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0)]
    assert "4 nights" in (out / "index.html").read_text()

    # It stays red, also on a night whose programs do not meet it, until it is accepted anew.
    status, summary, out = night("neg")
    assert (status, changes(summary)) == (1, [(("pad",), "known", "regression")])
    assert "added to" in cli("accept", out)[1]
    assert night()[0] == 0
    build()
    assert night()[0] == 0
    build(PAD)
    assert night("neg")[0] == 1


def test_a_case_that_passed_before_is_a_regression_until_it_is_fixed(night, build):
    build()
    assert night("cat", "neg")[0] == 0
    build(CAT)
    status, summary, _ = night("neg")
    assert (status, changes(summary)) == (1, [(("cat",), "new", "regression")])
    assert (summary.lanes[0].programs, summary.lanes[0].replayed > 0) == (1, True)
    assert night("neg")[0] == 1
    build()
    status, summary, _ = night("neg")
    assert (status, [issue.listed for issue in summary.fixed]) == (0, [False])
    assert night("neg")[1].fixed == ()


def test_a_shrink_that_was_cut_off_is_done_the_next_night(night, build, monkeypatch):
    build(PAD)
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "minimised", cut_off)
        assert [finding.shrunk for finding in night()[1].findings] == [False]
    summary = night("neg")[1]
    assert (changes(summary), summary.findings[0].shrunk) == ([(("pad",), "new", "unknown")], True)
    assert night("neg")[1].findings == ()


def test_a_regression_that_there_was_no_time_for_is_no_pass(night, build, monkeypatch):
    build()
    night("cat")
    build(CAT)
    assert night("neg")[0] == 1
    monkeypatch.setattr("fusecheck.store.issues.Issues.next_untried", lambda *_, **__: None)
    monkeypatch.setattr("fusecheck.fuzz.corpus.Corpus.next_due", "")
    status, summary, _ = night("neg")
    assert (status, "whether this regression is fixed" in summary.problems[0]) == (2, True)


def test_blame_that_was_cut_off_is_done_the_next_night(night, build, monkeypatch):
    driver = driver_named(BACKEND)
    build(PAD)
    with monkeypatch.context() as patch:
        patch.setattr(conclude, "blamed", cut_off)
        (finding,) = night()[1].findings
    assert (finding.shrunk, finding.blame, "cause" in finding.notes[-1]) == (True, None, True)
    monkeypatch.setattr(driver, "blame", lambda _: (Blame("middle"), "In the middle."))
    (finding,) = night("neg")[1].findings
    assert (finding.blame.stage, finding.notes) == ("middle", ())
    assert night("neg")[1].findings == ()
