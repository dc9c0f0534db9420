import sys
import types

import pytest
import torch
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from fusecheck import assert_matches_eager, case_inputs
from fusecheck.eager.arguments import make_arguments
from fusecheck.eager.execute import eager_function
from fusecheck.eager.tracing.inputs import Untraceable
from fusecheck.ir.case import View
from fusecheck.ir.layout import Layout
from fusecheck.ops import OPS
from fusecheck.ops.casefile import case_json, load_case
from fusecheck.ops.source import function_source
from fusecheck.ops.vocabulary import FEATURES, Vocabulary
from fusecheck.readers.pytorch import inputs as pytorch_inputs
from fusecheck.readers.pytorch.case import traced_case
from fusecheck.readers.pytorch.module import user_file
from fusecheck.strategies.campaign import campaign_case

INPUTS = "torch.arange(12.0).view(3, 4) - 5, torch.arange(1.0, 13).view(3, 4), torch.tensor([2, 0])"


def traced(body, *makers, parameters="x, y, i"):
    text = f"import torch\nimport torch.nn.functional as F\ndef f({parameters}):\n    {body}\n"
    calls = ", ".join(f"lambda: ({maker})" for maker in makers or [INPUTS])
    return traced_case(user_file(f"{text}CALLS = [{calls}]\n", "case.py", "cpu"))


SPELLED = {
    "return 2 - x, 2 / y, 2**x, 7 // (i + 1), 7 % y, 1 << i": (
        "sub div pow add floor_divide remainder bitwise_left_shift"
    ),
    "return torch.add(x, y, alpha=2), torch.rsub(x, 1)": "mul add sub",
    "return torch.sum(input=x, axis=-1, keepdims=True), x.mean()": "sum mean",
    "return x.sum(dtype=torch.float64), x.prod(), x.any(-1)": "to sum reshape prod any",
    "return x.max(1).values, x.min(0)[1], x.max(), torch.max(x, y)": "amax argmin amax maximum",
    "return x.var(1, unbiased=False), torch.var_mean(x, 0)[1]": "var var_mean_mean",
    "return F.softmax(x, dim=-1), F.relu(x), F.gelu(x), F.silu(x)": "softmax relu gelu silu",
    "return x.clamp(min=0), i.clip(max=1), x.clamp(max=y), F.relu6(x)": "clamp clamp minimum clamp",
    "return x.where(y > 3, y), x.masked_fill(mask=y > 3, value=1)": "gt where gt masked_fill",
    "return x.half(), x.type_as(i), x.to('cpu', torch.int32), x.to(i)": "to to to to",
    "return x.T, x.mT, x.movedim(0, 1), x.view(-1).detach()": "permute transpose permute reshape",
    "return x[..., None, 1::2], x[-1], x.narrow(1, 1, 2)": "unsqueeze stepped_slice select slice",
    "return x[i], x[:, i], F.embedding(i, x)": "index_select index_select embedding",
    "return x.flip(0, -1), x.roll((1, 1), (0, 1)), x.tile(2)": "flip flip roll roll repeat",
    "return x.chunk(2, -1)[1], x.split([1, 2])[0], x.unbind()[2]": "slice slice select",
    "return torch.concat((x, y), dim=-1), F.pad(x, (1, 0))": "cat pad",
    "return torch.zeros(2, 3), torch.ones_like(x), x.new_ones(2)": "full full_like full",
    "return torch.arange(4.0) * torch.tensor(2.0), torch.ones(size=(2,))": "arange full mul full",
    "return x.as_strided((2,), (3,), 1)": "as_strided slice as_strided",
    "return x @ y.t(), F.linear(x, y)": "permute matmul linear",
    "x += y; x.zero_(); x.exp_(); y.clamp_(0, 1); i |= 1": (
        "add_ fill_ exp copy_ clamp_ bitwise_or copy_"
    ),
    "F.relu(x, inplace=True); torch.mul(x, y, out=y)": "relu_ mul copy_",
    "x[1:] = y[0]; x[0] = 1; x[1:, :2] = y[:1, :1].sum()": (
        "select assign_slice select fill_ slice slice sum slice slice copy_"
    ),
    "x[i] = y[:2]; x.index_fill_(1, i, 3)": "slice assign_index full index_copy_",
    "x.scatter_(0, i.view(1, 2), 9)": "reshape full scatter_",
    "z = torch.empty_like(x); z.copy_(y); return z": "full_like copy_",
    "z = x.contiguous(); x.data.mul_(2); return z": "contiguous mul_",
}


@pytest.mark.parametrize("body", SPELLED)
def test_spellings_become_the_ops_that_a_user_would_name(body):
    assert " ".join(node.op for node in traced(body).program.nodes) == SPELLED[body]


def test_a_store_through_a_mask_is_read_as_torch_dispatches_it():
    ops = " ".join(node.op for node in traced("x[y > 3] = 0").program.nodes)
    # The first is torch 2.13's way, and the second 2.16's.
    assert ops in ("gt full where copy_", "gt masked_fill_")


