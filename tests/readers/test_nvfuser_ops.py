"""What each nvFuser op is read as, against PyTorch written by hand."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from fusecheck.eager.arguments import make_arguments
from fusecheck.eager.execute import eager_function
from fusecheck.eager.trace import trace
from fusecheck.readers.nvfuser.script import read_nvfuser_script

INPUTS = """
inputs = [
    torch.randn(3, 4, device="cuda"),
    torch.randn(3, 4, device="cuda").half(),
    torch.randint(-9, 10, (3, 4), dtype=torch.int32, device="cuda"),
    torch.testing.make_tensor((3, 4), dtype=torch.int64, device="cuda:0"),
]
"""


def script_for(expression):
    return f"""{INPUTS}
with FusionDefinition() as fd:
    x, h, n, i = map(fd.from_pytorch, inputs)
    o = fd.ops
    fd.add_output({expression})
fd.execute(inputs)
"""


def run(case):
    trace(case.program, case.calls[0])  # Raises if the result is undefined.
    arguments = make_arguments(case.program, case.calls[0])
    return arguments, eager_function(case.program, "cpu")(*arguments)


MEANINGS = [
    ("o.add(h, h)", "h.float() * 2"),
    ("o.neg(h)", "-h.float()"),
    ("o.abs(h)", "h.abs()"),
    ("o.exp(n)", "n.float().exp()"),
    ("o.mul(n, 2.5)", "n.double() * 2.5"),
    ("o.sub(2, x)", "2 - x"),
    ("o.where(o.gt(x, 0), 1.0, 2.0)", "2 - (x > 0).double()"),
    ("o.where(o.gt(x, 0), h, -1e30)", "h.masked_fill(x <= 0, -torch.inf)"),
    ("o.add(x, o.sum(o.cast(x, DataType.Double)))", "x.double() + x.double().sum()"),
    ("o.add(x, o.full([], 2.0, DataType.Double))", "x + 2"),
    ("o.div(i, n)", "(i / n).trunc().long()"),
    ("o.truediv(n, 4)", "n / 4"),
    ("o.mod(n, 4)", "n.fmod(4)"),
    ("o.remainder(7, n)", "7 % n"),
    ("o.maximum(x, 0.5)", "x.clamp(min=0.5)"),
    ("o.bitwise_left_shift(i, n)", "i * 2**n"),
    ("o.logical_and(n, x)", "(n != 0) & (x != 0)"),
    ("o.clamp(n, None, 2)", "n.clamp(max=2)"),
    ("o.threshold(x, 0.5, 7)", "torch.where(x > 0.5, x, 7)"),
    ("o.lerp(x, h, 0.25)", "x + (h - x) / 4"),
    ("o.lerp(x, 1.0, 0.25)", "x.double() * 0.75 + 0.25"),
    ("o.addcmul(x, x, h, 2)", "x + 2 * x * h.float()"),
    ("o.add_alpha(x, n, 3)", "x + 3 * n"),
    ("o.imag(o.mul(o.complex(x, x), 2j))", "2 * x"),
    ("o.mul(x, o.reciprocal(o.cast(x.size(-1), DataType.Double)))", "x / 4"),
    ("o.sum(n, [-1], True)", "n.sum(1, keepdim=True)"),
    ("o.sum(n, dim=0, dtype=DataType.Int32)", "n.sum(0).int()"),
    ("o.prod(x, [0, 1])", "x.prod()"),
    ("o.min(h, axes=[0], dtype=DataType.Null)", "h.amin(0)"),
    ("o.var(x, [1], 0)", "x.var(1, correction=0)"),
    ("o.sub(*o.var_mean(x, [0]))", "x.var(0) - x.mean(0)"),
    ("o.welford(x, [1])[1]", "(x - x.mean(1, keepdim=True)).square().sum(1)"),
    ("o.cumsum(n, -1)", "n.cumsum(1).int()"),
    ("o.topk(x, 2, sorted=True)[0]", "x.topk(2).values"),
    ("o.topk(x, 2, 0, False, True)[1]", "x.topk(2, 0, largest=False).indices"),
    ("o.argsort(n, 1, True, True)", "n.argsort(dim=1, descending=True, stable=True)"),
    ("o.matmul(x, o.permute(x, [-1, 0]))", "x @ x.T"),
    ("o.linear(x, x, o.sum(x, [1]))", "x @ x.T + x.sum(1)"),
    ("o.broadcast_in_dim(x, [3, 2, -1], [0, 2])", "torch.stack([x, x], 1)"),
    ("o.broadcast_in_dim(o.sum(x, [0]), x.shape(), [1])", "x.sum(0).repeat(3, 1)"),
    ("o.squeeze(o.broadcast_in_dim(x, [5, 3, 1, 4], [1, 3]), [0, 2], True)", "x"),
    ("o.reshape(x, [3, 4], [2, -1])", "x.view(2, 6)"),
    ("o.slice(x, [1, 0], [2, 99])", "x[1:2]"),
    ("o.stride_order(o.reshape(x, [2, 3, 2]), [0, 2, 1])", "x.view(2, 3, 2)"),
    ("o.pad(x, [1, -1, 0, 2], 5.0)", "F.pad(x[:, :3], (1, 0, 0, 2), value=5)"),
    ("o.cat([o.pad(x, [0, 4]), o.pad(o.neg(x), [4, 0])], -1, 1)", "torch.cat([x, -x], 1)"),
    ("o.triu(x, 1)", "x.triu(1)"),
    ("o.select(x, 2, 1)", "x[:, 2]"),
    ("o.index_select(x, o.reshape(n, [12]), 0)", "x[n.flatten()]"),
    ("o.index_select(x, o.reshape(i, [1, 12]), 1)", "x[:, i.flatten()]"),
    ("o.take_along_axis(x, i, -1)", "x.gather(1, i)"),
    ("o.gather(x, o.add(i, 0), 0)", "x.gather(0, i)"),
    ("o.scatter(x, i, o.neg(x), 0)", "x.scatter(0, i, -x)"),
    ("o.scatter(x, o.slice(i, [0, 0], [3, 2]), 9.0, 1)", "x.scatter(1, i[:, :2], 9.0)"),
    ("o.embedding_fwd(i, x)", "x[i]"),
    ("o.iota(3, 5, -2, DataType.Int32)", "torch.tensor([5, 3, 1]).int()"),
    ("o.iota(3, 0.5, 0.25, DataType.Half)", "torch.tensor([0.5, 0.75, 1]).half()"),
    ("o.full([o.mul(x.size(0), 2)], 2.7, DataType.Int)", "torch.tensor([2] * 6)"),
]


@pytest.mark.parametrize(("expression", "meaning"), MEANINGS)
def test_op_means_what_nvfuser_computes(expression, meaning):
    arguments, (got,) = run(read_nvfuser_script(script_for(expression), "s.py").case)
    expected = eval(meaning, {"torch": torch, "F": F, **dict(zip("xhni", arguments, strict=True))})
    torch.testing.assert_close(got, expected)


def test_writes_have_no_order_and_a_returned_input_shows_its_new_contents():
    script = """
