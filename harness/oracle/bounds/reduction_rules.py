"""Bounds for reductions, scans, sorts and matrix products, valid for any order of operations."""

import math
from functools import partial

import torch
from torch import Tensor

from fusecheck.ops.pointwise import DIVISION_ULPS
from fusecheck.ops.reductions import reduced_axes
from fusecheck.oracle.bounds.interval import (
    Interval,
    any_of,
    around,
    choose,
    corners,
    forget,
    from_parts,
    point,
)
from fusecheck.oracle.bounds.rounding import (
    approximated,
    converted,
    epsilon,
    growth,
    is_whole,
    rounded,
    widened,
    working_dtype,
)
from fusecheck.oracle.bounds.step import Rule, Step


def _total(step: Step, values: Tensor) -> Tensor:
    """For each result element, the sum of `values` over the elements that it depends on."""
    if step.op.scans:
        return values.cumsum(step.attrs["dim"])
    return values.sum(reduced_axes(step.attrs), keepdim=step.attrs["keepdim"])


def _any(step: Step, mask: Tensor) -> Tensor:
    return _total(step, mask) > 0


def _count(step: Step) -> int:
    shape = step.operands[0].shape
    return math.prod(shape[axis] for axis in reduced_axes(step.attrs)) if shape else 1


def _terms(step: Step) -> Tensor:
    """How many elements each result element depends on. In a scan that grows along the axis."""
    like = step.bounds[0].lo.new_empty((), dtype=torch.float64)
    if not step.op.scans or not step.result.ndim:
        return like.fill_(_count(step))
    shape = [1] * step.result.ndim
    shape[step.attrs["dim"]] = _count(step)
    return _total(step, like.new_ones(shape))


def _accumulator(step: Step) -> torch.dtype:
    # Eager's own scans and products of half types round every partial result.
    dtype = step.result.dtype.to_real()
    return dtype if step.op.scans or step.op.multiplies else working_dtype(dtype)


def _keeping_nan(nan: Tensor, result: Interval) -> Interval:
    return choose(nan, point(result.lo.new_full((), math.nan)), result)


def _integer_result(step: Step, x: Interval, size: Tensor) -> Interval:
    return forget(point(step.result), _any(step, x.unknown()) | ~(size < 2.0**63))


def _float_sum(step: Step, x: Interval) -> Interval:
    """A sum's bounds before the final rounding to the result's dtype."""
    accumulator = _accumulator(step)
    exact_below = 2 / epsilon(accumulator)
    if x.is_point and is_whole(x).all() and x.lo.abs().sum() <= exact_below:
        return point(_total(step, x.lo))
    size = _total(step, x.magnitude().masked_fill(x.non_finite(), 0))
    exact = ~_any(step, ~is_whole(x)) & (size <= exact_below)
    # A float64 reference errs as much as the compiler may.
    roundings = (_terms(step) - 1) * (2 if accumulator == torch.float64 else 1)
    error = (size * growth(roundings, accumulator)).masked_fill(exact, 0)
    total = Interval(_total(step, x.lo) - error, _total(step, x.hi) + error)
    overflows = ~(size + error < torch.finfo(accumulator).max)
    unsure = overflows | _any(step, x.non_finite() & x.inexact())
    return _keeping_nan(_any(step, x.lo.isnan()), forget(total, unsure))


def _sum(step: Step) -> Interval:
    x, dtype = step.bounds[0], step.result.dtype
    if dtype.is_complex:
        return from_parts(*(rounded(_float_sum(step, p), dtype.to_real()) for p in x.parts()))
    if dtype.is_floating_point:
        return rounded(_float_sum(step, x), dtype)
    return _integer_result(step, x, _total(step, x.lo.double().abs()))


def _mean(step: Step) -> Interval:
    mean = _float_sum(step, step.bounds[0]).map(lambda total: total / _count(step))
    return approximated(mean, DIVISION_ULPS, step.result.dtype)


