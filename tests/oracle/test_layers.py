"""Layers and the other ops with a dot in their name, from the generator to the oracle."""

import functools
from dataclasses import replace

import pytest
import torch
from backward_faults import FAULTS
from correct import NUMERICALLY_DIFFERENT, identity
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from fusecheck import UsageError, case_source
from fusecheck.backends import driver_for, driver_named
from fusecheck.backends.nvfuser.lower import lower
from fusecheck.eager.execute import eager_function
from fusecheck.eager.trace import trace, written_inputs
from fusecheck.errors import InvalidCase
from fusecheck.execution.executor import Executor, Target
from fusecheck.execution.judge import judge
from fusecheck.ir.case import (
    Case,
    Input,
    Node,
    Program,
    Storage,
    Values,
    fitted_call,
    make_node,
    unshared_call,
)
from fusecheck.ir.layout import dense_layout
from fusecheck.ops import OPS
from fusecheck.ops.casefile import case_json, parse_case
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.oracle.check import check_calls
from fusecheck.reduce.shrink import shrink
from fusecheck.rewrite.decompose import decomposed, possible_parts
from fusecheck.rewrite.edits import without_writes
from fusecheck.rewrite.input_edits import without_gradients
from fusecheck.settings import settle
from fusecheck.strategies.builder import Builder
from fusecheck.strategies.choices import Details
from fusecheck.strategies.forms import add_op
from fusecheck.strategies.gradients import with_gradients
from fusecheck.strategies.swarm import draw_swarm

COMPOUND = [n for n, op in OPS.items() if op.weight and (op.decomposition or op.spatial_axes)]
COMPOUND.append("integer_matmul")
NVFUSER = driver_named("nvfuser").vocabulary()
needs_gpu = pytest.mark.skipif(not torch.cuda.device_count(), reason="these kernels need a GPU")


@functools.cache
def lone(op, key=0, dtype=None):
    """A case whose last op is `op`, as its form draws it. With a `dtype`, on plain reals."""
    for attempt in range(100):
        choose = Details(f"{op}/{key}/{attempt}")
        swarm = draw_swarm(choose, choose, Vocabulary(), slow=False)
        swarm = replace(swarm, dtypes=[dtype], values="real") if dtype else swarm
        b = Builder(choose, replace(swarm, palette=[3, 4, 6]), max_ops=4)
        with b.attempt():
            add_op(b, {op: 1})
        if b.nodes:
            inputs, arguments = zip(*b.inputs, strict=True) if b.inputs else ((), ())
            program = Program(inputs, tuple(b.nodes), b.nodes[-1].results)
            return Case(program, (unshared_call(list(arguments)),))
    raise AssertionError(f"the form of {op} fits nothing")


def built(node, dtype="float32", **tensors):
    """A case of one node. Each keyword gives an input's nested values."""
    data = {name: torch.tensor(values) for name, values in tensors.items()}
    arguments = [
        (
            dense_layout(x.shape),
            Storage(dtype, x.numel(), Values("literal", literal=tuple(x.flatten().tolist()))),
        )
        for x in data.values()
    ]
    program = Program(tuple(Input(name, dtype) for name in data), (node,), node.results)
    return Case(program, (unshared_call(arguments),))


def failures(case, function):
    return check_calls(case, lambda _, xs: function(*xs), "cpu", aliasing=True).failures


def training(*args):
    attrs = (("eps", 1e-5), ("momentum", 0.5))
    node = Node(("y",), "batch_norm_training", args, attrs, (1, 2))
    return built(node, x=[[1.0], [3.0]], mean=[4.0], variance=[6.0])


@pytest.mark.parametrize("op", COMPOUND)
def test_an_op_is_saved_whole_and_agrees_with_its_parts(op):
    for key in range(2):
        case = lone(op, key)
        assert parse_case(case_json(case), "case.json") == case
        in_parts = decomposed(case)
        assert failures(case, eager_function(in_parts.program, "cpu")) == ()
        if OPS[op].decomposition:
            added = in_parts.program.nodes[len(case.program.nodes) - 1 :]
            assert {node.op for node in added} <= possible_parts(op)


@seed(0)
@settings(max_examples=60, deadline=None, database=None)
@given(st.sampled_from(COMPOUND), st.integers(0, 10**6), st.sampled_from(NUMERICALLY_DIFFERENT))
def test_correct_compilers_pass_with_gradients(op, key, compiler):
    case = with_gradients(Details(str(key)), lone(op, key))
    assert judge(case, driver_for(compiler), "cpu").status == "passed"


