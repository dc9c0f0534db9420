"""Regions, custom ops, dynamic sizes, random ops and steps, from drawing to the repro."""

import json
from dataclasses import replace

import control_flow
import pytest
import torch
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from fusecheck.backends import driver_for, driver_named
from fusecheck.eager.arguments import make_arguments
from fusecheck.eager.execute import eager_function, run_source
from fusecheck.eager.trace import trace
from fusecheck.errors import InvalidCase, UsageError
from fusecheck.execution.batching import combined
from fusecheck.execution.judge import judge
from fusecheck.ir.case import (
    FALLBACK_RANDOM,
    Body,
    Case,
    Input,
    Options,
    Program,
    Storage,
    Values,
    View,
    make_node,
    unshared_call,
)
from fusecheck.ir.layout import Layout, dense_layout
from fusecheck.ops import OPS
from fusecheck.ops.casefile import case_json, parse_case
from fusecheck.ops.source import function_source
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.reduce.shrink import shrink
from fusecheck.report.repro import repro_source
from fusecheck.rewrite.regions import inlined
from fusecheck.strategies.campaign import campaign_case

AROUND = ["add", "mul", "neg", "sum", "gt", "slice", "select", "clone", "add_", "copy_", "clamp"]
CONSTRUCTS = [name for name, op in OPS.items() if op.is_construct and not op.cuda_only]
PLAIN = driver_for(control_flow.plain)


def drawn(index, *ops):
    return campaign_case(
        0, index, Vocabulary().restricted([*ops, *AROUND], ["float32", "int64", "bool"])
    )


def region(results, op, args, *bodies, written=(), **attrs):
    return replace(make_node(results, op, *args, **attrs), bodies=bodies).writing(written)


def body(inputs, *nodes, outputs=None):
    return Body(tuple(inputs.split()), nodes, outputs or (nodes[-1].target,))


def case_with(*nodes, outputs=None, calls=1, size=64, **flags):
    """On float inputs x and y, which are never zero, and a flag p that is false."""
    inputs = (Input("x", "float32", **flags), Input("y", "float32"), Input("p", "bool"))
    floats = [
        (dense_layout([size]), Storage("float32", size, Values("real", i, 1, 8))) for i in (0, 1)
    ]
    flag = dense_layout([]), Storage("bool", 1, Values("literal", literal=(False,)))
    program = Program(inputs, nodes, (nodes[-1].target,) if outputs is None else outputs)
    return Case(program, (unshared_call([*floats, flag]),) * calls)


@pytest.mark.parametrize("op", CONSTRUCTS)
@seed(0)
@settings(max_examples=3, deadline=None, database=None)
@given(st.integers(0, 10**6))
def test_a_drawn_case_is_stored_whole_and_passes_as_plain_python(op, index):
    case = drawn(index, op)
    assert parse_case(case_json(case), "case.json") == case
    assert judge(case, PLAIN, "cpu").status == "passed"


@seed(0)
@settings(max_examples=8, deadline=None, database=None)
@given(st.integers(0, 10**6))
def test_regions_mean_the_same_inlined_and_in_a_batch(index):
    cases = [drawn(index + i, "cond", "while_loop", "scan", "custom_op", "item") for i in (0, 1)]
    program, call = (batch := combined(cases)).program, batch.calls[0]
    flat, results = inlined(program, call), []
    assert not any(node.bodies for node in flat.nodes)
    for function in (run_source(function_source(program), "cpu")["f"], eager_function(flat, "cpu")):
        inputs = make_arguments(program, call)
        results.append([*control_flow.plain(function)(*inputs), *inputs])
    torch.testing.assert_close(*results, equal_nan=True)


def test_only_a_backend_that_has_them_gets_constructs():
    assert not any(map(driver_named("inductor").vocabulary().weight, CONSTRUCTS))
    for name in ("nvfuser", "thunder"):
        assert not any(map(driver_named(name).vocabulary().allows, CONSTRUCTS))
    assert [Vocabulary().on(d).allows("triton_kernel") for d in ("cpu", "cuda")] == [False, True]


def shrunk_and_reproduced(case, compiler):
    driver = driver_for(compiler)
    shrunk = shrink(case, judge(case, driver, "cpu").failure, lambda c, _: judge(c, driver, "cpu"))
    source = repro_source(shrunk.case, shrunk.failure, driver.script, "cpu", {}, 10)
    with pytest.raises(AssertionError):
        run_source(source, "cpu", {"compiler": compiler})
    run_source(source, "cpu", {"compiler": control_flow.plain})
    return shrunk


SINE = body("a b", make_node("s", "sin", "a"), make_node("t", "mul", "s", "b"))
SUM = body("a b", make_node("s", "add", "a", "b"), make_node("t", "tanh", "s"))
COND = region("c", "cond", ["p", "x", "y"], SINE, SUM)
STEP = body("a b", make_node("s", "add", "a", "b"), make_node("t", "neg", "s"), outputs=("s", "t"))


