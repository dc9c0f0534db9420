"""What format 1 means. Users keep such files, so never edit the folder 1 to make a test pass.

A new field needs a new FORMAT, with a folder of its own beside this one.
"""

import dataclasses
import hashlib
import json
import typing
from pathlib import Path

import pytest
import torch

from fusecheck import assert_matches_eager, case_inputs, load_case, save_case
from fusecheck.backends.messages import normalised
from fusecheck.backends.nvfuser.errors import nvfuser_error_identity
from fusecheck.ir.finding import Summary
from fusecheck.ops import OPS
from fusecheck.report import folder
from fusecheck.triage import accepting, known
from fusecheck.triage.features import needed_features

STORED = Path(__file__).parent / "1"
IDS = ["error-16825f6bae", "value-19a66607c3"]
FIELDS = {
    "Summary": "seed lanes findings fixed complete slow started merged_seeds commands problems",
    "Totals": "backend device programs calls unsupported failed invalid out_of_memory faults "
    "float_elements decided_elements repeats repeat_compiles seconds first_result_seconds "
    "environment coverage",
    "FixedIssue": "id backend title upstream",
    "Finding": "id backend kind status hits ops path title device signature failure confirmed "
    "repro_fails shrunk shrink_compiles as_written location notes upstream environment "
    "first_program first_seconds timeout",
    "Signature": "backend kind error features",
    "Failure": "kind message call error value output storage shape wrong pattern elements "
    "positions tolerance race",
    "WrongElement": "index got expected low high",
    "Entry": "title backend kind error features case device hardware versions upstream note cause "
    "observed",
}


def records_in(hint):
    parts = typing.get_args(hint)
    if dataclasses.is_dataclass(hint):
        yield hint
        parts = [part for name, part in typing.get_type_hints(hint).items() if name != "history"]
    for part in parts:
        yield from records_in(part)


def documents(run):
    return {path.relative_to(run): json.loads(path.read_text()) for path in run.rglob("*.json")}


def holds(new, old):
    """Whether `new` has all that `old` has, apart from the format's number."""
    if isinstance(old, dict):
        return all(holds(new[key], item) for key, item in old.items() if key != "format")
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_the_fields_of_format_1_stay_and_later_ones_are_optional():
    records = {each.__name__: each for each in records_in(Summary | known.Entry)}
    for name, text in FIELDS.items():
        fields, released = dataclasses.fields(records[name]), text.split()
        assert [field.name for field in fields[: len(released)]] == released
        for later in fields[len(released) :]:
            assert {later.default, later.default_factory} != {dataclasses.MISSING}


def test_ops_keep_their_operands():
    now = {
        " ".join([name, "any" if op.arity is None else str(op.arity), *sorted(op.attributes)])
        for name, op in OPS.items()
    }
    assert set((STORED / "ops.txt").read_text().splitlines()) <= now


def test_a_case_opens_whole_and_runs(tmp_path):
    case, stored = load_case(STORED / "case.json"), documents(STORED)[Path("case.json")]
    save_case(case, tmp_path / "case.json")
    saved = documents(tmp_path)[Path("case.json")]
    for new, old in zip([saved, *saved["history"]], [stored, *stored["history"]], strict=True):
        for node, was in zip(new["program"]["nodes"], old["program"]["nodes"], strict=True):
            name = was.pop("name")
            assert (node["results"], node["written_operand"]) == (
                ([name], None) if name else ([], 0)
            )
        first = ["ordinary-stride-0"] * old["options"].pop("stride_zero_as_ordinary_axis")
        assert new["options"]["switches"] == first + old["options"].pop("enable")
    assert (saved["format"], holds(saved, stored)) == (3, True)
    assert_matches_eager(case, backend=lambda function: function)


def test_recipes_give_the_same_inputs():
    inputs = [
        [
            (str(x.dtype), x.stride(), x.storage_offset(), x.tolist()) if torch.is_tensor(x) else x
            for x in arguments
        ]
        for arguments in case_inputs(load_case(STORED / "case.json"))
    ]
    assert hashlib.sha256(repr(inputs).encode()).hexdigest()[:16] == "6f7e88fb3e901a0f"


