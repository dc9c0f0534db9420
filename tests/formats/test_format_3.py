"""What format 3 means. Never edit the folder 3 to make a test pass."""

import json
import shutil
from pathlib import Path

import pytest

from fusecheck import load_case, save_case
from fusecheck.backends import driver_for
from fusecheck.execution.judge import judge
from fusecheck.fuzz.corpus import Corpus
from fusecheck.ir import codec
from fusecheck.ir.case import Source
from fusecheck.ir.finding import Place, Totals
from fusecheck.ops import OPS
from fusecheck.report.folder import read_run
from fusecheck.store.history import History

STORED = Path(__file__).parent / "3"
TOY = """\
def compile(function):
    return lambda *inputs: tuple(x + 1 if x.ndim > 1 else x for x in function(*inputs))
"""


@pytest.mark.parametrize("path", sorted(STORED.glob("cases/*.json")), ids=lambda path: path.stem)
def test_a_case_opens_whole_and_runs(path, holds, tmp_path):
    save_case(case := load_case(path), tmp_path / "case.json")
    saved, stored = (json.loads(each.read_text()) for each in (tmp_path / "case.json", path))
    assert holds(saved | {"format": 3}, stored)
    driver = driver_for(lambda function: function)
    driver.random_settings = {}
    assert judge(case, driver, "cpu").status == "passed"


def test_ops_keep_their_operands():
    now = {
        " ".join([name, "any" if op.arity is None else str(op.arity), *sorted(op.attributes)])
        for name, op in OPS.items()
    }
    assert set((STORED / "ops.txt").read_text().splitlines()) <= now


@pytest.mark.parametrize("name", ["run", "check", "kernel"])
def test_a_run_opens_whole(name, holds):
    summary, (record,) = read_run(STORED / name)
    stored = json.loads((STORED / name / "summary.json").read_text())
    assert holds({"format": 3, **codec.encode(summary)}, stored)
    assert (record.finding,) == summary.findings


def test_a_finding_keeps_its_hunk_and_its_sources():
    (change,), (check,) = (read_run(STORED / name)[0].findings for name in ("run", "check"))
    assert change.blame.change == Place("toy.py", 3)
    assert check.sources == (Source("model.py", 3),)


def test_a_history_opens_whole(tmp_path):
    shutil.copytree(STORED / "history", tmp_path / "history")
    totals = Totals("toy:compile", "cpu", environment={"cpu": "x86_64 AVX512"})
    history = History(tmp_path / "history", totals, "2027-01-01T02:00:00")
    corpus = Corpus(history.database, history.lane, history.stamp, 1)
    assert len(corpus.entries) == 2
    assert all(corpus.case(key) and entry.passed for key, entry in corpus.entries.items())
    (recalled,) = history.recalled()
    assert (recalled.defect.since[0], recalled.case.program.nodes[0].op) == ("main", "neg")
    assert [night.signal for night in history.earlier_nights] == [14, 0]


def test_an_accepted_issue_matches_its_own_defect(campaign, case_of, corpus_of, tmp_path):
    (tmp_path / "toy.py").write_text(TOY)
    corpus = corpus_of(case_of("return x.abs()", x="torch.ones(2, 3)"))
    options = {"corpus": corpus, "ops": ["neg"], "dtypes": ["float32"], "layouts": ["contiguous"]}
    status, summary, _ = campaign("toy:compile", 1, STORED / "known-issues.toml", **options)
    assert (status, [finding.id for finding in summary.findings]) == (0, ["value-c6e0cd70f7"])
