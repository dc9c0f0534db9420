"""Every bounding rule by name, and those for ops that only move or make elements."""

from typing import Any

import torch

from fusecheck.oracle.bounds import pointwise_rules, reduction_rules, spatial_rules
from fusecheck.oracle.bounds.interval import Interval, forget, point
from fusecheck.oracle.bounds.rounding import rounded
from fusecheck.oracle.bounds.step import Rule, Step


def _move(step: Step) -> Interval:
    """Apply the op itself to the lower ends, and again to the upper ends."""
    data = {
        position: step.operand(position)
        for position in range(1 if step.op.is_view else len(step.operands))
        if position not in step.op.indices
    }

    def moved(end: str) -> torch.Tensor:
        operands: list[Any] = list(step.operands)
        for position, bounds in data.items():
            tensor = getattr(bounds, end)
            is_number = not isinstance(operands[position], torch.Tensor)
            operands[position] = tensor.real.item() if is_number else tensor
        return step.apply(*operands)

    lo = moved("lo")
    hi = lo if all(bounds.is_point for bounds in data.values()) else moved("hi")
    result = Interval(lo, hi, all(bounds.signed_zeros for bounds in data.values()))
    for position in step.op.indices:
        if not step.bounds[position].is_point:
            result = forget(result, step.bounds[position].unknown().any())
    return result


def _last_operand(step: Step) -> Interval:
    return step.operand(len(step.operands) - 1)


def _arange(step: Step) -> Interval:
    if not step.result.is_floating_point():
        return point(step.result)
    start, stop, stride = (step.attrs[key] for key in ("start", "stop", "step"))
    exact = torch.arange(start, stop, stride, device=step.result.device)
    return rounded(point(exact.double()), step.result.dtype)


def _masked(step: Step) -> Interval:
    return step.bounds[0].map(lambda ends: step.apply(ends, step.operands[1]))


RULES: dict[str, Rule] = {
    **pointwise_rules.RULES,
    **reduction_rules.RULES,
    **spatial_rules.RULES,
    "move": _move,
    "copy": _last_operand,
    "fill": _last_operand,
    "arange": _arange,
    "masked": _masked,
    "positions": lambda step: point(step.result),
}
