"""Operands that eager accepts without defining a result, or that would fault a GPU."""

import math
import re
from collections.abc import Sequence
from typing import Any

import torch

from fusecheck.eager.arguments import layout_of, storage_id
from fusecheck.eager.aten import may_be_random, named_arguments
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Node
from fusecheck.ir.layout import layout_traits, may_self_overlap
from fusecheck.ops import OPS
from fusecheck.ops.arguments import Arguments, Field
from fusecheck.ops.callees import callee
from fusecheck.ops.generic import arguments_of, base_name, is_aten

# PyTorch's own callers give these kernels unit strides in those operands, which they then assume.
_UNIT_STRIDE = {
    "aten._scaled_dot_product_flash_attention_for_cpu.default": (0, 1, 2),
    "aten.native_group_norm.default": (1, 2),
}
_UNCHECKED = re.compile(
    r"searchsorted|bucketize|as_strided\w+|max_unpool\dd|(index_)?put|fractional_max_pool\dd"
    r"|repeat_interleave"
)
_ATTENDING = ("query", "key", "value")


def require_defined(node: Node, operands: Sequence[Any]) -> None:
    op = OPS[node.op]
    if op.generic and callee(node.op) is None:
        raise InvalidCase(f"{node.op}: this torch has no such op")
    if op.generic and is_aten(node.op) and not node.written:
        _require_pure(node, operands)
        _require_one_answer(node, operands)
    if op.sizing and op.masks and operands[op.masks[0]].dtype != torch.bool:
        raise InvalidCase(f"{op.name}: the mask must be bool")
    if op.is_random and not 0 < node.keywords.get("p", 0.5) < 1:
        raise InvalidCase(f"{op.name}: p must lie between 0 and 1")
    # Eager refuses this unless an operand happens to have gaps or repeats.
    if op.name == "linear" and operands[2:] and operands[1].ndim < 2:
        raise InvalidCase("linear: a bias needs a matrix of weights")
    if "scaled_dot_product" in node.op and "backward" not in node.op:
        _require_fitting_keys(node, operands)
    if op.name == "tensor" and node.reads:
        raise InvalidCase("tensor: its elements must be constants")
    if op.writes:
        _require_safe_write(node, operands)
    for position in op.updates:
        _require_own_memory(node, operands, position)
    for position in op.indices:
        _require_good_indices(node, operands[0], operands[position])
    # These copy their first operand with its strides, so they then write to overlapping memory.
    if op.scatters_into and "overlapping" in layout_traits(layout_of(operands[0])):
        raise InvalidCase(f"{op.name}: the tensor overlaps itself")
    if op.divides_integers:
        dividend, divisor = map(torch.as_tensor, operands)
        common = torch.result_type(*operands)
        if not common.is_floating_point:
            dividend, divisor = dividend.to(common), divisor.to(common)
            if common == torch.bool:
                raise InvalidCase(f"{op.name}: not defined for bool")
            overflows = (dividend == torch.iinfo(common).min) & (divisor.long() == -1)
            if ((divisor == 0) | overflows).any():
                raise InvalidCase(f"{op.name}: integer division by zero, or one that overflows")
    if op.domain == "shift":
        count = torch.as_tensor(operands[1])
        if ((count < 0) | (count >= 8 * torch.result_type(*operands).itemsize)).any():
            raise InvalidCase(f"{op.name}: shift count out of range")


def _require_pure(node: Node, operands: Sequence[Any]) -> None:
    overload = callee(node.op)
    is_unsafe = re.match(r"aten\.(_unsafe_(?!masked)|mkldnn)", node.op)
    if overload._schema.is_mutable or may_be_random(overload) or is_unsafe:
        raise InvalidCase(f"{node.op}: it writes an operand, draws numbers or skips checks")
    # Batch norm trusts the sizes of its vectors, and max pooling's backward its indices.
    shapes = [x.shape for x in operands if isinstance(x, torch.Tensor) and x.numel()]
    if "batch_norm" in node.op and any(len(s) < 2 and s != shapes[0][1:2] for s in shapes):
        raise InvalidCase(f"{node.op}: a vector must have one element for each channel")
    for x in (x for i, x in enumerate(operands) if i in _UNIT_STRIDE.get(node.op, ())):
        if isinstance(x, torch.Tensor) and x.ndim and x.shape[-1] > 1 and x.stride(-1) != 1:
            raise InvalidCase(f"{node.op}: the last axis must have stride 1")
    if pooling := re.search(r"max_pool(\d)d\w*_backward", node.op):
        plane, index = math.prod(operands[1].shape[-int(pooling[1]) :]), operands[-1]
        if ((index < 0) | (index >= plane)).any():
            raise InvalidCase(f"{node.op}: index out of range")