def _running_mean(step: Step) -> Interval:
    """A mean that Welford's method may have updated once for each element."""
    x, dtype, count = step.bounds[0], step.result.dtype, max(_count(step), 1)
    centre, radius = x.centre_and_radius()
    size = _total(step, centre.abs() + radius)
    error = _total(step, radius) / count + size * growth(8, working_dtype(dtype))
    mean = approximated(around(_total(step, centre) / count, error), DIVISION_ULPS, dtype)
    overflows = size > torch.finfo(working_dtype(dtype)).max / 4
    mean = forget(mean, _any(step, x.non_finite()) | overflows)
    return _keeping_nan(_any(step, x.lo.isnan()) | (not _count(step)), mean)


def _variance(step: Step) -> Interval:
    x, dtype, count = step.bounds[0], step.result.dtype, _count(step)
    work, freedom = working_dtype(dtype), count - step.attrs["correction"]
    if freedom <= 0:
        return forget(point(step.result), torch.ones_like(step.result, dtype=torch.bool))
    centre, radius = x.centre_and_radius()
    keepdim = step.attrs["keepdim"]
    deviation = centre.std(
        reduced_axes(step.attrs), correction=step.attrs["correction"], keepdim=keepdim
    )
    squares = _total(step, (centre.abs() + radius) ** 2)
    # Two-pass and Welford methods act as if each element were off by a few roundings of the
    # largest; the standard deviation moves by at most the length of that change.
    moved = _total(step, radius**2).sqrt() + squares.sqrt() * growth(2 * count + 4, work)
    moved = moved / math.sqrt(freedom)
    spread = Interval((deviation - moved).clamp(min=0) ** 2, (deviation + moved) ** 2)
    result = approximated(widened(spread, growth(count + 4, work)), DIVISION_ULPS, dtype)
    result = forget(result, _any(step, x.non_finite()) | ~(squares < torch.finfo(work).max / 8))
    return _keeping_nan(_any(step, x.lo.isnan()), result)


def _product(step: Step) -> Interval:
    x, dtype = step.bounds[0], step.result.dtype
    if not dtype.is_floating_point:
        return _integer_result(step, x, step.apply(x.lo.double().abs().clamp(min=1)))
    info = torch.finfo(_accumulator(step))
    centre, radius = x.centre_and_radius()
    size = centre.abs() + radius
    highest = step.apply(size.clamp(min=1))
    lowest = step.apply(size.masked_fill(size == 0, 1).clamp(max=1))
    most = step.apply(size)
    # nvFuser raises to a power along an expanded axis, which costs a library call's error.
    error = (
        most - step.apply(centre.abs()) + most * growth(2 * _terms(step) + 16, _accumulator(step))
    )
    out_of_range = ~(highest < info.max / 2) | (lowest < 2 * info.tiny)
    result = rounded(around(step.apply(centre), error), dtype)
    result = forget(result, out_of_range | _any(step, x.non_finite()))
    return _keeping_nan(_any(step, x.lo.isnan()), result)


def _extremum(step: Step) -> Interval:
    x = step.bounds[0]
    result = Interval(x.lo, x.hi).map(step.apply)
    return result if x.is_point else forget(result, _any(step, x.unknown()))


def _quantifier(step: Step) -> Interval:
    return converted(step.bounds[0], torch.bool).map(step.apply)


def _rows_with(step: Step, mask: Tensor) -> Tensor:
    return mask.any(step.attrs["dim"], keepdim=True)


def _sorted(step: Step) -> Interval:
    x = step.bounds[0]
    return forget(Interval(x.lo, x.hi).map(step.apply), _rows_with(step, x.unknown()))


def _ranking(step: Step) -> Interval:
    x, dim = step.bounds[0], step.attrs["dim"]
    if not x.lo.ndim:
        return point(step.result)
    lo, order = x.lo.sort(dim)
    length = lo.shape[dim] - 1
    tangled = x.hi.gather(dim, order).narrow(dim, 0, length) >= lo.narrow(dim, 1, length)
    unsure = _rows_with(step, x.inexact()) & _rows_with(step, tangled)
    # Sorting by bits puts -0 before 0, and a NaN first or last by its sign.
    zero = x.lo == 0
    zeros = zero.sum(dim, keepdim=True) > 1
    if x.signed_zeros:
        zeros &= _rows_with(step, zero & x.lo.signbit())
    by_bits = _rows_with(step, x.lo.isnan()) | zeros & x.lo.is_floating_point()
    return forget(point(step.result), unsure | by_bits | _rows_with(step, x.unknown()))


