"""Telling whether gradients that are not eager's are another valid subgradient at a tie."""

import contextlib
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map, tree_map_only

from fusecheck.ir.case import Program
from fusecheck.ops.generic import base_name
from fusecheck.oracle.bounds.reference import Expected
from fusecheck.oracle.elements import wrong_elements
from fusecheck.oracle.estimate.perturbation import Perturbation
from fusecheck.oracle.estimate.samples import MOST_PAIRS, Estimate

# Each element of their results is one of several, chosen by size.
_SELECTING = re.compile(
    r"((a|f|cum)?(max|min)(imum)?|aminmax|(nan)?median|kthvalue|topk|\w*max_pool\w+)(\.\w+)?"
)
# Too small to reorder float32 values, and well above float64's rounding.
_NUDGE = 2.0**-28

# Runs the forward and backward pass within the given context, and gives each input's gradient.
Differentiate = Callable[[contextlib.AbstractContextManager[Any]], Mapping[str, Tensor]]


def may_have_ties(program: Program) -> bool:
    return any(_SELECTING.fullmatch(base_name(node.op)) for node in program.all_nodes)


class Subgradients:
    """Bounds from runs in which the first, the last or any of the tied elements wins.

    Such bounds let each tied element have all of the gradient or none. So each input's total is
    bounded too: whichever element wins, the gradient is neither lost nor counted twice.
    """

    def __init__(self, differentiate: Differentiate, eager: Mapping[str, Tensor]) -> None:
        self._eager, runs = _with_totals(eager), itertools.count()

        def sample(perturbation: Perturbation) -> dict[tuple[str, bool], Tensor]:
            with perturbation:
                found = differentiate(_BreakingTies(perturbation, next(runs)))
            return _with_totals({name: perturbation.read(x) for name, x in found.items()})

        self._estimate = Estimate(sample, self._eager, MOST_PAIRS, of_gradients=True)

    def include(self, name: str, gradient: Tensor) -> bool:
        gradient = gradient.detach().to(self._eager[name, False].device)
        return not any(
            wrong_elements(got, Expected(self._eager[key], self._estimate.bounds(key))).any()
            for key, got in _with_totals({name: gradient}).items()
        )


def _with_totals(gradients: Mapping[str, Tensor]) -> dict[tuple[str, bool], Tensor]:
    return {
        (name, is_total): x.to(torch.promote_types(x.dtype, torch.float64)).sum() if is_total else x
        for name, x in gradients.items()
        for is_total in (False, True)
    }


class _BreakingTies(TorchFunctionMode):
    """A selecting op keeps its result, but takes its gradient from operands that were nudged."""

    def __init__(self, perturbation: Perturbation, run: int) -> None:
        super().__init__()
        self._perturbation, self._run = perturbation, run

    def __torch_function__(
        self, op: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = op(*args, **(kwargs or {}))
        if not (self._run and _SELECTING.fullmatch(op.__name__)):
            return result
        operands = itertools.count()
        nudged = tree_map_only(Tensor, lambda x: self._nudged(x, next(operands)), args)
        return tree_map(_with_gradient_of, result, op(*nudged, **(kwargs or {})))

    def _nudged(self, x: Tensor, position: int) -> Tensor:
        wide = x.double()
        places = torch.arange(x.numel(), dtype=wide.dtype, device=x.device).view(x.shape)
        rising = position + places / max(x.numel(), 1)
        steps = {1: rising, 2: -rising}.get(self._run)
        steps = self._perturbation.noise(wide) if steps is None else steps
        return wide + steps * (wide.detach().abs().nan_to_num(0, 0) + 2**-99) * _NUDGE


def _with_gradient_of(result: Tensor, twin: Tensor) -> Tensor:
    if not result.requires_grad:
        return result
    return result.detach() + (twin - twin.detach()).nan_to_num(0).to(result.dtype)
