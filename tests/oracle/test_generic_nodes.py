import json
from dataclasses import replace

import pytest
import torch
from correct import NUMERICALLY_DIFFERENT
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from operator_modes import replacing

from fusecheck import UsageError, assert_matches_eager, trace_case
from fusecheck.backends import driver_for, driver_named
from fusecheck.execution.judge import judge
from fusecheck.ops.casefile import case_json, parse_case
from fusecheck.readers.pytorch.case import cases_in_pieces
from fusecheck.reduce.shrink import shrink
from fusecheck.rewrite.edits import with_node

LAYERS = {
    "native_layer_norm": "torch.nn.functional.layer_norm(y, (8,), x[0], x[1])",
    "convolution": "torch.conv1d(y[None], x[:, :, None])",
    "softplus": "torch.nn.functional.softplus(y * 9)",
    "logsumexp": "y.logsumexp(1)",
    "sort": "y.sort(1).values",
}


def off_by(factor, op):
    def wrong(name, run, args):
        if name == op:
            result = run(*args)
            return (
                (result[0] * factor, *result[1:]) if isinstance(result, tuple) else result * factor
            )
        return None

    return replacing(wrong)


def verdict(case, compiler):
    return judge(case, driver_for(compiler), "cpu")


@seed(0)
@settings(max_examples=25, deadline=None, database=None)
@given(
    st.sampled_from(sorted(LAYERS)),
    st.sampled_from(["float32", "bfloat16", "float16"]),
    st.integers(0, 999),
)
def test_estimated_bounds_admit_rounding_and_no_more(case_of, op, dtype, number):
    x = f"torch.randn(8, 8, generator=torch.manual_seed({number})).to(torch.{dtype})"
    case = case_of(f"y = x.sin() * 3; return {LAYERS[op]}", x=x)
    for compiler in NUMERICALLY_DIFFERENT:
        assert verdict(case, compiler).status == "passed"
    assert verdict(case, off_by(1.001 if dtype == "float32" else 1.3, op)).failure.kind == "value"


def test_of_tied_elements_a_sort_may_name_any(case_of):
    case = case_of("return x.sort().indices", x="torch.tensor([3.0, 1, 1, 0])")
    assert verdict(case, lambda f: lambda x: (torch.tensor([3, 2, 1, 0]),)).status == "passed"
    assert verdict(case, lambda f: lambda x: (torch.tensor([0, 1, 2, 3]),)).failure.wrong == 2


@pytest.mark.parametrize(
    "arguments",
    ["{0}, __import__('os')", "{0}.data", "{0}, torch.load", "{0}), print(", "{0}, {1}", "1", 7],
)
def test_a_stored_generic_node_holds_no_code(case_of, arguments):
    stored = json.loads(case_json(case_of("return x.sinc()", x="torch.ones(2)")))
    stored["program"]["nodes"][0]["attrs"] = [["arguments", arguments]]
    with pytest.raises(UsageError, match=r"arguments of aten\.sinc"):
        parse_case(json.dumps(stored), "case.json")


@pytest.mark.parametrize("op", ["sinc_", "rand_like", "no_such_op"])
def test_a_generic_node_that_writes_or_draws_is_invalid(case_of, op):
    case = case_of("return x.sinc()", x="torch.ones(2)")
    case = with_node(case, 0, replace(case.program.nodes[0], op=f"aten.{op}.default"))
    assert verdict(case, lambda f: f).status == "invalid"


def test_pieces_show_a_fault_that_wide_bounds_hide(case_of):
    layers = "x = (x @ w).sin(); " * 8
    case = case_of(f"{layers}return x.cos()", x="torch.randn(4, 32)", w="torch.randn(32, 32)")
    assert verdict(case, off_by(0.99, "cos")).status == "passed"
    (pieces,) = cases_in_pieces([case]).pieces
    assert_matches_eager(pieces, backend=NUMERICALLY_DIFFERENT[0])
    assert verdict(pieces, off_by(0.99, "cos")).failure.kind == "value"


def test_compiles_grow_with_the_logarithm_of_a_programs_length(case_of):
    steps = "x = x.flip(0); x = -x; " * 50
    case = case_of(f"{steps}x = x.sinc(); {steps}return x", x="torch.rand(3)")
    compiler = off_by(2, "sinc")
    shrunk = shrink(case, verdict(case, compiler).failure, lambda c, _: verdict(c, compiler))
    assert [node.op for node in shrunk.case.program.nodes] == ["aten.sinc.default"]
    assert shrunk.compiles < 30


def test_interpolated_integers_may_be_rounded_once_at_the_end(case_of):
    def resized(x):
        return torch.ops.aten.upsample_bilinear2d(x, [7, 7], False)

    x = "(torch.arange(16) * 37 % 200).view(1, 1, 4, 4).byte()"
    assert not torch.equal(resized(eval(x)), resized(eval(x).float()).round().byte())
    case = case_of("return torch.ops.aten.upsample_bilinear2d(x, [7, 7], False)", x=x)
    driver = driver_for(lambda _: lambda x: (resized(x.float()).round().byte(),))
    assert judge(case, driver, "cpu").status == "passed"


@pytest.mark.skipif(not torch.cuda.device_count(), reason="it needs a GPU")
def test_eager_on_the_gpu_is_the_reference_where_it_differs_from_the_cpus():
    # Its second result is a buffer on the CPU, and empty on a GPU.
    case = trace_case(torch.ops.aten.log_sigmoid_forward.default, torch.linspace(-2, 2, 5))
    assert judge(case, driver_named("aot_eager"), "cuda").status == "passed"


def flash(x, y):
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(x, x, y)[0]


def group_norm(x, y):
    return torch.native_group_norm(x, y, None, 1, 4, 4, 2, 0.5)[0]


@pytest.mark.parametrize(("kernel", "shape"), [(flash, (1, 4, 2, 2)), (group_norm, (4,))])
def test_a_kernel_that_assumes_unit_strides_is_undefined_on_an_expanded_axis(kernel, shape):
    case = trace_case(kernel, torch.randn(1, 4, 2, 2), torch.randn(shape))
    (call,) = case.calls
    x, y = call.args
    expanded = replace(y, layout=replace(y.layout, strides=(*y.layout.strides[:-1], 0)))
    cases = case, replace(case, calls=(replace(call, args=(x, expanded)),))
    statuses = [judge(each, driver_for(lambda f: f), "cpu").status for each in cases]
    assert statuses == ["passed", "invalid"]
