"""Bounds for convolution, pooling and interpolation, valid for any order of operations."""

import math

import torch
from torch import Tensor

from fusecheck.ops.pointwise import DIVISION_ULPS
from fusecheck.oracle.bounds.interval import Interval, around, forget
from fusecheck.oracle.bounds.reduction_rules import sum_of_products
from fusecheck.oracle.bounds.rounding import approximated, epsilon, growth, working_dtype
from fusecheck.oracle.bounds.step import Rule, Step

# By default cuDNN cuts each float32 factor to TF32, which has ten bits after the point.
_TF32_PRODUCT_ERROR = 2 * 2.0**-10


def _convolution(step: Step) -> Interval:
    terms = math.prod(step.operands[1].shape[1:]) + 1
    result = sum_of_products(
        step, terms, _TF32_PRODUCT_ERROR * (step.result.dtype == torch.float32)
    )
    # A library may multiply the padding by a weight that is not finite, or skip it.
    wild_filters = step.bounds[1].non_finite().flatten(1).any(1)
    return forget(result, wild_filters.view(-1, *[1] * step.op.spatial_axes))


def _windows_with(step: Step, mask: Tensor) -> Tensor:
    return step.apply(mask.double()) > 0


def _max_pool(step: Step) -> Interval:
    x = step.bounds[0]
    result = Interval(x.lo, x.hi).map(step.apply)
    return result if x.is_point else forget(result, _windows_with(step, x.unknown()))


def _plane(step: Step) -> tuple[int, ...]:
    return tuple(step.operands[0].shape[-step.op.spatial_axes :])


def _weighted_mean(step: Step, roundings: int, slack: Tensor | float = 0.0) -> Interval:
    """For an op whose results are sums of elements with weights that are not negative."""
    x, dtype = step.bounds[0], step.result.dtype
    work = working_dtype(dtype)
    centre, radius = x.centre_and_radius()
    size = step.apply(centre.abs() + radius)
    # Eager may round its weights and a few partial results to a half type.
    relative = growth(2 * roundings, work) + (growth(4, dtype) if dtype != work else 0)
    error = step.apply(radius) + size * relative + slack + roundings * torch.finfo(work).tiny
    result = approximated(around(step.apply(centre), error), DIVISION_ULPS, dtype)
    overflows = ~(size * roundings < torch.finfo(dtype).max)
    return forget(result, overflows | _windows_with(step, x.non_finite()))


def _average_pool(step: Step) -> Interval:
    sizes = zip(_plane(step), step.attrs.get("output_size", ()), strict=False)
    window = step.attrs.get("kernel") or [min(old, old // new + 2) for old, new in sizes]
    return _weighted_mean(step, math.prod(window) + 2)


def _interpolation(step: Step) -> Interval:
    x, axes = step.bounds[0], tuple(range(-step.op.spatial_axes, 0))
    largest = x.magnitude().amax(axes, keepdim=True)
    # A source position is itself rounded, by more the further along it lies. That shifts weight
    # between neighbours, even to one whose true weight is zero.
    shift = 4 * sum(_plane(step)) * epsilon(working_dtype(step.result.dtype))
    result = _weighted_mean(step, 4 * len(axes), 2 * shift * largest)
    return forget(result, ~(largest < torch.finfo(step.result.dtype).max / 4))


RULES: dict[str, Rule] = {
    "convolution": _convolution,
    "max_pool": _max_pool,
    "average_pool": _average_pool,
    "interpolation": _interpolation,
}
