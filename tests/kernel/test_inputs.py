"""Drawn inputs keep to the rules of their example."""

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fusecheck.check.kernel.calls import Call, Given, run_kernel
from fusecheck.check.kernel.layouts import LAYOUTS, SELF_OVERLAPPING, layout_named
from fusecheck.check.kernel.values import Values
from fusecheck.ir.layout import may_self_overlap

quick = settings(deadline=None, derandomize=True, max_examples=200)


def drawn(example, count, sizes):
    try:
        return Values(torch.tensor(example)).drawn([count], 1, sizes, torch.Generator()).tolist()
    except ValueError:
        return None


@quick
@given(st.lists(st.integers(0, 7), min_size=1, max_size=8), st.integers(1, 20), st.integers(1, 20))
def test_indices_stay_in_range(example, count, rows):
    values = drawn(example, count, [(8, rows), (len(example), count)])
    assume(values)
    assert all(0 <= value < rows for value in values)
    assert len(set(values)) == count or not 1 < len(example) == len(set(example))


def test_offsets_span_their_tensor_and_markers_stay():
    offsets = drawn([0, 3, 9, 9, 20], 7, [(20, 6), (5, 7)])
    assert (offsets[0], offsets[-1], offsets) == (0, 6, sorted(offsets))
    assert set(drawn([-100, 4, 9], 50, [(10, 2), (3, 50)])) == {-100, 0, 1}


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name not in SELF_OVERLAPPING])
def test_a_layout_holds_its_values_between_intact_guards(name):
    values, layout = torch.arange(24.0).view(2, 3, 4), layout_named(name, (2, 3, 4))
    call = Call(((values,), {}), {0: Given("x", values, layout.strides, layout.offset, "cpu")})
    results, damage = run_kernel(lambda x: x.neg_(), call, 0)
    assert not may_self_overlap(layout)
    assert torch.equal(results["input x"], -values)
    assert results["input x"].stride() == layout.strides
    assert not damage
