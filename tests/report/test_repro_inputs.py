"""A compiler cannot tell a repro's inputs from the harness's, so it fails on both or on neither."""

import ctypes

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fusecheck.backends import driver_for
from fusecheck.eager.execute import run_source
from fusecheck.execution.judge import judge
from fusecheck.ir.case import Call, Case, Input, Program, Storage, Values, View
from fusecheck.ir.layout import Layout, dense_layout
from fusecheck.ir.verdict import Failure
from fusecheck.oracle.memory import GUARD_BYTE
from fusecheck.report.repro import repro_source


def traits(x):
    if x is None:
        return None
    layout = x.dtype, x.shape, x.stride(), x.storage_offset(), x.untyped_storage().nbytes()
    autograd = x._is_view(), x._version, x.requires_grad, x.is_leaf, x.is_inference()
    return *layout, x.data_ptr() % 64, *autograd, traits(x._base)


@st.composite
def returned_inputs(draw):
    dtype = draw(st.sampled_from(["float32", "bfloat16", "int8", "bool", "complex64"]))
    layout = dense_layout(tuple(draw(st.lists(st.sampled_from([0, 1, 2, 11]), max_size=3))))
    if draw(st.booleans()):
        strides = tuple(draw(st.integers(0, 12)) for _ in layout.sizes)
        layout = Layout(layout.sizes, strides, draw(st.integers(0, 3)))
    values = Values(draw(st.sampled_from(["whole", "real", "extreme", "wide", "ramp"])))
    storage = Storage(dtype, layout.extent + draw(st.sampled_from([0, 0, 5])), values)
    names = ("a", "b")[: draw(st.integers(1, 2))]
    tracked = dtype == "float32" and draw(st.booleans())
    program = Program(tuple(Input(n, dtype, requires_grad=tracked) for n in names), (), names)
    return Case(program, (Call((View(0, layout),) * len(names), (storage,)),))


def repeated_block():
    storage = Storage("int8", 2**24 + 100, Values("ramp"))
    call = Call((View(0, Layout((2,), (1,), 0)),), (storage,))
    return Case(Program((Input("a", "int8"),), (), ("a",)), (call,))


@settings(max_examples=80)
@given(returned_inputs(), st.booleans())
@example(repeated_block(), False)
def test_both_give_the_compiler_the_same_inputs(case, guarded):
    seen = []

    def watching(f):
        return lambda *inputs: (seen.append([*map(traits, inputs)]), f(*inputs))[1]

    driver = driver_for(watching)
    assert judge(case, driver, "cpu").status == "passed"
    source = repro_source(case, Failure("error", ""), driver.script, "cpu", {}, 9, guarded)
    run_source(source, "cpu", {"compiler": watching})
    ours, repros = seen
    assert ours == repros


def test_a_guarded_repro_shows_a_read_beside_an_input(case_of):
    def reads_beyond(x):
        beyond = ctypes.string_at(x.data_ptr() + x.nbytes, 4)
        return (-x + (beyond == bytes([GUARD_BYTE] * 4)),)

    case, driver = case_of("return -x", x="torch.ones(2)"), driver_for(lambda f: reads_beyond)
    failure = judge(case, driver, "cpu").failure
    source = repro_source(case, failure, driver.script, "cpu", {}, 9, guarded=True)
    with pytest.raises(AssertionError):
        run_source(source, "cpu", {"compiler": lambda f: reads_beyond})
    run_source(source, "cpu", {"compiler": lambda f: f})