def test_a_run_opens_whole_and_makes_a_report(cli, tmp_path):
    assert cli("report", STORED / "run", "--out", "again")[0] == 1
    stored = documents(STORED / "run")
    for path in [path for path in stored if path.name == "case.json"]:
        assert load_case(tmp_path / "again" / path) == load_case(STORED / "run" / path)
        del stored[path]
    assert holds(documents(tmp_path / "again"), stored)
    page = (tmp_path / "again/index.html").read_text()
    assert all(identity in page for identity in IDS)
    assert [record.finding.signature.id for record in folder.read_run(STORED / "run")[1]] == IDS


def test_known_issues_open_whole(tmp_path):
    issues = known.load_known(STORED / "known-issues.toml")
    assert [issue.entry.signature.id for issue in issues] == IDS
    for issue in issues:
        accepting.append_entry(tmp_path / "again.toml", issue.entry, issue.case)
    assert known.load_known(tmp_path / "again.toml") == issues


def test_features_keep_their_names():
    features = needed_features(load_case(STORED / "case.json"), interchangeable=[1])
    assert sorted(features) == [
        "any:pointwise",
        "any:write",
        "calls:history",
        "calls:several",
        "dtype:complex64",
        "dtype:float64",
        "dtype:half",
        "dtype:integer",
        "input:scalar",
        "input:shared-storage",
        "layout:0-dim",
        "layout:expanded",
        "layout:permuted",
        "op:add",
        "op:mul",
        "op:slice",
        "op:sum",
        "op:to",
        "option:id_model",
        "option:ordinary-stride-0",
        "option:symbolic-sizes",
        "option:threads",
        "output:input",
        "values:extreme",
        "written:gapped",
    ]


@pytest.mark.parametrize(
    ("message", "identity"),
    [
        ("expected size 3==4, stride -1.5e3 at 0x7f3a", "expected size N==N, stride N at N"),
        ("got [2, 3] and (4, 5) of  bfloat16", "got [N] and [N] of DTYPE"),
        ("cannot open /some/folder/file.so", "cannot open PATH"),
        ("x" * 200, "x" * 110),
    ],
)
def test_messages_keep_their_identity(message, identity):
    assert normalised(message) == identity


def test_nvfuser_errors_keep_their_identity():
    message = (
        'Error from segmentation group 2:  INTERNAL ASSERT FAILED at "/Fuser/csrc/ir/nodes.cpp":41'
        ", please report a bug with repro script to NVFuser at https://github.com/NVIDIA/Fuser/"
        "issues. Expected 2 axes in T3_g_float[iS4{8}]\n"
        "Exception raised from merge at /Fuser/csrc/ir/nodes.cpp:41 (most recent call first):"
    )
    assert nvfuser_error_identity(message)[0] == "ir/nodes.cpp merge: Expected N axes in"


def test_an_entry_for_a_file_as_written_still_matches_now_that_the_file_has_a_trace(cli, tmp_path):
    (tmp_path / "sinc.py").write_text(
        "import torch\ndef f(x):\n"
        "    return torch.nn.functional.pad(torch.sinc(x), (1,1), value=2.0)\n"
        "def make_inputs():\n    return (torch.randn(4),)\n"
    )
    backend = "planted:pad_ignores_its_value"
    (tmp_path / "known.toml").write_text(
        f'format = 1\n[[issue]]\ntitle = "Accepted"\nbackend = "{backend}"\nkind = "value"\n'
        'features = ["as-written:c3ba1e8a3d50"]\n'
    )
    status, output = cli("check", "sinc.py", "--backend", backend, "--known", "known.toml")
    assert (status, "by a known issue: Accepted" in output) == (0, True)


@pytest.mark.parametrize("backend", ["unruly:raises", "planted:pad_ignores_its_value"])
def test_known_issues_still_match_their_own_defects(investigated, case_of, backend):
    case = case_of("return torch.nn.functional.pad(-x, (2, 0), value=1.5)", x="torch.ones(3, 2)")
    (finding,) = investigated(backend, case, known=[STORED / "known-issues.toml"]).findings
    assert (finding.id in IDS, finding.status, finding.hits) == (True, "known", 1)
