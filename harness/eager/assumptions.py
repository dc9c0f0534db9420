"""What a compiler may assume of a whole program that has regions, dynamic sizes or draws."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from fusecheck.eager.arguments import storage_id
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Node, Program
from fusecheck.ops import OPS
from fusecheck.ops.generic import base_name
from fusecheck.ops.regions import TRACED_IN_EAGER

# Whether these copy depends on sizes, so of an unknown one they may always do so.
_MAY_COPY = ("reshape", "reshape_as", "flatten", "contiguous")


def require_one_meaning(program: Program, values: Mapping[str, Any]) -> None:
    """Raises InvalidCase. `values` has every value of one call."""
    # The values whose sizes depend on data, those where such a size is 1, and the drawn storages.
    sized, single, drawn = set[str](), set[str](), set[int]()
    written = {storage_id(values[name]) for node in program.nodes for name in node.written}
    for node in program.nodes:
        op, tensors = OPS[node.op], [n for n in node.reads if isinstance(values[n], Tensor)]
        reads_draws = any(storage_id(values[name]) in drawn for name in tensors)
        within = [OPS[each.op] for each in Program((), (node,), ()).all_nodes]
        if reads_draws or any(each.is_random for each in within):
            if any(each.sizing or each.name in ("cond", "while_loop") for each in within):
                raise InvalidCase(f"{node.op}: random numbers may decide its course")
            drawn.update(storage_id(values[name]) for name in (*node.results, *node.written))
        for name in sized.intersection(tensors):
            is_written = storage_id(values[name]) in written
            _require_any_size(node, values, name, name in single, is_written)
        if op.sizing or sized.intersection(tensors):
            sized.update(name for name in node.results if values[name].ndim)
        if op.sizing or single.intersection(tensors):
            # The first axis counts a mask's elements. An item may be any axis.
            axes = slice(1) if op.sizing and not node.bodies else slice(None)
            single.update(name for name in node.results if 1 in values[name].shape[axes])


def require_saved_intact(program: Program, values: Mapping[str, Any]) -> None:
    """These regions keep their operands for the backward pass, whatever their ops would keep."""
    kept: set[int] = set()
    for node in program.nodes if program.has_gradients else ():
        if kept.intersection(storage_id(values[name]) for name in node.written):
            raise InvalidCase(f"{node.op}: it writes what a region has kept for the backward pass")
        if node.op in (*TRACED_IN_EAGER, "checkpoint"):
            names = (*node.reads, *node.results * (node.op != "checkpoint"))
            kept.update(storage_id(values[name]) for name in names if not node.written)


def _require_any_size(
    node: Node, values: Mapping[str, Any], name: str, is_single: bool, is_written: bool
) -> None:
    op, x, result = OPS[node.op], values[name], values[node.target]
    is_view = base_name(node.op) in _MAY_COPY and storage_id(x) == storage_id(result)
    if op.reads_storage or (is_view and is_written):
        raise InvalidCase(f"{node.op}: its meaning depends on a size that depends on data")
    # A compiler takes such a size to be neither broadcast nor squeezed, and asserts as much.
    combines = len(set(node.reads)) > 1 and op.family not in ("index", "movement")
    may_resize = combines or op.broadcasts or base_name(node.op) == "squeeze"
    if is_single and may_resize and result.shape != x.shape:
        raise InvalidCase(f"{node.op}: a size that depends on data is 1 here")
