"""Which of a program's ops autocast acts on."""

from collections.abc import Sequence
from typing import Any

import torch

from fusecheck.eager.arguments import make_arguments
from fusecheck.eager.aten import EagerMode, tensors_of
from fusecheck.eager.execute import node_values, operands_of
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Call, Node, Program
from fusecheck.ops import OPS


class _Steps(EagerMode):
    """Lists the ATen ops that run, with their results' dtypes. It sees what autocast adds."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.seen: list[object] = []

    def __torch_dispatch__(
        self, op: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = op(*args, **(kwargs or {}))
        self.seen.append((op, [x.dtype for x in tensors_of(result)]))
        return result


def is_autocast(node: Node, operands: Sequence[Any], device: str) -> bool:
    """Whether autocast changes how the node runs. Raises InvalidCase if it cannot run under it."""
    if OPS[node.op].is_construct:
        raise InvalidCase(f"{node.op}: it is not checked under autocast")
    if node.written:
        return False
    with torch.autocast(device), _Steps() as cast:
        node_values(node, operands, device)
    try:
        with _Steps() as plain:
            node_values(node, operands, device)
    except InvalidCase:
        # Only autocast makes its operands' dtypes agree.
        return True
    return bool(cast.seen != plain.seen)


def autocast_nodes(program: Program, call: Call) -> list[Node]:
    """The nodes that the CPU's autocast changes. Raises InvalidCase if it refuses the call."""
    values = dict(zip(program.input_names, make_arguments(program, call), strict=True))
    changed = []
    for node in program.nodes:
        operands = operands_of(node, values)
        changed += [node] * is_autocast(node, operands, "cpu")
        with torch.autocast("cpu"):
            values |= node_values(node, operands, "cpu")
    return changed