def _require_one_answer(node: Node, operands: Sequence[Any]) -> None:
    """What ATen's ops ask of their operands without checking it."""
    name = base_name(node.op)
    if not _UNCHECKED.fullmatch(name):
        return
    given: Any = named_arguments(callee(node.op), *_filled(node, operands))
    x = given.get("self")
    if name in ("searchsorted", "bucketize"):
        rows = given.get("sorted_sequence", given.get("boundaries"))
        rows = rows if given.get("sorter") is None else rows.gather(-1, given["sorter"])
        is_defined = not rows.ndim or bool((rows[..., 1:] >= rows[..., :-1]).all())
    elif name.startswith("as_strided"):
        is_defined = x.is_contiguous() and x.nbytes == x.untyped_storage().nbytes()
    elif name.startswith("max_unpool"):
        places = given["indices"].flatten(-int(name[-2])).sort().values
        is_defined = bool(places.diff().all())
    elif (samples := given.get("random_samples")) is not None:
        is_defined = bool(((samples >= 0) & (samples < 1)).all()) and min(given["kernel_size"]) > 0
    elif name == "repeat_interleave":
        is_defined = bool((torch.as_tensor(given["repeats"]) >= 0).all())
    elif given.get("accumulate"):
        is_defined = True
    else:
        counts, index = x.new_zeros(x.shape, dtype=torch.int64), given.get("indices")
        if index is None:
            counts.put_(given["index"], torch.ones_like(given["index"]), accumulate=True)
        else:
            counts = torch.ops.aten.index_put(counts, index, counts.new_ones(()), True)
        is_defined = bool((counts <= 1).all())
    if not is_defined:
        raise InvalidCase(f"{node.op}: an operand repeats, or is unsorted, out of range or a view")


def _require_fitting_keys(node: Node, operands: Sequence[Any]) -> None:
    """Attention's fused kernel reads past the end of whichever is shorter."""
    positional, keywords = _filled(node, operands) if OPS[node.op].generic else (operands, {})
    given = dict(zip(_ATTENDING, positional, strict=False), **keywords)
    query, key, value = (getattr(given.get(name), "shape", ()) for name in _ATTENDING)
    if key[-1:] != query[-1:] or key[-2:-1] != value[-2:-1]:
        raise InvalidCase(f"{node.op}: the keys must fit the queries and the values")


def _filled(node: Node, operands: Sequence[Any]) -> Arguments:
    return arguments_of(node).mapped(lambda x: operands[x.position] if type(x) is Field else x)


def overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether the two tensors have an element in common."""
    if storage_id(first) != storage_id(second) or not first.numel() or not second.numel():
        return False
    if first.element_size() != second.element_size():
        return True
    one, other = layout_of(first), layout_of(second)
    marks = torch.zeros(max(one.extent, other.extent), dtype=torch.bool)
    marks.as_strided(one.sizes, one.strides, one.offset).fill_(True)
    return bool(marks.as_strided(other.sizes, other.strides, other.offset).any())


def _require_safe_write(node: Node, operands: Sequence[Any]) -> None:
    target, op = operands[0], OPS[node.op]
    if may_self_overlap(layout_of(target)):
        raise InvalidCase(f"{op.name}: the target overlaps itself")
    if "window" in op.fields:
        attrs = node.keywords
        window = slice(attrs["start"], attrs["stop"], attrs["step"])
        target = target[(slice(None),) * attrs["dim"] + (window,)]
        if getattr(operands[1], "ndim", 0) > target.ndim:
            raise InvalidCase(f"{op.name}: squeeze the value's spare leading axes first")
    for source in operands[1:]:
        if isinstance(source, torch.Tensor) and overlap(target, source):
            aligned = layout_of(source) == layout_of(target) and source.dtype == target.dtype
            if op.indices or not aligned:
                raise InvalidCase(f"{op.name}: an operand partly overlaps the target")


def _require_own_memory(node: Node, operands: Sequence[Any], position: int) -> None:
    """An op that writes several tensors does so in no stated order."""
    target, others = operands[position], [*operands[:position], *operands[position + 1 :]]
    if may_self_overlap(layout_of(target)):
        raise InvalidCase(f"{node.op}: a target overlaps itself")
    if any(isinstance(other, torch.Tensor) and overlap(target, other) for other in others):
        raise InvalidCase(f"{node.op}: an operand overlaps a target")


def _require_good_indices(node: Node, indexed: torch.Tensor, index: torch.Tensor) -> None:
    if not index.numel():
        return
    op = OPS[node.op]
    dim = node.keywords.get("dim", op.indexed_axis)
    if index.dtype == torch.bool or index.min() < 0 or index.max() >= indexed.shape[dim]:
        raise InvalidCase(f"{op.name}: index out of range")
    if op.distinct_indices and index.ndim:
        axis = dim if index.ndim > 1 else 0
        if (index.sort(axis).values.diff(dim=axis) == 0).any():
            raise InvalidCase(f"{op.name}: duplicate indices")
