"""Autocast changes the right answer, so the reference runs under it."""

from dataclasses import replace

import pytest
import torch

from fusecheck import trace_case
from fusecheck.backends import driver_for, driver_named
from fusecheck.backends.fixed_options import read_options, with_options
from fusecheck.eager.autocast import autocast_nodes
from fusecheck.execution.judge import judge
from fusecheck.ir.case import Options
from fusecheck.oracle.check import Trial
from fusecheck.reduce.shrink import shrink
from fusecheck.report.repro import repro_source


@pytest.fixture
def layer(case_of):
    x = "torch.linspace(-2, 3, 24).view(4, 6).requires_grad_()"
    case = case_of("return (x @ w).tanh()", x=x, w="torch.linspace(0.3, -0.2, 18).view(6, 3)")
    return with_options(case, "inductor", dict(read_options(["autocast=True"], ["inductor"])))


@pytest.mark.parametrize(
    ("compiled", "kind"),
    [
        (lambda x, w: (x.bfloat16() @ w.bfloat16()).tanh(), None),
        (lambda x, w: (x @ w).tanh().bfloat16(), None),
        (lambda x, w: (x @ w).tanh(), "dtype"),
        (lambda x, w: (x @ w * 1.25).tanh().bfloat16(), "value"),
    ],
)
def test_casts_may_be_kept_or_skipped_but_the_dtype_is_eagers(layer, compiled, kind):
    verdict = judge(layer, driver_for(lambda _: lambda *xs: (compiled(*xs),)), "cpu")
    assert (verdict.status, verdict.failure and verdict.failure.kind) == (
        "failed" if kind else "passed",
        kind,
    )


def test_only_the_ops_that_it_changes_lose_their_rules(layer):
    assert [node.op for node in autocast_nodes(layer.program, layer.calls[0])] == ["matmul"]


@pytest.mark.parametrize("kept", [True, False])
def test_shrinking_keeps_it_only_where_it_matters_and_the_repro_sets_it(layer, kept):
    def compiler(function):
        def compiled(*inputs):
            outputs = function(*inputs)
            is_mixed = any(x.dtype != y.dtype for x in inputs for y in outputs)
            return tuple(y + 1 for y in outputs) if is_mixed or not kept else outputs

        return compiled

    def check(case, repeats=1):
        return judge(case, driver_for(compiler), "cpu")

    shrunk = shrink(layer, check(layer).failure, check)
    assert shrunk.case.options.autocast == kept
    script = driver_named("inductor").script
    repro = repro_source(shrunk.case, shrunk.failure, script, "cpu", {}, 60)
    assert ("with torch.autocast(device):" in repro) == kept
    assert "options=" not in repro


def test_a_backend_that_takes_no_pytorch_code_declines_it(case_of):
    case = replace(case_of("return -x", x="torch.ones(2)"), options=Options(switches=("autocast",)))
    assert judge(case, driver_named("nvfuser"), "cpu").status == "unsupported"


def test_an_op_whose_cast_overflows_is_left_undecided():
    def decided(scale):
        case = trace_case(torch.matmul, torch.full((2, 2), scale), torch.eye(2) / 4)
        case = replace(case, options=replace(case.options, switches=("autocast",)))
        return Trial(case, 0, "cpu", aliasing=True).decided_elements

    assert (decided(3.0), decided(torch.finfo().max)) == (4, 0)
