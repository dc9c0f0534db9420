"""Bounds from how far perturbed runs of some code scatter."""

import contextlib
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

import torch
from torch import Tensor

from fusecheck.errors import InvalidCase, UsageError
from fusecheck.oracle.bounds.interval import Interval, forget, from_parts, hull, point
from fusecheck.oracle.bounds.rounding import rounded
from fusecheck.oracle.estimate.perturbation import Perturbation

Key = TypeVar("Key", bound=Hashable)
Found = TypeVar("Found")

# Pairs of opposite samples. A few cover most right answers, and a wrong one must escape them all.
FIRST_PAIRS, MOST_PAIRS = 2, 16
# The pairs that show how a result scatters while ties hold, which all the others break.
_KEEPING_TIES = (7, 11, 15)
# How far the bounds reach, as a multiple of the furthest sample's distance.
MARGIN = 1.5


class Estimate(Generic[Key]):
    """The bounds of some tensors. `run` gives their values as its perturbation reads them."""

    def __init__(
        self,
        run: Callable[[Perturbation], Mapping[Key, Tensor]],
        eager: Mapping[Key, Tensor],
        pairs: int = FIRST_PAIRS,
        of_gradients: bool = False,
    ) -> None:
        self._run, self._eager, self._pairs, self._of_gradients = run, eager, 0, of_gradients
        self._centres = self._sample(0, 0)
        self._spans: dict[Key, Interval] = {}
        self._extend(pairs)

    def confirmed(self, find: Callable[[], list[Found]]) -> list[Found]:
        """What `find` still finds against the bounds once they rest on all the samples."""
        while (found := find()) and self._pairs < MOST_PAIRS:
            self._extend(2 * self._pairs)
        return found

    def _extend(self, pairs: int) -> None:
        for seed in range(self._pairs, pairs):
            for sign in (1, -1):
                for key, values in self._sample(seed, sign).items():
                    self._spans[key] = hull(self._spans.get(key, values), values)
        self._pairs = pairs

    def _sample(self, seed: int, sign: int) -> dict[Key, Interval]:
        # A perturbed value may leave an op's domain or change a shape. Such a sample says nothing.
        with contextlib.suppress(UsageError, InvalidCase):
            found = self._run(Perturbation(seed, sign, seed in _KEEPING_TIES, self._of_gradients))
            return {
                key: point(found[key].to(eager.device))
                for key, eager in self._eager.items()
                if key in found and found[key].shape == eager.shape
            }
        return {}

    def bounds(self, key: Key) -> Interval | None:
        """None where only eager's own value is right."""
        eager = self._eager[key]
        own = point(eager)
        if key not in self._spans or key not in self._centres:
            return forget(own, torch.ones_like(eager, dtype=torch.bool))
        centre = self._centres[key]
        span = hull(hull(self._spans[key], centre), own)
        if not span.inexact().any():
            return None
        if eager.is_complex():
            real, imag = map(_with_margin, span.parts(), centre.parts(), [eager.real.dtype] * 2)
            return from_parts(real, imag)
        return _with_margin(span, centre, eager.dtype) if eager.is_floating_point() else span


def _with_margin(span: Interval, centre: Interval, dtype: torch.dtype) -> Interval:
    below, above = ((gap).nan_to_num(0, 0, 0) for gap in (centre.lo - span.lo, span.hi - centre.lo))
    # Every sample of one element may be lucky, so it gets at least the scatter of the others.
    # An element that only jumps one way, as a floor does, says nothing about them.
    scatter = torch.minimum(below, above)
    scatter = scatter[scatter > 0]
    usual = scatter.kthvalue(len(scatter) // 4 + 1).values if len(scatter) else 0.0
    least = (below + above > 0) * (usual + torch.finfo(dtype).tiny)
    lo, hi = span.lo - below * (MARGIN - 1) - least, span.hi + above * (MARGIN - 1) + least
    # Where all errors move a result one way, as at a peak, the samples say nothing of the other.
    spread = (hi - lo).nan_to_num(0, 0, 0) / 16
    # Samples are unrounded, and any result is stored in its dtype.
    return rounded(Interval(lo - spread, hi + spread), dtype)
