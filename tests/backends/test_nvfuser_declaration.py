"""Declarations of inputs, against the rules by which nvFuser checks a call's arguments."""

import ast
import re
from dataclasses import replace

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fusecheck.backends import driver_named
from fusecheck.ir.case import View, fitted_call
from fusecheck.ir.layout import dense_layout
from fusecheck.strategies import layouts, shapes

NVFUSER = driver_named("nvfuser")
SHAPES = st.shared(shapes())
LAYOUTS = st.lists(layouts(shape=SHAPES) | layouts(), min_size=1, max_size=4)


@pytest.fixture(scope="module")
def script_for(case_of, with_options):
    """The script of a negation that is called with each of some layouts."""
    plain = case_of("return -x", x="torch.ones(2)")
    storage = plain.calls[0].storages[0]
    storage = replace(storage, values=replace(storage.values, kind="whole", literal=()))
    cases = {
        (symbolic, ordinary): with_options(
            plain, symbolic_sizes=symbolic, switches=["ordinary-stride-0"] * ordinary
        )
        for symbolic in (False, True)
        for ordinary in (False, True)
    }

    def make(drawn, symbolic=False, ordinary=False):
        calls = tuple(fitted_call([View(0, layout)], [storage]) for layout in drawn)
        return NVFUSER.script(replace(cases[symbolic, ordinary], calls=calls))

    return make


def declaration_of_each_call(script):
    declarations = [
        {key: ast.literal_eval(text) for key, text in re.findall(r"(\w+)=(\[.*?\])", line)}
        for line in re.findall(r"define_tensor.*", script.body)
    ]
    return [declarations[int(re.match(r"fd(\d*)", call)[1] or 0)] for call in script.calls]


@given(LAYOUTS, st.booleans(), st.booleans())
def test_a_declaration_admits_every_call_that_shares_it(script_for, drawn, symbolic, ordinary):
    declarations = declaration_of_each_call(script_for(drawn, symbolic, ordinary))
    for layout, declared in zip(drawn, declarations, strict=True):
        ranks = declared.get("stride_order", [])
        assert sorted(ranks) == list(range(len(layout.sizes)))
        dense_stride = 1
        for rank in range(len(ranks)):
            axis, contiguous = ranks.index(rank), declared["contiguity"][-1 - rank]
            size, stride = layout.sizes[axis], layout.strides[axis]
            assert declared["shape"][axis] == (-1 if symbolic and size != 1 else size)
            if contiguous is None:
                assert size == 1 or (stride == 0 and not ordinary)
            else:
                assert size != 1
                assert not (contiguous and layout.numel) or stride == dense_stride
                dense_stride = size * stride


def test_an_axis_is_contiguous_only_if_it_is_in_every_call(script_for):
    dense = dense_layout((4, 3))
    (alone,) = declaration_of_each_call(script_for([dense]))
    first, second = declaration_of_each_call(script_for([dense, replace(dense, strides=(5, 1))]))
    assert alone["contiguity"] == [True, True]
    assert first["contiguity"] == second["contiguity"] == [False, True]


def complaint(compiled, index, layout):
    """What nvFuser has against a layout. Without a GPU it checks one, and then wants a driver."""
    device = "cuda" if torch.cuda.is_available() else "meta"
    x = torch.empty_strided(layout.sizes, layout.strides, device=device)
    try:
        compiled.run(index, [x])
    except RuntimeError as error:
        return "" if device == "meta" and "driver" in str(error) else str(error)
    return ""


@settings(max_examples=60)
@given(LAYOUTS, st.booleans(), st.booleans())
def test_nvfuser_admits_them_too(nvfuser, script_for, drawn, symbolic, ordinary):
    script = script_for(drawn, symbolic, ordinary)
    for index, layout in enumerate(drawn):
        # A definition is not to be used again after an error.
        assert not complaint(NVFUSER.load(script, "cuda"), index, layout)


def test_nvfuser_refuses_a_layout_that_was_not_declared(nvfuser, script_for):
    dense = dense_layout((4, 3))
    compiled = NVFUSER.load(script_for([dense]), "cuda")
    assert "stride mismatch" in complaint(compiled, 0, replace(dense, strides=(5, 1)))


@given(layouts(kinds=["contiguous", "permuted", "gapped"]))
def test_a_lone_layout_is_declared_as_from_pytorch_would(nvfuser, script_for, layout):
    assume(layout.numel and layout.sizes and 1 not in layout.sizes)
    (declared,) = declaration_of_each_call(script_for([layout]))
    expected = nvfuser.compute_tensor_descriptor(layout.sizes, layout.strides)
    assert (declared["contiguity"], declared["stride_order"]) == expected
