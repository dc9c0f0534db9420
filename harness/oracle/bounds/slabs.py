"""Cutting one op on huge tensors into independent pieces, whose bounds fit in memory."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from fusecheck.ir.case import Node
from fusecheck.ops import OPS
from fusecheck.ops.reductions import reduced_axes

# A rule holds a dozen float64 temporaries of its operand's size. On a GPU they must fit in memory;
# on a CPU they are far quicker while they fit in its cache.
SLAB_ELEMENTS = {"cuda": 2**24, "cpu": 2**17}


def slabs(node: Node, operands: list[Any], result: Tensor) -> Iterator[tuple[list[Any], Tensor]]:
    """Views of the operands and of the result that they determine. Most ops are one piece."""
    largest = max(x.numel() for x in (*operands, result) if isinstance(x, Tensor))
    limit = SLAB_ELEMENTS["cpu" if result.is_cpu else "cuda"]
    axes = _independent_axes(node, operands, result) if largest > limit else {}
    if not axes or not result.numel():
        yield operands, result
        return
    axis = max(axes, key=result.size)
    size = result.size(axis)
    width = max(size * limit // largest, 1)
    for start in range(0, size, width):
        length = min(width, size - start)
        yield (
            [_piece(x, axes[axis], size, start, length) for x in operands],
            result.narrow(axis, start, length),
        )


def _independent_axes(node: Node, operands: list[Any], result: Tensor) -> dict[int, int]:
    """Each such axis of the result, with the operands' own, counted from the end."""
    op, attrs = OPS[node.op], node.keywords
    if op.elementwise and not op.permutes:
        return {axis: axis - result.ndim for axis in range(result.ndim)}
    if not op.reduces or not (rank := operands[0].ndim):
        return {}
    reduced = {dim % rank for dim in reduced_axes(attrs)}
    free = [axis for axis in range(rank) if axis not in reduced]
    places = free if result.ndim == rank else range(result.ndim)
    return {place: axis - rank for place, axis in zip(places, free, strict=False)}


def _piece(operand: Any, axis: int, size: int, start: int, length: int) -> Any:
    spans = isinstance(operand, Tensor) and operand.ndim >= -axis and operand.size(axis) == size
    return operand.narrow(axis, start, length) if spans else operand
