import pytest
import torch
from hypothesis import find, given, settings

import fusecheck
from fusecheck import UsageError, case_inputs, case_source, register_op, save_case
from fusecheck.ir.layout import layout_traits
from fusecheck.ops import OPS
from fusecheck.strategies import cases, layouts, programs, shapes, tensors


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


@given(layouts(kinds=["expanded"]))
def test_a_single_kind_always_shows(layout):
    assert "expanded" in layout_traits(layout)


@given(tensors(shape=shapes(), dtypes=["int32"], writable=True))
def test_writable_tensors_can_be_written(x):
    expected = x + 1
    assert torch.equal(x.add_(1), expected)


def test_hypothesis_shrinks_to_something_small():
    def has_write(case):
        return any(not node.name for node in case.program.nodes)

    case = find(cases(max_ops=4), has_write, settings=settings(max_examples=300))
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
        (lambda: tensors(device="cdua"), "'cdua' is no device"),
        (lambda: layouts(kinds=["expanded"], writable=True), "writable tensor cannot be expanded"),
        (lambda: layouts(kinds=["shared"]), "cannot be shared"),
        (lambda: layouts(shape=(3,), kinds=["channels-last"]), "cannot be channels-last"),
        (lambda: save_case("case", "unwritten.json"), "must be a Case"),
        (lambda: case_source(None), "must be a Case"),
        (lambda: register_op("mine", "-{0}", ulps=-1), "ulps must be"),
        (lambda: register_op("mine", "-{0}", ulps="4"), "ulps must be"),
        (lambda: register_op("mine", "-{0}", dtypes=[]), "at least one dtype"),
        (lambda: register_op("mine", "-{0}", dtypes=torch.float32), "must be a list"),
        (lambda: register_op("mine", "torch.sinn({0})"), "no attribute 'sinn'"),
        (lambda: register_op("mine", "{0}.sum()"), "its operands' shape"),
        (lambda: register_op("add", "{0} - {1}"), "is taken"),
        (lambda: register_op("aten.hypot", "{0} - {1}"), "not a lower-case name"),
    ],
)
def test_arguments_are_checked_at_once(make, message):
    with pytest.raises(UsageError, match=message):
        make()


@given(layouts(kinds=["expanded", "channels-last"], writable=True))
def test_the_possible_kind_shows_beside_an_impossible_one(layout):
    assert len(layout.sizes) >= 4


def test_an_op_that_needs_a_gpu_can_be_registered(monkeypatch):
    def kernel(x):
        raise RuntimeError("x must be a CUDA tensor")

    monkeypatch.setattr(torch, "my_kernel", kernel, raising=False)
    register_op("my_kernel", "torch.my_kernel({0})")
    assert OPS.pop("my_kernel")


@settings(max_examples=3)
@given(cases(max_ops=2))
def test_a_program_has_the_source_of_its_case(case):
    assert case_source(case.program) == case_source(case)


def test_dir_lists_the_public_names():
    assert dir(fusecheck) == sorted(fusecheck.__all__)
