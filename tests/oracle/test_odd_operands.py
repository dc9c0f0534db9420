"""What seeds and variations give ops, and their own forms never do."""

from dataclasses import replace

import pytest
import torch
from correct import reordered_sums

from fusecheck import trace_case
from fusecheck.backends import driver_for
from fusecheck.errors import UsageError
from fusecheck.execution.judge import judge
from fusecheck.ir.case import make_node
from fusecheck.rewrite.edits import with_node
from fusecheck.rewrite.input_edits import retyped

X = torch.linspace(0.5, 2, 24).view(4, 6)
F = torch.nn.functional


def statuses(case):
    """On eager, and on a compiler that negates the result."""

    def wrong(function):
        return lambda *inputs: tuple(
            (-x.to(torch.complex128)).to(x.dtype) for x in function(*inputs)
        )

    return [judge(case, driver_for(each), "cpu").status for each in (lambda f: f, wrong)]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.fft.ifft(x, dim=0),
        lambda x: torch.complex(x.sin(), x.cos()).conj() * 2,
        lambda x: torch.complex(x.sin(), x.cos()).conj().imag + 1,
        lambda x: torch.cat([x.to(torch.float8_e5m2)] * 2),
        lambda x: F.scaled_dot_product_attention(x, x.expand(3, 4, 6), x),
        lambda x: F.avg_pool1d((9 * x).long(), 2),
        lambda x: torch.complex(x, x).add_(x.double() / 3),
        lambda x: x.long().add_((9 * x).char(), alpha=127),
    ],
)
def test_eager_passes_and_a_wrong_result_does_not(function):
    assert statuses(trace_case(function, X)) == ["passed", "failed"]


@pytest.mark.parametrize("body", ["return x.mean(0)", "x.add_(1); return x.clone()"])
def test_a_record_on_a_dtype_that_its_rule_may_not_cover(case_of, body):
    case = retyped(case_of(body, x="torch.ones(4, 6)"), {"float32": "complex128"})
    assert statuses(case) == ["passed", "failed"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_a_bit_cast_to_another_size(case_of, dtype):
    case = case_of("return x.view(torch.int32).t()", x="torch.arange(1.0, 25).view(4, 6)")
    case = with_node(case, 0, case.program.nodes[0].with_attrs(dtype=dtype))
    assert statuses(case) == ["passed", "failed"]


def test_two_statistics_in_one_tensor_have_no_one_answer():
    with pytest.raises(UsageError, match="overlaps a target"):
        trace_case(lambda x, s: F.batch_norm(x, s, s, training=True), X, torch.ones(6))


def test_the_sign_of_a_summed_zero_does_not_decide_a_gradient_at_a_pole(case_of):
    case = case_of("return torch.rsqrt(x.mean(1))", x="torch.full((2, 3), -0.0).requires_grad_()")
    assert case.program.has_gradients
    assert judge(case, driver_for(reordered_sums), "cpu").status == "passed"


def test_the_order_of_a_0_dim_tensor_is_known():
    case = trace_case(lambda x: x.sort(0), X[0])
    call = case.calls[0]
    (view,) = call.args
    view = replace(view, layout=replace(view.layout, sizes=(), strides=()))
    assert statuses(replace(case, calls=(replace(call, args=(view,)),))) == ["passed", "failed"]


def test_a_draw_in_other_words_than_its_records_is_invalid():
    case = trace_case(lambda x: -x, X)
    spelled = make_node(case.program.nodes[0].target, "torch.rand_like", "x", arguments="{0}")
    assert (
        statuses(with_node(case, 0, replace(spelled, args=case.program.input_names)))
        == ["invalid"] * 2
    )


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_a_loss_that_keeps_the_narrower_dtype(reduction):
    case = trace_case(lambda x, y: F.huber_loss(x, y, reduction=reduction), X / 3, X.double())
    node = make_node("loss", "aten.huber_loss", "x0", "x1", reduction=reduction, delta=1.0)
    names = case.program.input_names
    program = replace(case.program, nodes=(replace(node, args=names),), outputs=("loss",))
    case = retyped(replace(case, program=program), {"float32": "float16"})
    assert statuses(case) == ["passed", "failed"]


@pytest.mark.parametrize(
    ("first", "last", "x"),
    [
        (("exp",), ("pow", float("nan")), torch.arange(3.0)),
        (("square",), ("threshold", -2, 0.5), torch.tensor([2**31 - 1, 2**12 + 1, 3]).int()),
        (("square",), ("aten.copysign", "y"), torch.tensor([2**31 - 1, 0, 3]).int()),
        (("clone",), ("aten.copysign", "y"), torch.tensor([200, 0, 3], dtype=torch.uint8)),
    ],
    ids=["one to the power NaN", "a float limit", "an unknown integer's sign", "an unsigned one's"],
)
def test_eager_is_within_the_bounds_of(first, last, x):
    case = trace_case(lambda x, y: (x + 1, y + 1), x, -torch.ones(3))
    x, y = case.program.input_names
    operands = [y if each == "y" else each for each in last[1:]]
    nodes = make_node("a", *first, x), make_node("b", last[0], "a", *operands)
    case = replace(case, program=replace(case.program, nodes=nodes, outputs=("b",)))
    assert judge(case, driver_for(lambda f: f), "cpu").status == "passed"
