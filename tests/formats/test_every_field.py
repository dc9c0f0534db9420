"""Each field that format 2 and the history add, in stored files. Never edit those to pass."""

import dataclasses
import json
import shutil
from pathlib import Path

from fusecheck import assert_matches_eager, load_case, save_case
from fusecheck.fuzz.corpus import Corpus
from fusecheck.ir import codec
from fusecheck.ir.finding import Totals
from fusecheck.report.folder import read_run
from fusecheck.store.history import History
from fusecheck.triage.known import load_known

STORED = Path(__file__).parent / "2/every-field"


def left_at_default(record):
    """The fields that the stored file does not set, or that reading it lost."""
    fields = dataclasses.fields(record)
    return [field.name for field in fields if getattr(record, field.name) == field.default]


def test_a_run_opens_whole(holds):
    summary, (record,) = read_run(STORED / "run")
    stored = json.loads((STORED / "run/summary.json").read_text())
    assert holds({"format": 2, **codec.encode(summary)}, stored)
    assert (record.finding,) == summary.findings
    assert record.artifacts == {"kernel.cu": "// The kernel.\n"}
    assert left_at_default(record.finding.blame) == ["change"]
    assert left_at_default(summary.unfinished[0]) == []


def test_known_issues_open_whole():
    first, form = load_known(STORED / "known-issues.toml")
    assert first.entry.signature.id == "value-7835afbf40"
    for entry in (first.entry, form.entry):
        assert (entry.since, entry.cause_key, entry.covers) == (
            ("0.7",),
            "cause-f563fcd3fb",
            ("cause-77af778b51",),
        )
    assert left_at_default(form.entry) == ["device", "also"]
    assert [node.op for node in form.case.program.nodes] == ["pad"]


def test_a_generic_node_opens_whole_and_runs(tmp_path):
    case = load_case(STORED / "generic.json")
    save_case(case, tmp_path / "case.json")
    stored = json.loads((STORED / "generic.json").read_text())
    assert json.loads((tmp_path / "case.json").read_text()) == stored | {"format": 3}
    assert {"picked", "indices"} <= {key for node in case.program.nodes for key in node.keywords}
    assert_matches_eager(case, backend=lambda function: function)


def test_a_history_opens_whole(tmp_path):
    shutil.copytree(STORED / "history", tmp_path / "history")
    history = History(tmp_path / "history", Totals("inductor", "cpu"), "2026-12-04T02:00:00")
    corpus = Corpus(history.database, history.lane, history.stamp, 1)
    corpus.schedule({})
    (identity,), (backlog,), (saved,) = history.last_tried, history.backlog(), corpus.next_batch()
    defect = history.past(identity)
    assert left_at_default(defect) == ["tries"]
    assert left_at_default(backlog.evidence) == ["on_baseline", "weighed", "tries"]
    assert history.last_tried == {defect.signature.id: defect.fixed.time}
    assert backlog.case == saved.case
    assert saved.evidence == defect.fixed.as_evidence
    assert "op:pad" in corpus.holders
    assert [night.programs for night in history.earlier_nights] == [10]