GENERIC = {
    "return x.sort().values": "aten.sort.default",
    "return x.topk(2).indices": "topk aten.topk.default",
    "return x // y": "aten.floor_divide.default",
    "return F.gelu(x, approximate='tanh')": "aten.gelu.default",
    "return x * x.sum().item()": "sum mul",
    "return x + torch.tensor([1, 2, 3, 4])": "add",
    "return x[x > 0], x[i - 1]": "gt aten.index.Tensor sub aten.index.Tensor",
    "return (x + 1).t_()": "add permute",
    "torch._foreach_add_([x, y], 1)": "aten._foreach_add.Scalar copy_ copy_",
    "x.index_add_(0, i, y[:2])": "slice aten.index_add.default copy_",
    "return torch.ops.prims.convert_element_type(x, torch.int32)": "to",
}


@pytest.mark.parametrize("body", GENERIC)
def test_what_has_no_record_is_traced_too_and_survives_json(body, tmp_path):
    case = traced(body)
    assert " ".join(node.op for node in case.program.nodes) == GENERIC[body]
    (tmp_path / "case.json").write_text(case_json(case))
    assert load_case(tmp_path / "case.json") == case
    assert_matches_eager(case, backend=lambda f: f)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return x.to(torch.uint16)", "uint16"),
        ("z = x + 1; z.numpy()[0] = 0; return z", "without an ATen op"),
    ],
)
def test_the_reason_for_not_tracing_names_the_cause(body, reason):
    with pytest.raises(Untraceable, match=reason):
        traced(body)


def test_gradients_flow_in_the_trace_only_where_they_do_in_the_function():
    body = "with torch.no_grad(): z = x * 2\n    return x * z + x.detach(), z"
    case = traced(body, "torch.ones(2, requires_grad=True),", parameters="x")
    ((x,),) = case_inputs(case)
    total, z = eager_function(case.program, "cpu")(x)
    assert (torch.autograd.grad(total.sum(), x)[0].tolist(), z.requires_grad) == ([2, 2], False)


def test_layouts_and_sharing_survive_a_trip_through_json(tmp_path):
    case = traced("a.neg_()", "(t := torch.arange(9.0))[1::2], t[:1].expand(3)", parameters="a, B")
    assert [parameter.name for parameter in case.program.inputs] == ["a", "x0"]
    assert case.calls[0].args == (View(0, Layout((4,), (2,), 1)), View(0, Layout((3,), (0,))))
    assert case.calls[0].storages[0].values.literal == tuple(range(9))
    (tmp_path / "case.json").write_text(case_json(case))
    assert load_case(tmp_path / "case.json") == case


def test_calls_may_differ_in_sizes_and_numbers():
    case = traced(
        "return x[:-1] * k", "torch.ones(3), 2.5", "torch.ones(5), 4.0", parameters="x, k"
    )
    assert case.program.inputs[1].kind == "number"
    assert case.program.nodes[-1].args == ("t0", "k")


@pytest.mark.parametrize(
    ("body", "numbers"),
    [
        ("return x.view(len(x), 1, -1)[: len(x) - 1] + torch.ones(x.shape[1])", 3),
        ("return x.repeat_interleave(2)", 0),
        ("return F.avg_pool1d(x, len(x) - 1)", 1),
    ],
)
def test_calls_that_spell_out_different_sizes_share_a_program(body, numbers):
    case = traced(body, "torch.ones(3, 4)", "torch.ones(5, 6)", parameters="x")
    assert (len(case.calls), len(case.program.inputs)) == (2, 1 + numbers)
    assert_matches_eager(case, backend=lambda f: f)


def test_long_storages_become_recipes_but_indices_never_change(monkeypatch):
    monkeypatch.setattr(pytorch_inputs, "MAX_LITERALS", 10)
    case = traced("return x + y", "torch.arange(3.0, 70003), torch.rand(70000)", parameters="x, y")
    values = [storage.values for storage in case.calls[0].storages]
    assert [(v.kind, v.low, v.high) for v in values] == [("ramp", 3, 70002), ("real", 0, 1)]
    with pytest.raises(Untraceable, match="indices are too many"):
        traced("return x[i]", "torch.ones(70000), torch.randperm(70000)", parameters="x, i")


# The tracer gives a generic node for a convolution, say, and matmul for a product of integers.
TRACED = Vocabulary(features=FEATURES - {"spellings"}).restricted(
    name
    for name, op in OPS.items()
    if op.weight and not (op.decomposition or op.spatial_axes or op.cpu_only)
)


@seed(0)
@settings(max_examples=60, deadline=None, database=None)
@given(st.integers(0, 10**6))
def test_a_generated_case_survives_being_written_out_and_traced(index):
    case = campaign_case(1, index, TRACED)
    makers = types.ModuleType("generated_makers")
    makers.CALLS = [lambda call=call: make_arguments(case.program, call) for call in case.calls]
    text = "import torch\nfrom generated_makers import CALLS\ndevice = 'cuda'\n"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, makers.__name__, makers)
        back = traced_case(user_file(text + function_source(case.program), "case.py", "cpu"))
    # Squeezing an axis that is longer than 1 does nothing, and leaves no trace.
    ops = [[n.op for n in each.program.nodes if n.op != "squeeze"] for each in (back, case)]
    assert ops[0] == ops[1]
    for calls in zip(case.calls, back.calls, strict=True):
        results = []
        for program, call in zip((case.program, back.program), calls, strict=True):
            arguments = make_arguments(program, call)
            results.append([*eager_function(program, "cpu")(*arguments), *arguments])
        torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)
