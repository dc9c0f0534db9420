"""Blame names the part in which a fault was planted, and keeps the evidence."""

from pathlib import Path

import pytest
from torch._inductor import config

from fusecheck.backends.inductor.blame import _workaround, blame_stage
from fusecheck.backends.inquiry import MAX_COMPILES, Inquiry
from fusecheck.execution.executor import Executor, Target
from fusecheck.ir.verdict import Failure, Verdict
from fusecheck.triage.blame import blamed

WRONG = Failure("value", "")


def test_a_fault_in_a_pass_and_one_in_a_lowering_are_named(case_of):
    inputs = {"x": "torch.arange(4.0)", "y": "torch.ones(4)"}
    with Executor(Target("inductor", "cpu", 120, ("inductor_faults",))) as executor:
        in_pass, in_lowering = (
            blamed(executor, case_of(body, **inputs), WRONG)
            for body in ("return x - y", "return x.cos(), y")
        )
    assert (in_pass.blame.stage, in_pass.blame.part) == ("inductor", "pass")
    assert in_pass.blame.cured_by == ("reorder_for_locality",)
    advised = "TORCHINDUCTOR_DISABLED_PASSES=reorder_for_locality" in in_pass.location
    assert advised == hasattr(config, "disabled_passes")
    assert set(in_pass.artifacts) == {"output_code.py", "reorder_for_locality.diff"}
    assert "\n+%sub" in in_pass.artifacts["reorder_for_locality.diff"]
    assert (in_lowering.blame.part, in_lowering.blame.cured_by) == ("lowering", ("aten.cos",))
    assert "sin" in in_lowering.artifacts["output_code.py"]


@pytest.mark.lengthy
def test_a_lowering_that_only_the_backward_graph_uses_is_named(case_of):
    case = case_of("return x.sin()", x="torch.arange(4.0, requires_grad=True)")
    with Executor(Target("inductor", "cpu", 120, ("inductor_faults",))) as executor:
        found = blamed(executor, case, Failure("gradient", ""))
    assert (found.blame.part, found.blame.cured_by) == ("lowering", ("aten.cos",))


def test_a_torch_that_cannot_leave_out_a_pass_gets_no_such_advice(monkeypatch):
    monkeypatch.setattr("torch._inductor.config", object())
    assert _workaround("reorder_for_locality") == ""


def inquiry(check):
    return Inquiry(None, WRONG, check, Path())


@pytest.mark.parametrize("status", ["passed", "unsupported", "fault", "out-of-memory"])
def test_only_a_pass_clears_a_stage(status):
    blame, _ = blame_stage(inquiry(lambda **_: Verdict(status)), ("eager", "aot_eager"), "inductor")
    assert blame.stage == ("inductor" if status == "passed" else "")


@pytest.mark.parametrize(("kind", "stage"), [("mutation", "dynamo"), ("error", "")])
def test_only_the_same_symptom_blames_a_stage(kind, stage):
    verdict = Verdict("failed", (Failure(kind, ""),))
    blame, words = blame_stage(inquiry(lambda **_: verdict), ("eager", "aot_eager"), "inductor")
    assert (blame.stage, "another way" in words) == (stage, not stage)


def test_cures_are_found_by_halves():
    def check(script):
        return Verdict("passed") if {"c", "n"} & set(script) else Verdict("failed", (WRONG,))

    asked = inquiry(check)
    assert asked.cures("abcdefghijklmnopqrstuvwxyz012345", list) == ["c", "n"]
    assert asked.compiles < 24


def test_a_pass_by_luck_is_no_cure():
    verdicts = iter([Verdict("passed"), Verdict("failed", (WRONG,))])
    assert inquiry(lambda script: next(verdicts)).cures(["a"], list) == []


def test_an_inquiry_keeps_to_its_budget():
    asked = inquiry(lambda script: Verdict("passed"))
    asked.cures([str(number) for number in range(100)], list)
    assert (asked.compiles, asked.finished) == (MAX_COMPILES, False)
