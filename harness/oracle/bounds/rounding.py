"""What rounding, maths libraries and casts may do to an interval."""

import math

import torch
from torch import Tensor

from fusecheck.oracle.bounds.interval import Interval, corners, forget, from_parts, point


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """Half types are computed and accumulated in float32."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def epsilon(dtype: torch.dtype) -> float:
    """One unit in the last place, relative to the value, at its largest."""
    return torch.finfo(dtype).eps


def growth(roundings: float | Tensor, dtype: torch.dtype) -> Tensor:
    """The relative error after this many roundings in a row."""
    count = torch.as_tensor(roundings, dtype=torch.float64)
    return (count * epsilon(dtype) / 2).clamp(0, 700).expm1()


def is_whole(x: Interval) -> Tensor:
    return x.hi == x.lo.floor()


def rounded(x: Interval, dtype: torch.dtype) -> Interval:
    """Widen to the nearest values of `dtype`, so a rounding may be kept, skipped or doubled."""
    if dtype == torch.float64:
        return x
    if dtype.itemsize == 1:
        return _rounded_to_float8(x, dtype)
    near_lo = x.lo.to(dtype)
    wide_lo = near_lo.double()
    if x.is_point and torch.equal(wide_lo, x.lo):
        return x
    near_hi = near_lo if x.is_point else x.hi.to(dtype)
    infinity = near_lo.new_full((), math.inf)
    lo = torch.where(wide_lo > x.lo, torch.nextafter(near_lo, -infinity), near_lo)
    hi = torch.where(near_hi.double() < x.hi, torch.nextafter(near_hi, infinity), near_hi)
    return Interval(lo.double(), hi.double(), x.signed_zeros)


def _rounded_to_float8(x: Interval, dtype: torch.dtype) -> Interval:
    """Beyond its range, a cast gives the largest value, an infinity or NaN, by type and device."""
    grid = torch.arange(256, device=x.lo.device).byte().view(dtype).double()
    grid = grid[grid.isfinite()].unique()
    below = (torch.searchsorted(grid, x.lo.contiguous(), right=True) - 1).clamp(0, len(grid) - 1)
    above = torch.searchsorted(grid, x.hi.contiguous()).clamp(max=len(grid) - 1)
    lo, hi = (
        torch.where(end.isnan() | (end == 0), end, grid[places])
        for end, places in ((x.lo, below), (x.hi, above))
    )
    return forget(Interval(lo, hi, x.signed_zeros), x.magnitude() > grid[-1])


def widened(x: Interval, relative: float | Tensor, absolute: float | Tensor = 0.0) -> Interval:
    shrink, grow = 1 - relative, 1 + relative
    lo = torch.minimum(x.lo * shrink, x.lo * grow) - absolute
    return Interval(lo, torch.maximum(x.hi * shrink, x.hi * grow) + absolute)


def approximated(x: Interval, ulps: float, dtype: torch.dtype) -> Interval:
    """A library's result: within `ulps` of `x`, and free to lose a subnormal."""
    info = torch.finfo(working_dtype(dtype))
    wide = widened(x, ulps * info.eps)
    lo = torch.where(wide.lo.abs() < info.tiny, (wide.lo.sign().clamp(max=0)) * info.tiny, wide.lo)
    hi = torch.where(wide.hi.abs() < info.tiny, (wide.hi.sign().clamp(min=0)) * info.tiny, wide.hi)
    return rounded(Interval(lo, hi), dtype)


def loosened(x: Interval, ulps: int, dtype: torch.dtype) -> Interval:
    """An operand of a formula that may be rearranged, which also moves where it overflows."""
    info = torch.finfo(working_dtype(dtype))
    return forget(widened(x, ulps * info.eps), x.magnitude() > info.max**0.25)


def arithmetic(operation: str, a: Interval, b: Interval, dtype: torch.dtype) -> Interval:
    """One correctly rounded add, sub or mul, which may also be fused into its neighbour."""
    result = corners(getattr(torch, operation), a, b)
    if dtype != torch.float64:
        return rounded(result, dtype)
    # The reference has no digits to spare here, so it has itself rounded unless all is whole.
    exact = is_whole(a) & is_whole(b) & (result.magnitude() < 2**53)
    if exact.all():
        return result
    infinity = result.lo.new_full((), math.inf)
    # A mere overflow may not happen in a fused multiply-add.
    stays = exact | (_is_infinite(a) | _is_infinite(b)) & _is_infinite(result)
    return Interval(
        torch.where(stays, result.lo, torch.nextafter(result.lo, -infinity)),
        torch.where(stays, result.hi, torch.nextafter(result.hi, infinity)),
    )


def _is_infinite(x: Interval) -> Tensor:
    return x.lo.isinf() & x.hi.isinf()


def quotient(a: Interval, b: Interval, ulps: int, dtype: torch.dtype) -> Interval:
    ratio = forget(corners(torch.div, a, b), b.unsure_of_sign() & ~a.lo.isnan())
    return approximated(ratio, ulps, dtype)


def converted(x: Interval, dtype: torch.dtype) -> Interval:
    """`x` after a cast to `dtype`. A float outside an integer's range becomes unknown."""
    if x.lo.is_complex():
        real, imag = x.parts()
        if dtype == torch.bool:
            return corners(torch.logical_or, converted(real, dtype), converted(imag, dtype))
        if dtype == torch.complex64:
            return from_parts(rounded(real, torch.float32), rounded(imag, torch.float32))
        return x if dtype.is_complex else converted(real, dtype)
    if dtype.is_complex:
        real = converted(x, dtype.to_real())
        return from_parts(real, point(torch.zeros_like(real.lo)))
    if x.lo.is_floating_point():
        return rounded(x, dtype) if dtype.is_floating_point else _float_to_integer(x, dtype)
    if dtype.is_floating_point:
        return rounded(_integer_to_float(x), dtype)
    if x.lo.dtype == dtype:
        return x
    known = point(x.lo.to(dtype))
    return known if x.is_point else forget(known, x.unknown())


def _integer_to_float(x: Interval) -> Interval:
    wide = Interval(x.lo, x.hi, signed_zeros=True).map(Tensor.double)
    if x.lo.dtype == torch.int64 and (big := wide.magnitude() >= 2**53).any():
        wide = widened(wide, big * wide.lo.new_full((), epsilon(torch.float64)))
    # An unknown bool is still 0 or 1.
    return wide if x.is_point or x.lo.dtype == torch.bool else forget(wide, x.unknown())


def _float_to_integer(x: Interval, dtype: torch.dtype) -> Interval:
    if dtype == torch.bool:
        return forget(point(x.lo != 0), (x.lo <= 0) & (x.hi >= 0) & x.inexact())
    limits = torch.iinfo(dtype)
    whole = x.lo.trunc()
    known = (whole == x.hi.trunc()) & (whole >= float(limits.min)) & (whole < limits.max + 1.0)
    return forget(point(whole.masked_fill(~known, 0).to(dtype)), ~known)
