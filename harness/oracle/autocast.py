"""The reference run under autocast."""

import torch
from torch import Tensor

from fusecheck.eager.autocast import is_autocast
from fusecheck.eager.execute import operands_of
from fusecheck.ir.case import Call, Node, Program
from fusecheck.oracle.bounds.interval import forget, point
from fusecheck.oracle.bounds.reference import Reference, ReferenceRun


def autocast_reference(
    program: Program, call: Call, storages: list[Tensor], device: str
) -> Reference:
    """As `run_reference`, for a program that runs under the device's autocast."""
    return _AutocastRun(program, call, [each.clone() for each in storages], device).finish()


class _AutocastRun(ReferenceRun):
    """No rule knows of the casts within an op, so one that has any gets estimated bounds."""

    def step(self, node: Node) -> None:
        if not is_autocast(node, operands_of(node, self._values), self._device):
            super().step(node)
            return
        # The estimate's own arithmetic is in float64, which autocast leaves alone.
        with torch.autocast(self._device):
            self._define_estimated(node)
        if any(map(self._overflows, operands_of(node, self._values))):
            # Eager then computes with an infinity, where a compiler may skip the cast.
            for name in node.results:
                result = self._values[name]
                everywhere = torch.ones_like(result, dtype=torch.bool)
                self._shadows[name].write(result, forget(point(result), everywhere))

    def _overflows(self, operand: object) -> bool:
        if not (isinstance(operand, Tensor) and operand.is_floating_point()):
            return False
        cast = operand.to(torch.get_autocast_dtype(self._device))
        return bool((operand.isfinite() & cast.isinf()).any())
