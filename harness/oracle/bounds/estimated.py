"""The bounds of one op that has no rule, estimated from its results across its operands' bounds."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from fusecheck.oracle.bounds.interval import Interval, forget, point
from fusecheck.oracle.estimate.perturbation import Perturbation, is_inexact
from fusecheck.oracle.estimate.samples import Estimate

# Nothing confirms a miss here with further samples, so there are more from the start.
_PAIRS = 6


def estimated_results(
    apply: Callable[[list[Any]], Mapping[str, Tensor]],
    operands: list[Any],
    bounds: list[Interval],
    results: Mapping[str, Tensor],
) -> dict[str, Interval]:
    """`apply` maps operands to results by name, and gave eager's `results` for `operands`."""
    if any(x.unknown().any() or (x.inexact() & x.non_finite()).any() for x in bounds):
        # Nothing says which results depend on that element.
        return {
            name: forget(point(result), torch.ones_like(result, dtype=torch.bool))
            for name, result in results.items()
        }
    runs = 0

    def run(perturbation: Perturbation) -> dict[str, Tensor]:
        nonlocal runs
        runs += 1
        moved = list(operands)
        for position, (operand, x) in enumerate(zip(operands, bounds, strict=True)):
            if isinstance(operand, Tensor) and is_inexact(operand) and not x.is_point:
                # Errors may all lean one way, so the first pair takes the ends.
                values = {2: x.lo, 3: x.hi}.get(runs)
                moved[position] = torch.empty_like(operand)
                within = _within(x, perturbation) if values is None else values
                perturbation.write(moved[position], within.to(operand.device))
        with perturbation:
            found = apply(moved)
        return {name: perturbation.read(result) for name, result in found.items()}

    estimate = Estimate(run, results, _PAIRS)
    return {name: estimate.bounds(name) or point(result) for name, result in results.items()}


def _within(x: Interval, perturbation: Perturbation) -> Tensor:
    if x.lo.is_complex():
        return torch.complex(*(_within(part, perturbation) for part in x.parts()))
    centre, radius = x.centre_and_radius()
    return torch.where(x.non_finite(), x.lo, centre + radius * perturbation.noise(centre))
