"""Telling a known defect while its case is still being shrunk."""

import pytest

from fusecheck.execution.executor import Executor
from fusecheck.ir.signature import signature_of
from fusecheck.ir.verdict import Failure
from fusecheck.triage.recognise import left_over, lookalikes

FAILURE = Failure("value", "", output=0)
LATE_FLIP = signature_of("b", FAILURE, {"op:flip", "op:copy", "any:write"})
FLIP_THEN_COPY = "t = x.flip(0); x.copy_(y); return t"
INTEGERS = "torch.arange(630, dtype=torch.int32).view(7, 9, 10)"


@pytest.mark.parametrize(
    ("body", "proofs"),
    [
        (FLIP_THEN_COPY, [["flip", "copy_"]]),
        ("t = x.flip(0).cumsum(0); x.copy_(y); return t", []),
        ("t = x.flip(0); x.add_(y); return t", []),
    ],
)
def test_a_lookalike_has_the_defects_ops_and_no_other(case_of, body, proofs):
    case = case_of(body, x=INTEGERS, y=INTEGERS)
    found = [proof.program for _, proof in lookalikes(case, FAILURE, [LATE_FLIP])]
    assert [[node.op for node in program.nodes] for program in found] == proofs
    assert {each.dtype for program in found for each in program.inputs} <= {"float32"}


def test_nothing_is_left_over_by_taking_out_what_a_case_lacks(case_of):
    case = case_of(FLIP_THEN_COPY, x=INTEGERS, y=INTEGERS)
    assert left_over(signature_of("b", FAILURE, {"op:add"}), case, FAILURE, pytest.fail) is None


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
