"""The driver's scripts on nvFuser itself. Only the tests that run kernels need a GPU."""

import importlib
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fusecheck.backends import driver_named
from fusecheck.eager.trace import trace
from fusecheck.execution.judge import judge
from fusecheck.ir.case import View, make_node
from fusecheck.rewrite.functionalise import functional_program
from fusecheck.settings import SHIPPED
from fusecheck.strategies.campaign import campaign_case
from fusecheck.triage.known import read_entries

NVFUSER = driver_named("nvfuser")
KNOWN_ERRORS = {entry.error for entry in read_entries(SHIPPED) if entry.error}
needs_gpu = pytest.mark.skipif(not torch.cuda.device_count(), reason="kernels need a GPU")


@pytest.fixture(scope="module")
def negation(case_of):
    return case_of("return -x", x="torch.ones(64)")


def test_the_cpu_is_refused_with_what_to_install():
    assert re.search(r"only on an NVIDIA GPU.*pip install", NVFUSER.unavailable("cpu"))


def test_an_installed_nvfuser_is_available_and_has_a_version(nvfuser):
    assert NVFUSER.unavailable("cuda") is None
    assert re.match(r"\d+\.\d+\.\d+", NVFUSER.version())


@settings(max_examples=150)
@given(st.integers(0, 10**9))
def test_generated_definitions_build_with_eagers_ranks_and_dtypes(nvfuser, index):
    case = campaign_case(4, index, NVFUSER.vocabulary())
    assume(case.program.outputs or functional_program(case).writes)
    script = NVFUSER.script(case)
    try:
        namespace = NVFUSER.load(script, "cuda").namespace
    except RuntimeError as error:
        assert NVFUSER.refusal(error) or NVFUSER.identify(error)[0] in KNOWN_ERRORS  # noqa: PT017
        return
    fusion = namespace[script.calls[0].partition(".")[0]].fusion
    infos = trace(case.program, case.calls[0])
    conversions = importlib.import_module("nvfuser_direct.pytorch_utils")

    def described(name):
        dtype = getattr(torch, infos[name].dtype)
        return len(infos[name].shape), conversions.torch_dtype_to_nvfuser_dtype(dtype)

    assert [value.is_tensor() for value in fusion.inputs()] == [
        isinstance(argument, View) for argument in case.calls[0].args
    ]
    # The stores come first.
    outputs = fusion.outputs()[len(fusion.outputs()) - len(case.program.outputs) :]
    assert [(one.ndim, one.dtype()) for one in outputs] == list(
        map(described, case.program.outputs)
    )


def test_a_reset_builds_new_definitions_and_keeps_the_old(nvfuser, negation):
    script = NVFUSER.script(negation)
    namespace = NVFUSER.load(script, "cuda").namespace | {"kept": []}
    old = namespace["fd"]
    exec(script.reset, namespace)
    assert namespace["kept"] == [old]
    assert namespace["fd"] is not old
    assert repr(namespace["fd"]) == repr(old)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("neg(T0)", "negate(T0)"),
        ("neg(T0)", "neg(T9)"),
        ("neg(T0)", "neg(T0, T0)"),
        ("neg(T0)", "neg(T0"),
        ("is_cpu=", "on_cpu="),
    ],
)
def test_wrong_text_is_our_fault(nvfuser, negation, right, wrong):
    script = NVFUSER.script(negation)
    script = replace(script, body=script.body.replace(right, wrong))
    assert judge(negation, NVFUSER, "cpu", script=script).status == "fault"


def test_a_stated_limit_is_a_refusal(nvfuser, negation):
    script = NVFUSER.script(negation)
    body = script.body.replace("neg(T0)", "cumsum(T0, 0)").replace("[True]", "[None]")
    verdict = judge(negation, NVFUSER, "cpu", script=replace(script, body=body))
    assert (verdict.status, verdict.reason) == ("unsupported", "a scan along an expanded axis")


def test_an_error_of_nvfusers_is_a_finding_without_frames(nvfuser, case_of, with_options):
    case = with_options(case_of("return x.reshape(-1)", x="torch.tensor(1.0)"), symbolic_sizes=True)
    failure = judge(case, NVFUSER, "cuda" if torch.cuda.is_available() else "cpu").failure
    assert failure.error in KNOWN_ERRORS
    assert "frame #" not in failure.message


def test_a_race_between_first_calls_is_nvfusers_error(nvfuser, negation):
    """One thread makes the definition's executor just after another has found that it has none."""
    compiled = NVFUSER.load(NVFUSER.script(negation), "cuda")
    inputs = [torch.ones(64, device="cuda" if torch.cuda.is_available() else "meta")]

    def overtake(frame, event, _):
        if event == "call" and frame.f_code.co_name == "validate_definition":
            with ThreadPoolExecutor(1) as pool:
                pool.submit(compiled.run, 0, inputs)

    sys.setprofile(overtake)
    try:
        with pytest.raises(AttributeError, match="_fusion") as raised:
            compiled.run(0, inputs)
    finally:
        sys.setprofile(None)
    assert not NVFUSER.is_misuse(raised.value)
    assert NVFUSER.refusal(raised.value) is None


@needs_gpu
def test_a_run_reports_its_scheduler_and_cache_paths(nvfuser, negation, case_of, with_options):
    longer = case_of("return -x", x="torch.ones(128)")
    case = replace(negation, calls=negation.calls * 2 + longer.calls)
    verdict = judge(with_options(case, symbolic_sizes=True), NVFUSER, "cuda")
    assert verdict.status == "passed"
    assert {"fusion:kernel", "scheduler:pointwise", "cache:same inputs"} <= set(verdict.facts)
    assert {"cache:kernel reused for new inputs", "cache:new heuristics"} & set(verdict.facts)


@needs_gpu
def test_a_view_compiles_no_kernel(nvfuser, case_of):
    verdict = judge(case_of("return x.permute(1, 0)", x="torch.ones(2, 3)"), NVFUSER, "cuda")
    assert verdict.status == "passed"
    assert "fusion:no kernel" in verdict.facts


@needs_gpu
@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    "node",
    [
        make_node("t", "full", "y", shape=(9,), dtype="int64"),
        make_node("t", "pad", "x", "y", widths=(1, 2)),
        make_node("t", "clamp", "x", 0.25, "y"),
        make_node("t", "clamp", "x", "y", 0.75),
        make_node("t", "threshold", "x", "y", 3),
        make_node("t", "threshold", "x", 0.25, "y"),
    ],
    ids=lambda node: node.op,
)
def test_a_tensor_stands_in_for_a_scalar(nvfuser, case_of, with_options, node, symbolic):
    case = case_of("return x + y", x="torch.rand(4, 9)", y="torch.tensor(0.5)")
    case = replace(case, program=replace(case.program, nodes=(node,), outputs=("t",)))
    verdict = judge(with_options(case, symbolic_sizes=symbolic), NVFUSER, "cuda")
    assert (verdict.status, verdict.failures) == ("passed", ())