@pytest.mark.parametrize("op", [op for op in COMPOUND if OPS[op].family == "layer"])
def test_a_layers_bounds_catch_an_error_of_one_percent(op):
    case = lone(op, 1, "float64")
    eager = eager_function(case.program, "cpu")
    written = written_inputs(case.program, trace(case.program, case.calls[0]))

    def off(*inputs):
        outputs = eager(*inputs)
        for name in written:
            inputs[case.program.input_names.index(name)].mul_(1.01)
        return tuple(output * 1.01 + 1e-3 for output in outputs)

    assert failures(case, off)


@pytest.mark.parametrize(
    ("mean", "variance", "wrong"),
    [(3, 4, []), (4, 4, ["mean"]), (3, 6, ["variance"]), (3, 3.5, ["variance"])],
)
def test_running_statistics_are_checked(mean, variance, wrong):
    def compiled(x, running_mean, running_variance):
        running_mean.fill_(mean), running_variance.fill_(variance)
        return (torch.nn.functional.batch_norm(x, None, None, training=True),)

    found = failures(training("x", "mean", "variance"), compiled)
    assert [(failure.kind, failure.value) for failure in found] == [("mutation", n) for n in wrong]


def test_without_its_writes_batch_norm_returns_its_new_statistics():
    program = without_writes(training("x", "mean", "variance")).program
    inputs = torch.tensor([[1.0], [3.0]]), torch.tensor([4.0]), torch.tensor([6.0])
    assert [x.item() for x in eager_function(program, "cpu")(*inputs)[1:]] == [3, 4]
    assert [x.item() for x in inputs[1:]] == [4, 6]


def test_an_op_may_not_update_one_tensor_twice():
    case = training("x", "mean", "mean")
    with pytest.raises(InvalidCase, match="overlaps a target"):
        trace(case.program, case.calls[0])


def test_a_query_that_attends_to_nothing_must_give_zeros():
    op, hidden = "aten.scaled_dot_product_attention", [[-torch.inf] * 2, [0.0, -torch.inf]]
    node = make_node("y", op, "x", "x", "x", "mask", is_causal=False)
    case = built(node, x=[[1.0], [2.0]], mask=hidden)
    assert failures(case, lambda *_: (torch.tensor([[0.0], [1.0]]),)) == ()
    assert failures(case, lambda *_: (torch.tensor([[torch.nan], [1.0]]),))


def test_a_convolution_may_skip_its_padding_or_multiply_it():
    window = {"stride": (2,), "padding": (1,), "dilation": (1,), "groups": 1}
    node = make_node("y", "aten.conv1d", "x", "w", **window)
    case = built(node, x=[[2.0]], w=[[[torch.inf, 3.0]], [[1.0, 3.0]]])
    for first, second, passes in ((6, 6, True), (torch.nan, 6, True), (6, 6.001, False)):
        result = torch.tensor([[first], [second]], dtype=torch.float32)
        assert (failures(case, lambda *_, y=result: (y,)) == ()) == passes


@pytest.mark.parametrize(("dtype", "large", "known"), [("int8", 99, True), ("int32", 2**16, False)])
def test_a_product_of_narrow_integers_wraps_and_a_wide_one_is_unknown(dtype, large, known):
    case = built(make_node("y", "integer_matmul", "x", "x"), dtype, x=[[large]])
    assert bool(failures(case, lambda x: (x @ x + 1,))) == known


def test_integer_products_are_drawn_for_the_cpu_alone():
    on_cpu = settle(["aot_eager"], "cpu")
    both = on_cpu, replace(on_cpu, device="cuda")
    assert [each.vocabulary("aot_eager").weight("integer_matmul") for each in both] == [1, 0]


def test_nvfuser_lacks_only_the_spatial_layers_and_integer_products():
    lacking = {op for op in COMPOUND if not NVFUSER.weight(op)}
    assert lacking == {"integer_matmul", *(op for op in COMPOUND if OPS[op].spatial_axes)}
    for op in sorted(set(COMPOUND) - lacking):
        assert "fd.add_output(" in lower(lone(op, dtype="float32")).definitions[0][-1]


def test_operands_that_are_left_out_leave_no_trace_in_the_source():
    case = built(
        make_node("y", "aten.group_norm", "x", "w", groups=1, eps=0.5), x=[[1, 2]], w=[1, 2]
    )
    assert "group_norm(x, 1, weight=w, eps=0.5)" in case_source(case)


def test_a_choice_holds_only_its_own_words():
    case = built(make_node("y", "aten.l1_loss", "x", "x", reduction="sum"), x=[1.0])
    with pytest.raises(UsageError, match="must be one of mean, sum, none"):
        parse_case(case_json(case).replace('"sum"', '"exit()"'), "case.json")


