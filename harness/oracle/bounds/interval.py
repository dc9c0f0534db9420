"""Per-element ranges of what a correct compiler may return.

Floats are held in float64. Both ends NaN means "must be NaN", and (-inf, inf) means "anything,
NaN included". Integers keep their dtype and are either known, with equal ends, or not.
A complex interval bounds the real and imaginary parts apart.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, slots=True)
class Interval:
    lo: Tensor
    hi: Tensor
    # Whether each zero has a certain sign. Compilers may turn x + 0 into x, so only copies do.
    signed_zeros: bool = False

    @property
    def is_point(self) -> bool:
        """Known to be exact everywhere, without looking at the elements."""
        return self.lo is self.hi

    def map(self, move: Callable[[Tensor], Tensor]) -> Interval:
        lo = move(self.lo)
        return Interval(lo, lo if self.is_point else move(self.hi), self.signed_zeros)

    def unknown(self) -> Tensor:
        if self.lo.is_complex():
            real, imag = self.parts()
            return real.unknown() | imag.unknown()
        if self.lo.is_floating_point():
            return (self.lo == -math.inf) & (self.hi == math.inf)
        return self.lo != self.hi

    def inexact(self) -> Tensor:
        return (self.lo != self.hi) & ~self.lo.isnan()

    def non_finite(self) -> Tensor:
        return ~(self.lo.isfinite() & self.hi.isfinite())

    def unsure_of_sign(self) -> Tensor:
        touches_zero = (self.lo <= 0) & (self.hi >= 0)
        return touches_zero & self.inexact() if self.signed_zeros else touches_zero

    def magnitude(self) -> Tensor:
        return self.lo.abs() if self.is_point else torch.maximum(self.lo.abs(), self.hi.abs())

    def centre_and_radius(self) -> tuple[Tensor, Tensor]:
        """Both are zero where an end is not finite."""
        bad = self.non_finite()
        lo, hi = self.lo.masked_fill(bad, 0), self.hi.masked_fill(bad, 0)
        # The centre is rounded, and half of a subnormal number may be nothing.
        centre = lo + (hi / 2 - lo / 2)
        return centre, torch.maximum(hi - centre, centre - lo)

    def parts(self) -> tuple[Interval, Interval]:
        return self.map(torch.real), self.map(torch.imag)


def point(values: Tensor, signed_zeros: bool = False) -> Interval:
    if values.is_complex():
        values = values.to(torch.complex128)
    elif values.is_floating_point():
        values = values.double()
    return Interval(values, values, signed_zeros)


def around(centre: Tensor, radius: Tensor) -> Interval:
    return forget(Interval(centre - radius, centre + radius), ~(centre.abs() + radius).isfinite())


def from_parts(real: Interval, imag: Interval) -> Interval:
    lo = torch.complex(real.lo, imag.lo)
    return Interval(lo, lo if real.is_point and imag.is_point else torch.complex(real.hi, imag.hi))


def any_of(masks: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.or_, masks)


def forget(x: Interval, where: Tensor) -> Interval:
    """`x`, but unknown `where`."""
    if not where.any():
        return x
    least: complex
    if x.lo.is_complex():
        least, most = complex(-math.inf, -math.inf), complex(math.inf, math.inf)
    elif x.lo.is_floating_point():
        least, most = -math.inf, math.inf
    else:
        least, most = 0, 1
    ends = [
        torch.where(where, torch.tensor(limit, dtype=end.dtype, device=end.device), end)
        for limit, end in ((least, x.lo), (most, x.hi))
    ]
    return Interval(ends[0], ends[1], x.signed_zeros)


def choose(condition: Tensor, first: Interval, second: Interval) -> Interval:
    lo = torch.where(condition, first.lo, second.lo)
    hi = lo if first.is_point and second.is_point else torch.where(condition, first.hi, second.hi)
    return Interval(lo, hi, first.signed_zeros and second.signed_zeros)


def hull(first: Interval, second: Interval) -> Interval:
    """What is right if either of the two is."""
    if first.lo.is_complex():
        return from_parts(*map(hull, first.parts(), second.parts()))
    if not first.lo.is_floating_point():
        return forget(first, first.unknown() | second.unknown() | (first.lo != second.lo))
    both = Interval(torch.minimum(first.lo, second.lo), torch.maximum(first.hi, second.hi))
    return forget(both, first.lo.isnan() != second.lo.isnan())


def corners(function: Callable[..., Tensor], *operands: Interval) -> Interval:
    """The range of a function that is monotone in each operand while the others stand still."""
    ends = [(x.lo,) if x.is_point else (x.lo, x.hi) for x in operands]
    results = [function(*corner) for corner in itertools.product(*ends)]
    if len(results) == 1:
        return Interval(results[0], results[0])
    lo, hi = functools.reduce(torch.minimum, results), functools.reduce(torch.maximum, results)
    loose = [x for x in operands if not x.is_point]
    unsure = any_of(x.unknown() for x in loose)
    if lo.is_floating_point() and (nan := lo.isnan()).any():
        if len(operands) == 1:
            # Outside the domain at both ends, and on one side of zero: outside it in between.
            settled = operands[0].lo.signbit() == operands[0].hi.signbit()
        else:
            settled = any_of(x.lo.isnan() for x in operands) | ~any_of(x.inexact() for x in loose)
        unsure = unsure | (nan & (any_of(~result.isnan() for result in results) | ~settled))
    return forget(Interval(lo, hi), unsure)


def absolute(x: Interval) -> Interval:
    if x.is_point:
        return point(x.lo.abs())
    nearest = torch.maximum(x.lo, -x.hi).clamp(min=0)
    return forget(Interval(nearest, x.magnitude()), x.unknown())


def outside(got: Tensor, bounds: Interval) -> Tensor:
    if got.is_complex():
        real, imag = bounds.parts()
        return outside(got.real, real) | outside(got.imag, imag)
    if got.is_floating_point():
        got = got.double()
        inside = ((bounds.lo <= got) & (got <= bounds.hi)) | (got.isnan() & bounds.lo.isnan())
    else:
        inside = got == bounds.lo
    return ~(inside | bounds.unknown())
