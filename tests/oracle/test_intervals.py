"""Interval arithmetic, against exact fractions."""

from fractions import Fraction

import torch
from hypothesis import example, given
from hypothesis import strategies as st

from fusecheck.oracle.bounds.interval import Interval

FINITE = st.floats(allow_nan=False, allow_infinity=False)


@given(FINITE, FINITE)
@example(-5e-324, 5e-324)
@example(1.0, 1 + 2.0**-52)
def test_a_centre_and_radius_cover_both_ends(first, second):
    ends = torch.tensor(sorted([first, second]), dtype=torch.float64)
    centre, radius = (Fraction(x.item()) for x in Interval(*ends).centre_and_radius())
    # The radius is itself rounded, which the rules' own terms of error cover.
    reach = radius * (1 + Fraction(1, 2**52))
    assert all(abs(Fraction(end) - centre) <= reach for end in (first, second))
