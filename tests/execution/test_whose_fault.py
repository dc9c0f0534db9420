"""Whose fault it is when a child hangs or dies, a script raises, or eager is wrong."""

import ctypes
from dataclasses import replace

import pytest
import torch
from bad_reference import judge_with_a_bad_third_reference
from torch.overrides import TorchFunctionMode

from fusecheck.backends import driver_for
from fusecheck.execution.executor import Executor, Target
from fusecheck.execution.judge import judge
from fusecheck.oracle import eager_defects
from fusecheck.oracle.check import check_calls
from fusecheck.report.repro import _EXIT_STATUS

TARGET = Target("correct:identity", "cpu", 60)


def test_trouble_in_a_later_reference_run(case_of):
    case = case_of("return -x", x="torch.ones(2)")
    case = replace(case, calls=case.calls * 3)
    with Executor(TARGET) as child:
        failure = child.result_of(
            judge_with_a_bad_third_reference, case, TARGET, False
        ).verdict.failure
        assert (failure.kind, failure.call) == ("crash", 1)
    with Executor(replace(TARGET, timeout=3)) as child:
        verdict = child.result_of(judge_with_a_bad_third_reference, case, TARGET, True).verdict
        assert (verdict.status, "in the reference run" in verdict.reason) == ("fault", True)


@pytest.mark.parametrize(
    ("source", "fails"),
    [
        ("assert False", True),
        ("import os; os.abort()", True),
        (_EXIT_STATUS + "defect_is(Exception)\neval('name_in_generated_code')", True),
        ("import no_such_module", False),
        ("no_such_name", False),
        ("def f(:", False),
        ("raise SystemExit(0)", False),
    ],
)
def test_a_broken_script_shows_no_failure(source, fails):
    with Executor(TARGET) as child:
        assert (child.run_script(source).outcome == "failed") == fails


def test_an_error_that_leaves_the_gpu_poisoned_is_a_crash(case_of, monkeypatch):
    def raises(*inputs):
        raise RuntimeError("CUBLAS_STATUS_INTERNAL_ERROR")

    def synchronize():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    case, driver = case_of("return -x", x="torch.ones(2)"), driver_for(lambda function: raises)
    assert judge(case, driver, "cpu").failure.kind == "error"
    monkeypatch.setattr("torch.cuda.is_initialized", lambda: True)
    monkeypatch.setattr("torch.cuda.synchronize", synchronize)
    assert judge(case, driver, "cpu").failure.error == "CUDA illegal memory access"


@pytest.mark.parametrize("more", [(), ("--no-shrink",)])
@pytest.mark.lengthy
def test_a_reference_that_dies_in_a_used_process_is_no_finding(shell, case_of, corpus_of, more):
    bodies = ("return -x", "return torch.cat([x, x])")
    (corpus,) = corpus_of(*(case_of(body, x="torch.ones(2)") for body in bodies))
    arguments = ("--backend", "correct:identity", "--import", "aborting_reference", "--out", "out")
    budget = ("--ops", "neg", "--corpus", corpus, "--programs", 1, "--workers", 1)
    status, output = shell.run("fusecheck", "run", *arguments, *budget, *more)
    summary = shell.summary("out")
    assert summary["lanes"][0]["failed"] > 0, "no child died after another program"
    assert (status, summary["findings"]) == (2, []), output


@pytest.mark.parametrize(
    ("only_onednn", "precision", "status"),
    [(True, "none", "invalid"), (False, "none", "fault"), (True, "bf16", "fault")],
)
def test_a_wrong_eager_kernel_is_a_fault_unless_it_is_onednns_own(
    case_of, only_onednn, precision, status
):
    class WrongProduct(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            is_wrong = torch.backends.mkldnn.enabled or not only_onednn
            is_product = function.__name__ == "matmul" and result.dtype == torch.bfloat16
            return result + 5 if is_wrong and is_product else result

    case = case_of("return x @ x", x="torch.ones(2, 2, dtype=torch.bfloat16)")
    with (
        WrongProduct(),
        torch.backends.mkldnn.flags(True, allow_tf32=None, fp32_precision=precision),
    ):
        assert judge(case, driver_for("correct:identity"), "cpu").status == status
    assert torch.backends.mkldnn.enabled


def test_an_eager_kernel_that_reads_beyond_its_operand_makes_the_case_invalid(case_of):
    class ReadsOneMore(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if function.__name__ == "neg" and args[0].dtype == torch.uint8:
                result += ctypes.string_at(args[0].data_ptr() + args[0].nbytes, 1)[0]
            return result

    case = case_of("return -x", x="torch.ones(3, dtype=torch.uint8)")
    with ReadsOneMore():
        verdict = judge(case, driver_for("correct:identity"), "cpu")
    assert (verdict.status, "never wrote" in verdict.reason) == ("invalid", True)


@pytest.mark.parametrize(
    ("backend", "offsets", "status"),
    [
        ("correct:identity", (0, 1), "unsupported"),
        ("crashing_eager:crashes_at_once", (1, 0), "unsupported"),
        ("crashing_eager:crashes_at_once", (0, 1), "failed"),
    ],
)
def test_a_crash_of_eager_excuses_no_earlier_call(case_of, monkeypatch, backend, offsets, status):
    # Importing the backend replaces it in this process too.
    monkeypatch.setattr(torch, "sigmoid", torch.sigmoid)
    cases = [case_of("return x.sigmoid()", x=f"torch.ones(4)[{o}:{o + 2}]") for o in offsets]
    case = replace(cases[0], calls=tuple(each.calls[0] for each in cases))
    with Executor(Target(backend, "cpu", 60, ("crashing_eager",))) as executor:
        assert executor.check(case).status == status


def test_a_crash_with_eagers_library_is_not_called_a_wrong_result(case_of, monkeypatch):
    def crashing(x):
        if torch.backends.cudnn.enabled:
            raise RuntimeError("CUDA error: misaligned address")
        return (-x,)

    def on_the_cpu(case, run_call, device, **how):
        return check_calls(case, run_call, "cpu", **how)

    monkeypatch.setattr(eager_defects, "eager_function", lambda *_: crashing)
    monkeypatch.setattr(eager_defects, "check_calls", on_the_cpu)
    assert eager_defects.eager_defect(case_of("return -x", x="torch.ones(2)"), "cuda") is None
