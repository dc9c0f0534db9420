"""Comparing one tensor with its bounds, and explaining a mismatch."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from fusecheck.ir import damage
from fusecheck.ir.verdict import Failure, WrongElement
from fusecheck.ops.source import literal_source
from fusecheck.oracle.bounds.interval import Interval, outside, point
from fusecheck.oracle.bounds.reference import Expected
from fusecheck.oracle.memory import POISON_BYTE, as_bytes

SHOWN_ELEMENTS = 5
# Enough to mark every wrong element in a report's picture of memory.
KEPT_POSITIONS = 1024
# A bound wider than this share of its magnitude is still enforced, but decides little.
DECIDED_WIDTH = 1 / 8


def wrong_elements(got: Tensor, expected: Expected) -> Tensor:
    bounds, eager = expected.bounds, expected.eager
    if got.dtype == torch.bool:
        # As bytes, so that a bool which is neither 0 nor 1 is wrong too.
        got, eager = got.view(torch.uint8), eager.view(torch.uint8)
    if bounds is None:
        differs = got != eager
        return outside(got, point(eager)) if differs.any() else differs
    return outside(got, bounds)


def decided_elements(expected: Expected, width: float = DECIDED_WIDTH) -> int:
    return (
        expected.eager.numel() if expected.bounds is None else int(decided(expected, width).sum())
    )


def decided(expected: Expected, width: float = DECIDED_WIDTH) -> Tensor:
    if expected.bounds is None:
        return torch.ones_like(expected.eager, dtype=torch.bool)
    if expected.eager.is_complex():
        dtype = expected.eager.dtype.to_real()
        real, imag = (_narrow(part, dtype, width) for part in expected.bounds.parts())
        return real & imag
    if not expected.eager.is_floating_point():
        return ~expected.bounds.unknown()
    return _narrow(expected.bounds, expected.eager.dtype, width)


def _narrow(bounds: Interval, dtype: torch.dtype, width: float) -> Tensor:
    # An overflow may be kept as the largest value or rounded to infinity; that is still narrow.
    limit = torch.finfo(dtype).max
    finite = bounds.map(lambda end: end.clamp(-limit, limit))
    size = finite.magnitude()
    # Near zero, a bound is measured against the tensor's other elements.
    floor = size.masked_fill(bounds.non_finite(), 0).amax().clamp(max=1) if size.numel() else 0
    narrow = finite.hi - finite.lo <= width * size.clamp(min=floor)
    return narrow | bounds.lo.isnan()


def explained(failure: Failure, got: Tensor, expected: Expected, wrong: Tensor) -> Failure:
    """`failure`, whose message names the tensor, with the wrong elements filled in."""
    positions = wrong.flatten().nonzero().flatten()
    bounds = expected.bounds or Interval(expected.eager, expected.eager)
    shown = []
    for position in positions[:SHOWN_ELEMENTS].tolist():
        index = _unravel(position, got.shape)
        numbers = (tensor[index].item() for tensor in (got, expected.eager, bounds.lo, bounds.hi))
        shown.append(WrongElement(index, *map(literal_source, numbers)))
    pattern = failure.pattern or _pattern(got, expected.eager, wrong)
    return replace(
        failure,
        message=f"{failure.message}: {len(positions)} of {got.numel()} elements are wrong"
        + (f" ({pattern})" if pattern else ""),
        shape=tuple(got.shape),
        wrong=len(positions),
        pattern=pattern,
        elements=tuple(shown),
        positions=tuple(positions[:KEPT_POSITIONS].tolist()),
        tolerance=_tolerance(got, expected),
    )


def _unravel(position: int, shape: torch.Size) -> tuple[int, ...]:
    return tuple(
        position // math.prod(shape[axis + 1 :]) % shape[axis] for axis in range(len(shape))
    )


def _pattern(got: Tensor, eager: Tensor, wrong: Tensor) -> str:
    if (as_bytes(got[wrong].flatten()) == POISON_BYTE).all():
        return damage.NEVER_WRITTEN
    # Few ops take float8.
    got, eager = point(got).lo, point(eager).lo
    if got.numel() > 1 and not got.any():
        return damage.ALL_ZEROS
    if eager[wrong].isnan().all():
        return damage.NAN_LOST
    if not got.is_complex() and torch.equal(*(t.flatten().sort().values for t in (got, eager))):
        return damage.REORDERED
    return ""


def _tolerance(got: Tensor, expected: Expected) -> float | None:
    bounds = expected.bounds
    if bounds is None or not bounds.inexact().any():
        return 0.0
    if not got.is_floating_point():
        return None
    width = float((bounds.hi - bounds.lo)[bounds.inexact()].max())
    if not math.isfinite(width * 2):
        return None
    # Two significant digits, rounded up.
    width = float(f"{width * 1.1:.1e}")
    close = torch.isclose(got.double(), expected.eager.double(), 0, width, equal_nan=True)
    return None if close.all() else width
