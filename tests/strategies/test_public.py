import math
from random import Random

import pytest
import torch
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

import fusecheck
from fusecheck import (
    UsageError,
    assert_matches_eager,
    case_inputs,
    case_source,
    save_case,
    trace_case,
)
from fusecheck.ir.layout import layout_traits
from fusecheck.strategies import cases, inputs_for, layouts, programs, shapes, tensors, variations
from fusecheck.strategies.choices import Details
from fusecheck.strategies.lone_layouts import draw_any_shape


@given(
    cases(max_ops=4, ops=["add", "sum", "copy_"], dtypes=[torch.float16], layouts=["contiguous"])
)
def test_restrictions_hold(case):
    assert 1 <= len(case.program.nodes) <= 4
    assert {node.op for node in case.program.nodes} <= {"add", "sum", "copy_"}
    for arguments in case_inputs(case):
        for parameter, x in zip(case.program.inputs, arguments, strict=True):
            if parameter.kind == "tensor":
                assert (x.dtype, x.is_contiguous(), x.storage_offset()) == (torch.float16, True, 0)


@settings(max_examples=30)
@given(programs(min_ops=3, max_ops=5))
def test_programs_keep_their_length(program):
    assert 3 <= len(program.nodes) <= 5


TRAITS = ["permuted", "gapped", "offset", "expanded", "size-1", "0-dim", "empty", "overlapping"]


@pytest.mark.parametrize("kind", TRAITS)
@given(data=st.data())
def test_a_single_kind_always_shows(kind, data):
    assert kind in layout_traits(data.draw(layouts(kinds=[kind])))


@settings(max_examples=300)
@given(st.sets(st.sampled_from(TRAITS), min_size=2), st.data())
def test_one_of_several_kinds_always_shows(kinds, data):
    layout = data.draw(layouts(kinds=kinds))
    assert kinds & layout_traits(layout)
    assert layout.numel <= 4096


@given(layouts(shape=st.sampled_from([(3,), (3, 1)]), kinds=["size-1"]))
def test_drawn_shapes_that_suit_no_kind_are_left_out(layout):
    assert layout.sizes == (3, 1)


def test_shapes_keep_to_their_limit():
    sizes = [math.prod(draw_any_shape(Details(str(i)))) for i in range(5000)]
    assert 4000 < max(sizes) <= 4096


def test_cases_reach_max_calls():
    unshrunk = settings(phases=[Phase.generate], max_examples=1000)
    strategy = cases(max_ops=1, max_calls=10)
    case = find(strategy, lambda case: len(case.calls) >= 10, settings=unshrunk, random=Random(0))
    assert len(case.calls) == 10


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("cuda:0", "device must be"),
        (torch.device("cuda", 0), "device must be"),
        ("gpu", "device must be"),
        ("meta", "device must be"),
        (0, "device must be"),
        ("cuda", "no GPU"),
        (torch.device("cuda"), "no GPU"),
    ],
)
def test_a_device_is_checked_alike_everywhere(case_of, monkeypatch, device, message):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    case = case_of("return -x", x="torch.ones(2)")
    at_once = settings(phases=[Phase.generate])
    for use in (
        lambda: assert_matches_eager(case, lambda f: f, device=device),
        lambda: case_inputs(case, device=device),
        lambda: find(tensors(device=device), lambda _: True, settings=at_once),
    ):
        with pytest.raises(UsageError, match=message):
            use()
    assert case_inputs(case, device=torch.device("cpu"))[0][0].is_cpu


@given(tensors(shape=shapes(), dtypes=["int32"], writable=True))
def test_writable_tensors_can_be_written(x):
    expected = x + 1
    assert torch.equal(x.add_(1), expected)


def test_hypothesis_shrinks_to_something_small():
    def has_write(case):
        return any(node.written for node in case.program.nodes)

    unexplained = settings(max_examples=300, phases=[Phase.generate, Phase.shrink])
    case = find(cases(max_ops=4), has_write, settings=unexplained, random=Random(0))
    assert len(case.program.nodes) <= 2
    assert len(case.calls) == 1
    assert max(view.layout.numel for view in case.calls[0].views) <= 16


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cases(ops=["cumsun"]), "Did you mean cumsum"),
        (lambda: cases(ops="add"), r"Write \['add'\]"),
        (lambda: cases(max_ops=0), "min_ops <= max_ops"),
        (lambda: cases(ops=["sin"], dtypes=["bool"]), "no program can be built"),
        (lambda: tensors(dtypes=["float128"]), "unknown dtype"),
        (lambda: layouts(shape=(-1,)), "sizes from 0 up"),
        (lambda: cases(max_ops=2.5), "whole numbers"),
        (lambda: cases(dtypes=torch.float32), r"Write \[torch.float32\]"),
        (lambda: tensors(dtypes=torch.float32), r"Write \[torch.float32\]"),
        (lambda: tensors(device="cdua"), "device must be"),
        (lambda: layouts(kinds=["expanded"], writable=True), "writable tensor cannot be expanded"),
        (lambda: layouts(kinds=["shared"]), "cannot be shared"),
        (lambda: layouts(shape=(3,), kinds=["channels-last"]), "cannot be channels-last"),
        (lambda: save_case("case", "unwritten.json"), "must be a Case"),
        (lambda: case_source(None), "must be a Case"),
    ],
)
def test_arguments_are_checked_at_once(make, message):
    with pytest.raises(UsageError, match=message):
        make()


@given(layouts(kinds=["expanded", "channels-last"], writable=True))
def test_the_possible_kind_shows_beside_an_impossible_one(layout):
    assert len(layout.sizes) >= 4


@settings(max_examples=3)
@given(cases(max_ops=2))
def test_a_program_has_the_source_of_its_case(case):
    assert case_source(case.program) == case_source(case)


def test_dir_lists_the_public_names():
    assert dir(fusecheck) == sorted(fusecheck.__all__)


UPDATE = trace_case(lambda x, g: x.sub_(g * 0.5), torch.ones(4, 8), torch.ones(4, 8))


@settings(max_examples=25)
@given(inputs_for(UPDATE), cases(around=UPDATE, max_ops=3), variations(UPDATE))
def test_strategies_that_start_from_a_case_keep_to_it(relaid, surrounded, varied):
    assert relaid.program == UPDATE.program
    assert {"mul", "sub_"} <= {node.op for node in surrounded.program.nodes}
    for case in (relaid, surrounded, varied):
        assert case_inputs(case)


def test_tracing_leaves_the_inputs_alone_and_names_what_is_wrong():
    x = torch.ones(2)
    assert [node.op for node in trace_case(torch.Tensor.neg_, x).program.nodes] == ["neg_"]
    assert x.tolist() == [1, 1]
    with pytest.raises(UsageError, match="cannot take"):
        trace_case(lambda a, b: a + b, x)
    with pytest.raises(UsageError, match="gives no case"):
        trace_case(lambda a: a.to(torch.uint16), x)
