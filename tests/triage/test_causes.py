"""One defect is one card."""

import json
import re
from dataclasses import replace

import pytest

from fusecheck.backends import driver_named
from fusecheck.ir.finding import Blame
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Failure
from fusecheck.report.folder import RunFolder, read_record
from fusecheck.settings import SHIPPED
from fusecheck.triage.causes import cause_of
from fusecheck.triage.known import read_entries

BACKEND = "builds:Compiler"
OFFSET, HALF = "loads_ignore_the_storage_offset", "half_results_have_their_sign_flipped"


def test_a_fault_of_pointwise_ops_hides_none_of_every_op(investigated, build, case_of):
    build(OFFSET, "pointwise_results_reuse_their_operand")
    case = case_of("return x.sum((0,))", x="torch.arange(9.0)[3:]")
    (finding,) = investigated(BACKEND, case).findings
    assert finding.signature.features == ("any:op", "layout:offset")


@pytest.mark.lengthy
def test_faults_that_reach_many_ops_are_one_finding_each(campaign, cli, build):
    build(OFFSET, HALF)
    _, summary, out = campaign(BACKEND, 40)
    assert {(finding.title, finding.signature.features) for finding in summary.findings} == {
        (f"{BACKEND}: any op gives wrong values at a storage offset", ("any:op", "layout:offset")),
        (f"{BACKEND}: any op gives wrong values in half precision", ("any:op", "dtype:half")),
    }
    assert len({finding.cause for finding in summary.findings}) == 2
    assert cli("accept", out)[0] == 0
    status, summary, _ = campaign(BACKEND, 40, "known-issues.toml", seed=1)
    assert (status, len(summary.lanes[0].coverage["avoided"])) == (0, 2)


def test_the_forms_of_a_cause_share_a_card_and_are_accepted_together(
    campaign, cli, build, tmp_path, monkeypatch, drawing
):
    # Two faults stand for two forms of one, in a part that the backend blames for both.
    driver = driver_named(BACKEND)
    monkeypatch.setattr(driver, "blame", lambda _: (Blame("middle", ("joins",)), "In the middle."))
    monkeypatch.setattr(driver, "narrow_part", lambda blame: blame.cured_by[0])
    build("pad_ignores_its_value", "cat_reverses_its_parts")
    drawing("return torch.nn.functional.pad(x, (1, 1), value=3)", "return torch.cat([x, y])")
    _, both, out = campaign(BACKEND, 2)
    (cause,) = {finding.cause for finding in both.findings}
    status, output = cli("report", out, "--out", "merged")
    first, card, where, also, *_ = output.splitlines()
    assert (status, first, len(both.findings)) == (1, "1 new finding (2 programs checked)", 2)
    assert (card[:3], where.split(maxsplit=1), also.split()[0]) == (
        "NEW",
        [cause, "In the middle."],
        "also:",
    )
    assert (tmp_path / "merged/index.html").read_text().count("Other forms of this cause") == 1
    assert cli("accept", out / cause, "--known", "both.toml")[1].count("added to") == 2


def test_an_unknown_cause_is_an_error_that_says_where_it_looked(cli, campaign):
    out = campaign("correct:identity", 1)[2]
    status, output = cli("accept", out / "cause-0123456789")
    assert (status, f"{out} has no finding of cause-0123456789" in output) == (2, True)


def test_an_error_keeps_its_whole_traceback(campaign, cli, tmp_path, drawing):
    drawing("return x[1:].gather(0, y[1:].argsort())")
    _, summary, out = campaign("planted:slice_with_gather_raises", 1)
    (finding,) = summary.findings
    assert cli("report", out, "--out", "merged")[0] == 1
    folder = tmp_path / "merged" / finding.path
    assert "planted.py" in (folder / "artifacts/traceback.txt").read_text()
    stored = json.loads((folder / "finding.json").read_text())
    assert (stored["artifacts"], stored["blame"]) == (["traceback.txt"], None)
    # A finding that takes its place must not inherit it.
    run, record = RunFolder(tmp_path / "again"), read_record(folder)
    run.save(record)
    run.save(replace(record, artifacts={}))
    assert read_record(run.path / finding.path).artifacts == {}


PASS = Blame("inductor", ("remove_noop_ops",), "pass")
GENERATION = Blame("inductor", ("cpp.simdlen",), "code generation")


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (("x.sin()", PASS, ""), ("x.cos()", PASS, "dtype:half"), True),
        (("x.sin()", PASS, ""), ("x.sin()", replace(PASS, cured_by=("other",)), ""), False),
        (("x.sin()", PASS, ""), ("x.sin()", PASS, "any:write"), False),
        (("x.sin()", GENERATION, ""), ("x.cos()", GENERATION, ""), False),
        (("x.sin()", GENERATION, ""), ("-x.sin()", GENERATION, "layout:size-1"), True),
        (("x.sin()", GENERATION, ""), ("x.sin()", GENERATION, "dtype:half"), False),
        (("x.sin()", None, ""), ("x.sin()", None, "layout:size-1"), False),
    ],
)
def test_findings_merge_only_on_evidence(case_of, first, second, same):
    def cause(body, blame, feature):
        case = case_of(f"return {body}", x="torch.ones(2)")
        features = (*(f"op:{node.op}" for node in case.program.nodes), *feature.split())
        signature = Signature("inductor", "value", "", features)
        return cause_of(driver_named("inductor"), signature, case, Failure("value", ""), blame)

    assert (cause(*first) == cause(*second)) == same


def test_each_shipped_form_has_a_case_that_is_named_by_its_id():
    entries = read_entries(SHIPPED)
    for entry in (entry for entry in entries if entry.case):
        assert re.fullmatch(rf"cases/{entry.signature.id}(-\d+)?\.json", entry.case)
    assert len({entry.cause_key for entry in entries}) <= len(entries) / 2


@pytest.mark.parametrize(
    ("kind", "first", "second", "same"),
    [
        ("gradient", "x.sin().amax(0)", "x.erfc().amax(0)", True),
        ("gradient", "x.sin().amax(0)", "x.sin().prod(0)", False),
        ("gradient", "x.sin()", "x.erfc()", False),
        ("value", "x.sin().amax(0)", "x.erfc().amax(0)", False),
    ],
)
def test_library_functions_count_as_one_beside_another_op_in_a_gradient(
    case_of, kind, first, second, same
):
    def cause(body):
        case = case_of(f"return {body}", x="torch.ones(2)")
        signature = Signature("inductor", kind, "", tuple(f"op:{n.op}" for n in case.program.nodes))
        blame = replace(GENERATION, cured_by=(f"aten.{case.program.nodes[0].op}",))
        return cause_of(driver_named("inductor"), signature, case, Failure(kind, ""), blame)

    assert (cause(first) == cause(second)) == same


@pytest.mark.parametrize(("site", "same"), [("ir.py merge", True), ("baseutils.py check", False)])
def test_errors_are_joined_by_their_place_unless_that_raises_for_every_caller(case_of, site, same):
    case = case_of("return x.diagonal()", x="torch.ones(2, 2)")

    def cause(message):
        failure = Failure("error", "", error=f"{site}: RuntimeError: {message}")
        signature = Signature("thunder", "error", failure.error)
        return cause_of(driver_named("thunder"), signature, case, failure, Blame("thunder"))

    assert (cause("Shapes differ") == cause("An axis is empty")) == same