@pytest.mark.parametrize(
    ("compiler", "nodes", "op"),
    [
        (control_flow.first_branch, [COND], "cond"),
        (
            control_flow.no_turns,
            [
                region(
                    "w",
                    "while_loop",
                    ["x", "y"],
                    body(
                        "a b",
                        make_node("s", "amin", "a", dims=(0,), keepdim=False),
                        make_node("t", "lt", "s", 99),
                    ),
                    body("a b", make_node("s", "add", "a", "b"), make_node("t", "mul", "s", 2)),
                )
            ],
            "while_loop",
        ),
        (
            control_flow.always_forwards,
            [
                make_node("z", "sum", "y", dims=(0,), keepdim=False),
                region(("c", "r"), "scan", ["z", "x"], STEP, carried=1, scanned=1, reverse=True),
                make_node("o", "neg", "r"),
            ],
            "scan",
        ),
    ],
)
def test_a_region_that_matters_stays_and_is_made_smaller(compiler, nodes, op):
    case = case_with(*nodes, size=6)
    program = shrunk_and_reproduced(case, compiler).case.program
    assert [node.op for node in program.nodes] == [op]
    computing = [[n for n in p.all_nodes if n.op != "clone"] for p in (program, case.program)]
    assert len(computing[0]) < len(computing[1])


def test_a_region_that_does_not_matter_is_inlined():
    faulty = control_flow.replacing_functions({"torch.tanh": torch.sin})
    nested = region("k", "checkpoint", ["p", "x", "y"], body("p x y", COND))
    shrunk = shrunk_and_reproduced(case_with(nested), faulty)
    assert [node.op for node in shrunk.case.program.all_nodes] == ["tanh"]


DROPOUT = make_node("d", "dropout", "x", p=0.25)
DROPOUTS = [DROPOUT, make_node("e", "dropout", "y", p=0.25), make_node("o", "mul", "d", "e")]


@pytest.mark.parametrize(
    ("compiler", "symptom"),
    [
        (control_flow.backward_draws_again, "gradient of input"),
        (control_flow.unscaled_dropout, "elements are wrong"),
        (control_flow.keeps_too_few, "has the mean"),
        (control_flow.one_mask, "repeats an earlier draw"),
    ],
)
def test_what_must_hold_for_any_stream(compiler, symptom):
    case = case_with(*DROPOUTS, outputs=("d", "e", "o"), size=256, requires_grad=True)
    assert judge(case, driver_for(control_flow.other_stream), "cpu").status == "passed"
    assert symptom in shrunk_and_reproduced(case, compiler).failure.message


def test_a_use_may_see_a_draw_before_it_was_rounded():
    half = make_node("h", "full", -0.5, shape=(64,), dtype="float32")
    case = case_with(
        half, make_node("r", "rand_like", "x"), make_node("o", "add", "h", "r"), outputs=("r", "o")
    )
    assert judge(case, driver_for(control_flow.fuses_draws), "cpu").status == "passed"


def test_state_that_would_keep_its_history_is_invalid():
    case = case_with(make_node("", "add_", "x", "y"), make_node("o", "neg", "x"), persistent=True)
    x, y, p = case.program.inputs
    program = replace(case.program, inputs=(x, replace(y, requires_grad=True), p))
    assert "autograd history" in judge(replace(case, program=program), PLAIN, "cpu").reason


def test_a_gradient_may_not_need_what_is_written_after_a_checkpoint():
    shifted = body("a b", make_node("s", "add", "a", "b"), make_node("t", "sin", "s"))
    nodes = region("k", "checkpoint", ["x", "y"], shifted), make_node("", "neg_", "y")
    verdicts = (
        judge(case_with(*nodes, outputs=("k",), requires_grad=g), PLAIN, "cpu")
        for g in (False, True)
    )
    assert [verdict.status for verdict in verdicts] == ["passed", "invalid"]


@pytest.mark.lengthy
def test_an_error_counts_only_if_torchs_own_cond_runs():
    def raising(function):
        return lambda *inputs: 1 / 0

    # torch.cond refuses a result with an odd stride on an axis of size 1.
    copy = body("a b", make_node("t", "clone", "a"))
    case = case_with(region("c", "cond", ["p", "x", "y"], copy, copy))
    odd = Layout((2, 2, 1, 2), (4, 2, 7, 1))
    args = (View(0, odd), View(1, odd), case.calls[0].args[2])
    cases = case, replace(case, calls=(replace(case.calls[0], args=args),))
    assert [judge(c, driver_for(raising), "cpu").status for c in cases] == ["failed", "unsupported"]


def test_a_draw_that_is_not_returned_needs_eagers_stream():
    case = case_with(*DROPOUTS)
    seeded = replace(case, options=Options(switches=(FALLBACK_RANDOM,)))
    assert [judge(c, PLAIN, "cpu").status for c in (case, seeded)] == ["invalid", "unsupported"]
    for compiler, status in ((control_flow.plain, "passed"), (control_flow.other_stream, "failed")):
        driver = driver_for(lambda f, compiler=compiler: compiler(f))
        driver.random_settings = {}
        assert judge(seeded, driver, "cpu").status == status