inputs = [torch.randn(3, 3), torch.randn(3, 3)]
with FusionDefinition() as fd:
    a, b = map(fd.from_pytorch, inputs)
    fd.add_output(b, a)
    fd.add_output(fd.ops.permute(a, [1, 0]), b)
    fd.add_output(a)
    fd.add_output(fd.ops.reshape(a, [9]))
    fd.add_output(fd.ops.neg(b))
"""
    case = read_nvfuser_script(script, "s.py").case
    old_a, old_b = make_arguments(case.program, case.calls[0])
    arguments, outputs = run(case)
    torch.testing.assert_close(arguments, [old_b, old_a.T])
    torch.testing.assert_close(outputs, (old_b, old_a.flatten(), -old_b))


def test_scatter_indices_are_unique_when_the_stride_is_a_multiple_of_the_size():
    script = """
inputs = [torch.randn(4, 4), torch.randint(0, 10, (4, 4))]
with FusionDefinition() as fd:
    x, i = map(fd.from_pytorch, inputs)
    fd.add_output(fd.ops.scatter(x, i, x, 0))
"""
    (_, index), _ = run(read_nvfuser_script(script, "s.py").case)
    assert index.sort(0).values.T.tolist() == [[0, 1, 2, 3]] * 4


CHAIN = {
    "o.add({}, 1.5)": lambda t: t.float() + 1.5,
    "o.cast({}, DataType.BFloat16)": lambda t: t.bfloat16(),
    "o.relu({})": torch.relu,
    "o.permute({}, [1, 0])": lambda t: t.T,
    "o.max({}, [0], True)": lambda t: t.amax(0, keepdim=True),
    "o.pad({}, [1, 0])": lambda t: F.pad(t, (1, 0)),
    "o.slice({}, [0, 0], [2, 3])": lambda t: t[:2, :3],
    "o.reshape({}, [-1, 1])": lambda t: t.reshape(-1, 1),
    "o.stride_order({}, [0, 1])": lambda t: t,
}


@seed(0)
@settings(max_examples=40, deadline=None, database=None)
@given(st.lists(st.sampled_from(sorted(CHAIN)), max_size=6))
def test_a_chain_of_ops_is_read_right_and_its_definition_reads_the_same(chain):
    expression = "h"
    for link in chain:
        expression = link.format(expression)
    script = read_nvfuser_script(script_for(expression), "s.py")
    (_, expected, _, _), (got,) = run(script.case)
    for link in chain:
        expected = CHAIN[link](expected)
    torch.testing.assert_close(got, expected, rtol=0, atol=0)
    assert read_nvfuser_script(script.definition + INPUTS, "again.py") == script
