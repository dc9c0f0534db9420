"""Telling a known defect while its case is still being shrunk."""

import pytest

from fusecheck.execution.checker import Checker
from fusecheck.ir.signature import signature_of
from fusecheck.ir.verdict import Failure
from fusecheck.triage.recognise import left_over, lookalikes

FAILURE = Failure("value", "", output=0)
LATE_FLIP = signature_of("b", FAILURE, {"op:flip", "op:copy", "any:write"})
FLIP_THEN_FILL = "t = x.flip(0); x.fill_(2); return t"


@pytest.mark.parametrize(
    ("body", "proofs"),
    [
        (FLIP_THEN_FILL, [["flip", "copy_"]]),
        ("t = x.flip(0).cumsum(0); x.fill_(2); return t", []),
        ("t = x.roll(1, 0); x.fill_(2); return t", []),
    ],
)
def test_a_lookalike_has_the_defects_ops_or_their_stand_ins_and_no_other(case_of, body, proofs):
    case = case_of(body, x="torch.arange(6, dtype=torch.int32)")
    found = [proof.program for _, proof in lookalikes(case, FAILURE, [LATE_FLIP])]
    assert [[node.op for node in program.nodes] for program in found] == proofs
    assert {each.dtype for program in found for each in program.inputs} <= {"float32"}


def test_nothing_is_left_over_by_taking_out_what_a_case_lacks(case_of):
    case = case_of(FLIP_THEN_FILL, x="torch.arange(6.0)")
    assert left_over(signature_of("b", FAILURE, {"op:add"}), case, FAILURE, pytest.fail) is None


def test_a_defect_that_needs_a_later_write_is_not_shrunk_twice(case_of, investigated, monkeypatch):
    first = case_of("t = x.flip(0); x.copy_(y); return t", x="torch.arange(4.0)", y="torch.ones(4)")
    second = case_of(FLIP_THEN_FILL, x="torch.arange(630, dtype=torch.int32).view(7, 9, 10)")
    check, checked = Checker.check, []

    def counting(self, case, **how):
        checked.append(case)
        return check(self, case, **how)

    monkeypatch.setattr(Checker, "check", counting)
    (finding,) = investigated("unruly:flips_last", first, second).findings
    assert finding.hits == 2
    assert len(checked) - checked.index(second) <= 10
