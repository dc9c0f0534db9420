"""What a bounding rule gets to see of one op."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fusecheck.eager.promotion import promotable, promoted_dtype
from fusecheck.ops.record import Op
from fusecheck.oracle.bounds.interval import Interval
from fusecheck.oracle.bounds.rounding import converted


@dataclass(frozen=True)
class Step:
    op: Op
    attrs: dict[str, Any]
    # The op itself, to be applied to interval ends.
    apply: Callable[..., Tensor]
    # Eager's operands and result, and the operands' bounds.
    operands: list[Any]
    result: Tensor
    bounds: list[Interval]

    @property
    def dtype(self) -> torch.dtype:
        """The dtype in which a pointwise op combines its operands."""
        common = promoted_dtype([promotable(operand) for operand in self.operands])
        # Only a predicate, or a real part, leaves the dtype in which it computed.
        return common if self.result.dtype == torch.bool or common.is_complex else self.result.dtype

    def operand(self, position: int, dtype: torch.dtype | None = None) -> Interval:
        """An operand's bounds once it is cast to `dtype`, by default the result's."""
        dtype = self.result.dtype if dtype is None else dtype
        unchanged = getattr(self.operands[position], "dtype", None) == dtype
        return self.bounds[position] if unchanged else converted(self.bounds[position], dtype)

    def promoted(self) -> list[Interval]:
        dtype = self.dtype
        return [self.operand(position, dtype) for position in range(len(self.operands))]


Rule = Callable[[Step], Interval]
