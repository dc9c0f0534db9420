"""What format 2 means. Never edit the folder 2 to make a test pass."""

import json
import shutil
from pathlib import Path

import pytest

from fusecheck import UsageError, assert_matches_eager, case_source, load_case, save_case
from fusecheck.ops import OPS
from fusecheck.ops.migrations import RENAMED_OPS
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.report.folder import read_run
from fusecheck.triage.features import listed_feature
from fusecheck.triage.known import load_known

STORED = Path(__file__).parent / "2/case.json"


def saved_again(path, folder):
    """The file's text once it is read and written, under its old format's number."""
    save_case(load_case(path), folder / "case.json")
    return (folder / "case.json").read_text().replace('"format": 3', '"format": 2', 1)


def test_a_case_opens_whole_and_runs(tmp_path):
    case = load_case(STORED)
    assert saved_again(STORED, tmp_path) == STORED.read_text()
    assert case_source(case).splitlines()[1:] == [
        "    t0 = torch.nn.functional.layer_norm(x0, x0.shape[1:], eps=1e-05)",
        "    t1, t2 = torch.var_mean(t0, (0,), correction=1, keepdim=True)",
        "    x0.add_(t2)",
        "    return (t1,)",
    ]
    assert_matches_eager(case, backend=lambda function: function)


def test_a_training_step_opens_whole_and_runs(tmp_path):
    stored = STORED.with_name("training.json")
    case = load_case(stored)
    renamed = stored.read_text().replace("aten.batch_norm_training", "batch_norm_training")
    assert json.loads(saved_again(stored, tmp_path)) == json.loads(renamed)
    assert (case.program.has_gradients, case.options.autocast) == (True, True)
    assert [node.written for node in case.program.nodes] == [(), ("x2", "x3"), ()]
    assert_matches_eager(case, backend=lambda function: function)


def test_ops_keep_their_operands():
    now = {
        " ".join([name, "any" if op.arity is None else str(op.arity), *sorted(op.attributes)])
        for name, op in OPS.items()
    }
    lines = (line.partition(" ") for line in STORED.with_name("ops.txt").read_text().splitlines())
    assert {f"{RENAMED_OPS.get(name, name)} {rest}" for name, _, rest in lines} <= now


@pytest.mark.parametrize("old", RENAMED_OPS)
def test_a_renamed_op_is_still_found_by_its_old_name(old):
    new = RENAMED_OPS[old]
    assert Vocabulary().restricted([old]).ops == {new}
    assert listed_feature(f"op:{old}") == listed_feature(f"op:{new}") != f"op:{old}"


def test_a_users_op_is_not_taken_for_ours_that_now_has_its_name(tmp_path):
    (tmp_path / "case.json").write_text(STORED.read_text().replace("aten.layer_norm", "sorted"))
    with pytest.raises(UsageError, match=r"'user\.sorted'.*pass --import"):
        load_case(tmp_path / "case.json")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["t1", "t2"]', '["t1"]', "needs 2 result name"),
        ('["t1", "t2"]', '["t1", "t1"]', "cannot name a value"),
        ("1e-05", '"exit()"', "eps of aten.layer_norm must be a number"),
        ("1e-05", '{"float": "nan"}', "eps of aten.layer_norm must be a number"),
        ('"written_operand": 0', '"written_operand": 1', "add_ has written_operand 0"),
        ('"aten.layer_norm"', '"layer_norm"', "pass --import"),
    ],
)
def test_bad_nodes_get_one_clear_message(tmp_path, old, new, message):
    assert old in STORED.read_text()
    (tmp_path / "case.json").write_text(STORED.read_text().replace(old, new, 1))
    with pytest.raises(UsageError, match=message):
        load_case(tmp_path / "case.json")


def test_a_run_opens_whole(cli, tmp_path):
    assert cli("report", STORED.parent / "run", "--out", "again")[0] == 1
    stored, again = (read_run(run)[0] for run in (STORED.parent / "run", tmp_path / "again"))
    assert (again.lanes, again.findings) == (stored.lanes, stored.findings)
    assert [finding.change for finding in stored.findings] == ["regression"]
    assert [night.regressions for night in stored.lanes[0].nights] == [0, 1]


def test_a_history_keeps_its_regression_red_until_the_stored_entry_accepts_it(
    campaign, build, tmp_path, monkeypatch
):
    # A history keeps each kind of CPU apart.
    monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: "AVX2")
    shutil.copytree(STORED.parent / "history", tmp_path / "history")
    known = STORED.parent / "known-issues.toml"
    assert [issue.entry.signature.id for issue in load_known(known)] == ["value-9c46753e96"]
    build("pad_ignores_its_value")
    options = {"history": "history", "fail_on": "regression", "ops": ["neg"]}
    assert [campaign("builds:Compiler", 1, file, **options)[0] for file in ("none", known)] == [
        1,
        0,
    ]