def _winner(step: Step, *, largest: bool) -> Interval:
    """The winner's index, where no rounding can change it. Of equals, PyTorch takes the first."""
    x, dim = step.bounds[0], step.attrs["dim"]
    if largest:
        rivals = x.hi >= x.lo.amax(dim, keepdim=True)
    else:
        rivals = x.lo <= x.hi.amin(dim, keepdim=True)
    nans = _total(step, x.lo.isnan())
    settled = (_total(step, rivals) == 1) | ~_any(step, rivals & x.inexact())
    decided = torch.where(nans > 0, nans == 1, settled)
    return forget(point(step.result), ~decided | _any(step, x.unknown()))


def _softmax(step: Step, *, log: bool) -> Interval:
    x, dim, dtype = step.bounds[0], step.attrs["dim"], step.result.dtype
    if not step.result.numel():
        return point(step.result)
    work = working_dtype(dtype)
    masked = x.hi == -math.inf
    centre, radius = x.centre_and_radius()
    centre = centre.masked_fill(masked, -math.inf)
    gap = (centre.amax(dim, keepdim=True) - centre).masked_fill(masked, 0)
    # The error in log(result): from the operands, from x - max, and from exp, the sum and the rest.
    roundings = 3 * _count(step) + 4 * step.op.ulps
    error = 2 * radius.amax(dim, keepdim=True) + 2 * gap * epsilon(work) + growth(roundings, work)
    if dtype != work:
        # Eager on the CPU rounds the sum, and then its logarithm, to the half type.
        error = error + epsilon(dtype) * (1 + math.log(_count(step)))
    exact = centre.log_softmax(dim)
    result = Interval(exact - error, exact + error)
    if not log:
        result = corners(torch.exp, result)
    unsure = _rows_with(step, (x.non_finite() & ~masked) | ~(gap < torch.finfo(work).max / 4))
    result = forget(approximated(result, DIVISION_ULPS, dtype), unsure)
    return _keeping_nan(_rows_with(step, x.lo.isnan()), result)


def _matmul(step: Step) -> Interval:
    dtype = step.result.dtype
    if dtype.is_floating_point:
        return sum_of_products(step, step.operands[0].shape[-1] + 1)
    unsure = any_of(x.inexact().any() for x in step.bounds)
    if dtype in (torch.int32, torch.int64):
        size = step.apply(*(x.lo.double().abs() for x in step.bounds))
        unsure = unsure | (size >= torch.iinfo(dtype).max + 1.0)
    return forget(point(step.result), unsure)


def sum_of_products(step: Step, terms: int, product_error: float = 0.0) -> Interval:
    """For an op whose results are sums of `terms` products, each within `product_error`."""
    dtype = step.result.dtype
    work = working_dtype(dtype)
    centres, radii = zip(*(x.centre_and_radius() for x in step.bounds), strict=True)
    sizes = [centre.abs() for centre in centres]
    size = step.apply(*(s + r for s, r in zip(sizes, radii, strict=True)))
    # By default cuBLAS may add partial results in the half type.
    relative = growth(2 * terms, work) + (growth(4, dtype) if dtype != work else 0) + product_error
    error = size - step.apply(*sizes) + size * relative + terms * torch.finfo(work).tiny
    if all(is_whole(x).all() for x in step.bounds):
        error = error.masked_fill(size <= 2 / max(epsilon(dtype), product_error), 0)
    poisoned = step.apply(*(torch.where(x.non_finite(), math.nan, 0.0) for x in step.bounds))
    unsure = any_of([poisoned.isnan(), ~(size + error < torch.finfo(dtype).max)])
    return forget(rounded(around(step.apply(*centres), error), dtype), unsure)


RULES: dict[str, Rule] = {
    "sum": _sum,
    "mean": _mean,
    "running_mean": _running_mean,
    "variance": _variance,
    "product": _product,
    "extremum": _extremum,
    "quantifier": _quantifier,
    "sorted": _sorted,
    "ranking": _ranking,
    "argmax": partial(_winner, largest=True),
    "argmin": partial(_winner, largest=False),
    "softmax": partial(_softmax, log=False),
    "log_softmax": partial(_softmax, log=True),
    "matmul": _matmul,
}
