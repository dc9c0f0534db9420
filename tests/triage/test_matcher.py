"""A failure is a hit on an issue only on evidence about that very issue."""

from dataclasses import replace

import pytest
from planted import FAULTS

from fusecheck.backends import driver_for, driver_named
from fusecheck.execution.executor import Executor
from fusecheck.execution.judge import judge
from fusecheck.ir.finding import Blame
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import FailedCase
from fusecheck.rewrite.input_edits import with_plain_values
from fusecheck.store.issues import Issue
from fusecheck.triage.matcher import Matcher

FLIP_THEN_COPY = "t = x.flip(0); x.copy_(y); return t"
INTEGERS = "torch.arange(630, dtype=torch.int32).view(7, 9, 10)"
PADDED = "torch.nn.functional.pad(x, (1, 1), value=3.0)"
EXPANDED, PLAIN = "torch.arange(1.0, 4).expand(2, 3)", "torch.arange(1.0, 7).view(2, 3)"


def matched(faults, case, known, *features, stands=True):
    """The match of the case's failure with an issue whose case is `known`, and its compiles."""
    compiles = []

    def compiler(function):
        for name in faults:
            function = FAULTS[name][0](function)
        return function

    def check(case, repeats=1):
        compiles.append(case)
        return judge(case, driver, "cpu", repeats=repeats)

    driver, issue = (
        driver_for(compiler),
        Issue("key", Signature("x", "value", "", features), "", known),
    )
    # Shrinking leaves plain data where that will do.
    issue = replace(issue, case=with_plain_values(known))
    failed = FailedCase(case, check(case).failures)
    assert failed.failures
    return Matcher(driver, [issue], lambda _: stands).by_trigger(failed, check), len(compiles) - 1


@pytest.mark.parametrize("stands", [True, False])
def test_a_repeat_costs_two_compiles_while_the_issue_stands(case_of, stands):
    known = case_of("return x.sum((0,))", x=EXPANDED)
    case = case_of("return (x.sum((0,)) * y).flip(0), y.cumsum(1)", x=EXPANDED, y=PLAIN)
    features = ("layout:expanded", "op:sum")
    match, compiles = matched(["sum_skips_expanded_axes"], case, known, *features, stands=stands)
    assert (bool(match), match and match.rest, compiles) == (stands, None, 2 * stands)


@pytest.mark.parametrize("result", ["torch.cat([padded, y])", "padded, torch.cat([x, y])"])
def test_a_known_defect_does_not_hide_another_in_the_same_case(case_of, result):
    inputs = {"x": "torch.arange(4.0)", "y": "torch.ones(2)"}
    case = case_of(f"padded = {PADDED}; return {result}", **inputs)
    faults = ["pad_ignores_its_value", "cat_reverses_its_parts"]
    match, _ = matched(faults, case, case_of(f"return {PADDED}", x=inputs["x"]), "op:pad")
    assert [node.op for node in match.rest.case.program.nodes] == ["cat"]


@pytest.mark.parametrize(
    ("body", "features"), [("x.sum((0,))", ["op:sum"]), ("x.amax((0,))", ["any:reduction"])]
)
def test_a_broad_issue_does_not_hide_a_narrower_defect(case_of, body, features):
    known, case = case_of(f"return {body}", x=PLAIN), case_of("return -x.sum((0,))", x=EXPANDED)
    assert matched(["sum_skips_expanded_axes"], case, known, *features)[0] is None


def test_any_op_of_a_family_does_not_cover_an_op_with_a_defect_of_its_own(case_of):
    known = case_of("return (-x).sum(0)", x="torch.ones(2)")
    case = case_of("return x.round().sum(0)", x="torch.tensor([0.5, 2.5])")
    assert matched(["round_half_away"], case, known, "any:pointwise", "op:sum")[0] is None


def test_a_cause_in_common_makes_no_finding_known(case_of, investigated, cli, build, monkeypatch):
    one_pass = Blame("middle", ("a_pass",), "pass")
    monkeypatch.setattr(driver_named("builds:Compiler"), "blame", lambda _: (one_pass, ""))
    monkeypatch.setattr(driver_named("builds:Compiler"), "narrow_part", lambda _: "a_pass")
    build("pad_ignores_its_value", "cat_reverses_its_parts")
    inputs = {"x": "torch.arange(4.0)", "y": "torch.ones(2)"}
    old, new = (case_of(f"return {body}", **inputs) for body in (PADDED, "torch.cat([x, y])"))
    (accepted,) = investigated("builds:Compiler", old, out="first").findings
    assert cli("accept", "first")[0] == 0
    findings = investigated("builds:Compiler", old, new, known=["known-issues.toml"]).findings
    assert {(f.ops, f.status) for f in findings} == {(("pad",), "known"), (("cat",), "new")}
    assert {finding.cause for finding in findings} == {accepted.cause}


def test_a_defect_that_needs_a_later_write_is_not_shrunk_twice(case_of, investigated, monkeypatch):
    first = case_of(FLIP_THEN_COPY, x="torch.arange(4.0)", y="torch.ones(4)")
    second = case_of(FLIP_THEN_COPY, x=INTEGERS, y=f"-{INTEGERS}")
    check, checked = Executor.check, []

    def counting(self, case, **how):
        checked.append(case)
        return check(self, case, **how)

    monkeypatch.setattr(Executor, "check", counting)
    (finding,) = investigated("unruly:flips_last", first, second).findings
    assert finding.hits == 2
    assert len(checked) - checked.index(second) <= 10


def test_a_defect_of_one_op_is_not_taken_for_that_of_its_stand_in(case_of, investigated, build):
    build("sum_skips_expanded_axes", "amax_drops_nan")
    old = case_of("return x.sum((0,))", x="torch.ones(3).expand(2, 3)")
    new = case_of("return x.amax((0,))", x="torch.tensor([[1], [torch.nan]]).expand(2, 3)")
    findings = investigated("builds:Compiler", old, new).findings
    assert sorted(finding.ops for finding in findings) == [("amax",), ("sum",)]


def entry(tmp_path, backend, kind, error, features):
    (tmp_path / "known.toml").write_text(
        f'format = 3\n[[issue]]\ntitle = "Old"\nbackend = "{backend}"\nkind = "{kind}"\n'
        f'error = "{error}"\nfeatures = {features}\n'
    )
    return {"known": ["known.toml"]}


def test_an_entry_for_particular_data_hides_no_failure_on_plain_data(
    case_of, investigated, build, tmp_path
):
    known = entry(tmp_path, "builds:Compiler", "value", "", ["op:round", "values:particular"])
    case = case_of("return x.round()", x="torch.tensor([0.5, 2.5])")
    for fault, status in (("round_half_away", "known"), ("round_is_one_off", "new")):
        build(fault)
        findings = investigated("builds:Compiler", case, out=fault, **known).findings
        assert [finding.status for finding in findings] == [status]


def test_an_entry_narrows_an_error_by_features(case_of, investigated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    known = entry(
        tmp_path, "unruly:raises", "error", "unruly.py raises: RuntimeError: no", ["op:flip"]
    )
    cases = (case_of(f"return {body}", x="torch.ones(2)") for body in ("-x.flip(0)", "x.sum(0)"))
    findings = investigated("unruly:raises", *cases, **known).findings
    assert [(finding.status, finding.hits) for finding in findings] == [("new", 1), ("known", 1)]