def test_a_later_step_starts_from_what_the_last_one_left():
    update = region(
        (),
        "no_grad",
        ["x", "y"],
        Body(("a", "b"), (make_node("", "add_", "a", "b"),), ()),
        written=[0],
    )
    case = case_with(
        update, make_node("o", "mul", "x", "y"), calls=3, persistent=True, requires_grad=True
    )
    assert judge(case, PLAIN, "cpu").status == "passed"
    shrunk = shrunk_and_reproduced(case, control_flow.folds_parameters).case
    assert len(shrunk.calls) == 2
    assert shrunk.program.inputs[0].persistent


def test_a_functions_own_backward_is_the_right_one():
    backward = body("r g a", make_node("t", "mul", "g", 3))
    node = region("o", "autograd_function", ["x"], body("a", make_node("t", "neg", "a")), backward)
    case = case_with(node, requires_grad=True)
    derived = eager_function(inlined(case.program, case.calls[0]), "cpu")
    assert judge(case, PLAIN, "cpu").status == "passed"
    assert judge(case, driver_for(lambda f: derived), "cpu").failure.kind == "gradient"


@pytest.mark.parametrize(
    ("tag", "traced", "given", "is_kept"),
    [
        ("needs_exact_strides", (4, 1), (4, 1), True),
        ("needs_exact_strides", (4, 1), (3, 1), False),
        ("needs_fixed_stride_order", (4, 1), (3, 1), True),
        ("needs_fixed_stride_order", (4, 1), (1, 2), False),
        ("needs_contiguous_strides", (1, 2), (3, 1), True),
        ("needs_contiguous_strides", (1, 2), (1, 2), False),
    ],
)
def test_a_custom_op_sees_a_broken_promise(tag, traced, given, is_kept):
    node = region("o", "custom_op", ["x"], body("a", make_node("t", "neg", "a")), tag=tag)
    names = run_source(function_source(case_with(node).program, checks_strides=True), "cpu")
    op, x = next(v for k, v in names.items() if k.startswith("_op")), torch.zeros(8)
    if is_kept:
        op(x.as_strided((2, 3), given), traced)
    else:
        with pytest.raises(AssertionError, match=tag):
            op(x.as_strided((2, 3), given), traced)


FLAG = make_node("q", "lt", "p", 1)
LARGEST = [make_node("m", "amax", "x", dims=(0,), keepdim=False), make_node("k", "eq", "x", "m")]


@pytest.mark.parametrize(
    ("nodes", "problem"),
    [
        ([region("c", "cond", ["p", "x", "y"], SINE, Body(("a", "b"), (), ("a",)))], "an alias"),
        ([region("c", "cond", ["p", "x", "x"], SINE, SUM)], "share memory"),
        (
            [
                region(
                    "c",
                    "cond",
                    ["p", "x"],
                    *[body("a", make_node("", "neg_", "a"), make_node("t", "neg", "a"))] * 2,
                )
            ],
            "writes other operands",
        ),
        (
            [
                region(
                    "w",
                    "while_loop",
                    ["p"],
                    body("p", FLAG),
                    body("a", make_node("t", "clone", "a")),
                )
            ],
            "more than 256 turns",
        ),
        (
            [*LARGEST, make_node("s", "mask_index", "x", "k"), make_node("o", "add", "s", "y")],
            "depends on data is 1",
        ),
        (
            [make_node("r", "rand_like", "x"), make_node("o", "nonzero", "r")],
            "random numbers may decide",
        ),
    ],
)
def test_what_torch_leaves_open_is_invalid(nodes, problem):
    case = case_with(*nodes)
    with pytest.raises(InvalidCase, match=problem):
        trace(case.program, case.calls[0])


def test_a_size_that_rounding_decides_is_not_judged():
    again = make_node("e", "exp", "x"), make_node("l", "log", "e"), make_node("k", "gt", "l", "x")
    verdict = judge(case_with(*again, make_node("o", "nonzero", "k")), PLAIN, "cpu")
    assert (verdict.status, verdict.reason) == ("invalid", "rounding may decide a branch or a size")


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (lambda node: node["bodies"].pop(), "needs the bodies then, otherwise"),
        (lambda node: node["args"].pop(), "needs 1 inputs and 1 outputs"),
        (lambda node: node["bodies"][0]["outputs"].__setitem__(0, "x"), "'x' is not defined"),
        (lambda node: node["bodies"][0]["inputs"].__setitem__(0, "a=print()"), "cannot name"),
        (lambda node: node.update(op="addcmul"), "has no bodies"),
    ],
)
def test_a_broken_region_is_refused(edit, problem):
    data = json.loads(case_json(case_with(COND)))
    edit(data["program"]["nodes"][0])
    with pytest.raises(UsageError, match=problem):
        parse_case(json.dumps(data), "case.json")