@pytest.mark.parametrize(
    ("fault", "op", "kind"),
    [
        ("running_variance_is_not_updated", "batch_norm_training", "mutation"),
        ("running_variance_is_biased", "batch_norm_training", "mutation"),
        ("average_pool_counts_its_padding_wrongly", "aten.avg_pool2d", "value"),
        ("convolution_drops_its_bias", "aten.conv2d", "value"),
        ("batch_norm_backward_holds_its_statistics_fixed", "batch_norm_training", "gradient"),
    ],
)
def test_a_planted_fault_is_shrunk_to_its_layer(fault, op, kind):
    def check(case, repeats=1):
        return judge(case, driver_for(FAULTS[fault]), "cpu", repeats=repeats)

    cases = (with_gradients(Details(""), lone(op, key)) for key in range(30))
    cases = cases if kind == "gradient" else map(without_gradients, cases)
    case, failure = next((case, failure) for case in cases if (failure := check(case).failure))
    shrunk = shrink(case, failure, check)
    assert ([node.op for node in shrunk.case.program.nodes], shrunk.failure.kind) == ([op], kind)


@pytest.mark.parametrize(("op", "status"), [("add", "passed"), ("mul", "invalid")])
def test_gradients_are_undefined_if_batch_norm_overwrites_a_saved_tensor(op, status):
    case = training("x", "mean", "variance")
    x, *statistics = case.program.inputs
    nodes = (make_node("z", op, "x", "mean"), *case.program.nodes)
    program = Program((replace(x, requires_grad=True), *statistics), nodes, ("y", "z"))
    assert judge(replace(case, program=program), driver_for(identity), "cpu").status == status


@pytest.mark.parametrize(("stride", "status"), [(1, "passed"), (0, "invalid")])
def test_gradients_are_undefined_if_batch_norm_has_a_strided_vector(stride, status):
    (node,) = training("x", "mean", "variance").program.nodes
    node, pair = replace(node, args=(*node.args, "weight")), [4.0, 6.0]
    case = built(node, x=[[1.0, 2.0], [3.0, 5.0]], mean=pair, variance=pair, weight=pair)
    x, *vectors = case.program.inputs
    *args, weight = case.calls[0].args
    weight = replace(weight, layout=replace(weight.layout, strides=(stride,)))
    program = replace(case.program, inputs=(replace(x, requires_grad=True), *vectors))
    case = replace(case, program=program, calls=(replace(case.calls[0], args=(*args, weight)),))
    assert judge(case, driver_for(identity), "cpu").status == status


@pytest.mark.parametrize(
    ("layout", "tracked", "status"),
    [
        ("channels_last", False, "invalid"),
        ("channels_last", True, "passed"),
        ("contiguous_format", False, "passed"),
    ],
)
def test_gradients_are_undefined_where_group_norm_would_crash(case_of, layout, tracked, status):
    x = f"torch.randn(2, 4, 3, 3).to(memory_format=torch.{layout}).requires_grad_()"
    body = "return torch.native_group_norm(x, w, None, 2, 4, 9, 2, 0.5)[0]"
    case = case_of(body, x=x, w="torch.ones(4, requires_grad=True)")
    first, weight = case.program.inputs
    inputs = replace(first, requires_grad=tracked), weight
    case = replace(case, program=replace(case.program, inputs=inputs))
    assert judge(case, driver_for(identity), "cpu").status == status


@needs_gpu
@pytest.mark.parametrize(("stride", "status"), [(1, "passed"), (2, "invalid")])
def test_cudnns_lost_update_of_strided_statistics_is_no_fault_of_ours(stride, status):
    (node,) = training("x", "mean", "variance").program.nodes
    node, pair = replace(node, args=(*node.args, "weight", "weight")), [4.0, 6.0]
    x = [[[1.0], [2.0]], [[3.0], [5.0]]]
    case = built(node, x=x, mean=pair, variance=pair, weight=pair)
    x, mean, *others = case.calls[0].args
    mean = replace(mean, layout=replace(mean.layout, strides=(stride,)))
    case = replace(case, calls=(fitted_call([x, mean, *others], case.calls[0].storages),))
    assert judge(case, driver_for(identity), "cuda").status == status


@needs_gpu
@pytest.mark.parametrize("offsets", [[1], [0, 1]])
def test_a_crash_of_eagers_kernel_in_the_reference_is_put_down_to_eager(offsets):
    node = make_node("y", "aten.scaled_dot_product_attention", "q", "k", "q", is_causal=True)
    layout = dense_layout((1, 1, 512, 512))
    storage = Storage("float32", layout.numel + 1, Values("whole"))
    keys = [replace(layout, offset=offset) for offset in offsets]
    calls = tuple(unshared_call([(layout, storage), (key, storage)]) for key in keys)
    case = Case(Program((Input("q", "float32"), Input("k", "float32")), (node,), ("y",)), calls)
    with Executor(Target("aot_eager", "cuda", 120)) as checker:
        assert checker.check(case).reason == "eager on cuda crashes too"
