"""The Thunder driver. The tests that run Thunder do so on the CPU, but for one."""

import re
import sys
from dataclasses import replace

import pytest
import torch

from fusecheck.backends import driver_named
from fusecheck.execution.executor import Executor, Target
from fusecheck.execution.judge import judge
from fusecheck.settings import SHIPPED
from fusecheck.triage.blame import blamed
from fusecheck.triage.causes import cause_of
from fusecheck.triage.known import load_known

THUNDER = driver_named("thunder")


@pytest.fixture
def thunder():
    if problem := THUNDER.unavailable("cpu"):
        pytest.skip(problem)


def test_a_missing_thunder_comes_with_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "thunder", None)
    assert re.search(r"Thunder does not import \(.+\).*pip install", THUNDER.unavailable("cpu"))


def test_a_program_with_a_write_passes(thunder, case_of):
    case = case_of("x.add_(y); return x * 2", x="torch.ones(2, 3)", y="torch.arange(3.0)")
    verdict = judge(replace(case, calls=case.calls * 2), THUNDER, "cpu")
    assert (verdict.status, verdict.calls) == ("passed", 2)
    assert verdict.facts == ("fusion:no nvFuser region",)


def test_a_wrong_result_is_a_failure(thunder, case_of):
    case = case_of("return -x", x="torch.ones(2)")
    script = THUNDER.script(case)
    script = replace(script, body=script.body.replace("jit(f)", "jit(lambda x: (x + 1,))"))
    assert judge(case, THUNDER, "cpu", script=script).failure.kind == "value"


def test_a_run_for_a_gpu_without_an_nvfuser_region_is_no_pass(thunder, case_of):
    compiled = THUNDER.load(THUNDER.script(case_of("return -x", x="torch.ones(2)")), "cuda")
    compiled.run(0, [torch.ones(2)])
    assert compiled.untested() == "no nvFuser region ran"


def test_the_op_that_thunder_lacks_is_refused_and_not_generated(thunder, case_of):
    verdict = judge(case_of("x.fill_(2); return x", x="torch.ones(2)"), THUNDER, "cpu")
    assert verdict.status == "unsupported"
    assert THUNDER.vocabulary().weights["fill_"] == 0


@pytest.mark.parametrize(
    ("name", "part"), [("value-95b9f66f58", "insert_alias_updates"), ("aliasing-2d407b15c1", "")]
)
def test_the_alias_pass_is_blamed_for_its_own_defects_only(thunder, name, part):
    (issue,) = (i for i in load_known(SHIPPED, ["thunder"]) if i.entry.signature.id == name)
    with Executor(Target("thunder", "cpu", 60)) as executor:
        failure = executor.check(issue.case).failure
        blame = blamed(executor, issue.case, failure).blame
    assert (blame.stage, THUNDER.narrow_part(blame)) == ("thunder", part)
    cause = cause_of(THUNDER, issue.entry.signature, issue.case, failure, blame)
    assert cause == issue.entry.cause_id


def test_other_errors_are_no_refusals():
    assert THUNDER.refusal(NotImplementedError("rank 7")) == "not implemented: rank N"
    assert THUNDER.refusal(AttributeError("'tuple' object has no attribute 'values'")) is None
    assert THUNDER.refusal(RuntimeError("Unknown attribute")) is None


def test_an_error_of_nvfusers_has_the_same_identity_under_thunder(nvfuser):
    with pytest.raises(RuntimeError) as raised, nvfuser.FusionDefinition() as fd:
        fd.define_tensor(shape=[1], contiguity=[True])
    assert THUNDER.identify(raised.value) == driver_named("nvfuser").identify(raised.value)
    assert ".cpp" in THUNDER.identify(raised.value)[0]


@pytest.mark.skipif(not torch.cuda.device_count(), reason="nvFuser's regions need a GPU")
def test_on_a_gpu_it_runs_an_nvfuser_region(thunder, nvfuser, case_of):
    verdict = judge(case_of("return (x + 1).sin()", x="torch.ones(8)"), THUNDER, "cuda")
    assert (verdict.status, verdict.facts) == ("passed", ("fusion:nvFuser region",))
