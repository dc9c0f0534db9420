"""Users' regions, custom ops, dynamic sizes, draws and steps become nodes that mean the same."""

import textwrap

import pytest

from fusecheck import assert_matches_eager
from fusecheck.eager.execute import eager_function
from fusecheck.eager.tracing.inputs import Untraceable
from fusecheck.ir.case import FALLBACK_RANDOM
from fusecheck.ops import OPS
from fusecheck.oracle.check import check_calls
from fusecheck.readers.pytorch.case import traced_case
from fusecheck.readers.pytorch.module import user_file

HEAD = """
import torch
import torch.nn.functional as F
from torch._higher_order_ops import scan
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.checkpoint import checkpoint

class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        ctx.save_for_backward(x, x.abs() < 2)
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        x, small = ctx.saved_tensors
        return gradient * small * x * ctx.factor, None

@torch.library.custom_op("mine::add_", mutates_args=["x"], tags=[torch.Tag.flexible_layout])
def add_(x: torch.Tensor, y: torch.Tensor, by: float) -> torch.Tensor:
    x.add_(y * by)
    return x.sum(0)

@torch.library.custom_op("mine::numpy", mutates_args=[])
def through_numpy(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy() * 2)
"""
X = "torch.arange(12.0).view(3, 4) - 5.25"


def traced(body, x=X, calls=1):
    text = f"{HEAD}\ndef f(x, y, n):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
    text += f"given = {x}, torch.arange(1.0, 13).view(3, 4), torch.tensor(2)\n"
    text += f"compiled = torch.compile(f)\nfor _ in range({calls}):\n    compiled(*given)\n"
    return traced_case(user_file(text, "case.py", "cpu"), spelled=True)


def constructs_of(case):
    """Having checked that eager lies within the case's bounds."""
    function = eager_function(case.program, "cpu")
    assert check_calls(case, lambda _, xs: function(*xs), "cpu", aliasing=True).status == "passed"
    return " ".join(node.op for node in case.program.all_nodes if OPS[node.op].is_construct)


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("return torch.cond(n > 1, lambda a: a + y, lambda a: a.cos(), (x,))", "cond"),
        (
            "return torch.while_loop(lambda i, a: i < n, lambda i, a: (i + 1, a * y), (n * 0, x))",
            "while_loop",
        ),
        ("return scan(lambda c, row: (c + row, c * row), y[0] * 1, x, reverse=True)", "scan"),
        ("return add_(x[1:], y[:2], 0.5)", "custom_op"),
        (
            "return x[x > 0] * 2, y.nonzero(), y.masked_select(x < 1)",
            "mask_index nonzero masked_select",
        ),
        ("k = n.item()\nx[:, k:] = 0\nreturn y[: k - 1] + 1, torch.ones(2 * k)", "item item item"),
        (
            "return F.dropout(y, 0.25) + torch.rand_like(x), torch.randint(5, (4,))",
            "dropout rand_like randint",
        ),
    ],
)
def test_a_construct_stays_one(body, ops):
    assert constructs_of(traced(body)) == ops


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        (
            "return checkpoint(lambda a: F.dropout(a * y), x, use_reentrant=False)",
            "checkpoint dropout",
        ),
        ("return Rounded.apply(x * 0.5, 3) * y", "autograd_function"),
    ],
)
def test_gradients_pass_through_a_region(body, ops):
    case = traced(body, f"({X}).requires_grad_()")
    assert case.program.has_gradients
    assert constructs_of(case) == ops
    assert (FALLBACK_RANDOM in case.options.switches) == ("dropout" in ops)


@pytest.mark.lengthy
def test_flex_attention_keeps_its_two_functions():
    case = traced(
        """
        q = (x / 8).repeat(1, 4)[None, None]
        blocks = create_block_mask(lambda b, h, i, j: i >= j, None, None, 3, 3, "cpu")
        bias = y[0] / 4
        return flex_attention(q, q * 2, q + 1, lambda s, b, h, i, j: s + bias[j], blocks)
        """
    )
    assert constructs_of(case) == "flex_attention"
    assert len(case.program.nodes[-1].bodies) == 2


def test_a_custom_op_keeps_its_tag_and_what_it_writes():
    case = traced("return add_(x, y, 2.0)")
    (node,) = case.program.nodes
    assert (node.keywords, node.written) == ({"tag": "flexible_layout"}, ("x",))
    assert_matches_eager(case, backend=lambda function: function)


def test_a_kernel_that_is_not_made_of_ops_has_no_trace():
    with pytest.raises(Untraceable, match="uses mine"):
        traced("return through_numpy(x)")


def test_counts_stay_data_where_the_results_size_is_given():
    case = traced("return x.repeat_interleave(n * torch.arange(3), 0, output_size=6)")
    assert any("repeat_interleave" in node.op for node in case.program.nodes)
    assert [parameter.name for parameter in case.program.inputs] == ["x", "y", "n"]
    assert not constructs_of(case)


def test_a_draw_in_another_layout_is_refused_for_its_true_reason():
    with pytest.raises(Untraceable, match=r"draws random numbers with aten\.rand_like"):
        traced("return torch.rand_like(x.t(), memory_format=torch.contiguous_format)")


def test_what_each_call_updates_persists():
    case = traced("x.sub_(y * 0.5)\nreturn x.sum()", calls=3)
    assert [p.name for p in case.program.inputs if p.persistent] == ["x"]
