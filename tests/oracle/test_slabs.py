from unittest import mock

import torch
from hypothesis import given, settings

from fusecheck.eager.arguments import make_storages
from fusecheck.oracle.bounds import slabs
from fusecheck.oracle.bounds.interval import point
from fusecheck.oracle.bounds.reference import run_reference
from fusecheck.strategies import cases


def all_bounds(case):
    call = case.calls[0]
    reference = run_reference(case.program, call, make_storages(case.program, call, "cpu"), "cpu")
    bounds = [e.bounds or point(e.eager) for e in (*reference.outputs, *reference.storages)]
    return [(b.lo, b.hi) for b in bounds]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(cases(max_ops=6))
def test_bounds_in_pieces_equal_bounds_at_once(case):
    whole = all_bounds(case)
    with mock.patch.dict(slabs.SLAB_ELEMENTS, cpu=7):
        pieces = all_bounds(case)
    # Vectorised and scalar libm calls may differ in the last place of a float64.
    torch.testing.assert_close(pieces, whole, rtol=1e-6, atol=0, equal_nan=True)
