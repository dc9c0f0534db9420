"""Known-issue files store causes' ids, so the same evidence must give the same id for good."""

import pytest

from fusecheck.backends import driver_named
from fusecheck.ir import damage
from fusecheck.ir.case import Case, Options
from fusecheck.ir.finding import Blame
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Failure
from fusecheck.triage.causes import cause_of

VALUE, ERROR = Failure("value", ""), Failure("error", "", error="ir.py merge: Expected N")
CRASH = Failure("crash", "", error="CUDA misaligned address")
KERNEL = Blame("execution", scheduler="pointwise")
SWITCH = Blame("execution", ("id_model",), "switch")
NEEDS = "op:sin op:amax layout:expanded option:symbolic-sizes dtype:half"

# One for each kind of evidence: the failure, what its case needs, its switches and its blame.
EVIDENCE = {
    "none": (VALUE, NEEDS, (), None),
    "diagnosis": (Failure("mutation", "", pattern=damage.ROW_MAJOR), NEEDS, (), KERNEL),
    "hazard": (VALUE, "hazard:old-value", (), KERNEL),
    "later call": (VALUE, "calls:several input:shared-storage", (), KERNEL),
    "pass": (VALUE, NEEDS, (), Blame(rewritten_by=("MovePadPass",))),
    "collapsed axis": (Failure("shape", "", pattern=damage.AXIS_COLLAPSED), "op:amax", (), KERNEL),
    "crash that a switch cures": (CRASH, NEEDS, (), SWITCH),
    "opt-in": (VALUE, NEEDS, ("tma_pointwise",), SWITCH),
    "offset": (CRASH, "layout:offset", (), KERNEL),
    "error of ops": (ERROR, "", (), KERNEL),
    "error of a site": (ERROR, "op:neg", (), KERNEL),
    "recomputed function": (Failure("gradient", ""), NEEDS, (), KERNEL),
    "ops": (VALUE, NEEDS, (), KERNEL),
}
IDS = {
    "none": "cause-df368df2fe",
    "diagnosis": "cause-42ee54537c",
    "hazard": "cause-aabd156c4a",
    "later call": "cause-6f253c14e4",
    "pass": "cause-d0584fdbeb",
    "collapsed axis": "cause-7dc697d0d9",
    "crash that a switch cures": "cause-f612657dc3",
    "opt-in": "cause-fab3efc635",
    "offset": "cause-c969a3013d",
    "error of ops": "cause-121493df8f",
    "error of a site": "cause-bc424a7d28",
    "recomputed function": "cause-eac41a73aa",
    "ops": "cause-4db071b852",
}


@pytest.mark.parametrize("name", EVIDENCE)
def test_evidence_keeps_its_id(case_of, name):
    failure, needs, switches, blame = EVIDENCE[name]
    case = case_of("return x.sin().amax(0)", x="torch.ones(2)")
    case = Case(case.program, case.calls, Options(switches=switches))
    signature = Signature("nvfuser", failure.kind, failure.error, tuple(sorted(needs.split())))
    assert cause_of(driver_named("nvfuser"), signature, case, failure, blame) == IDS[name]


def test_a_part_of_inductor_keeps_its_id(case_of):
    case = case_of("return x.sin()", x="torch.ones(2)")
    signature = Signature("inductor", "value", "", ("op:sin",))
    blame = Blame("inductor", ("remove_noop_ops",), "pass")
    assert cause_of(driver_named("inductor"), signature, case, VALUE, blame) == "cause-cc05d716a4"
