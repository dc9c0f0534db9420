"""A node in other words: what a tracer records while the node runs."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from fusecheck.eager.arguments import copies_of, layout_of, storage_id
from fusecheck.eager.aten import UNINITIALISED, tensors_of
from fusecheck.eager.execute import REFUSALS, op_function
from fusecheck.eager.tracing.inputs import Untraceable
from fusecheck.eager.tracing.recorder import Declined, Recorder
from fusecheck.eager.tracing.tracer import Level, Tracing
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Node, Program, make_node
from fusecheck.ops import OPS
from fusecheck.ops.generic import base_name


def traced_parts(
    node: Node,
    operands: Sequence[Any],
    names: Iterator[str],
    level: Level = "python",
    device: str = "cpu",
) -> tuple[Node, ...]:
    """Nodes that give the node's results and make its writes. Their other values take `names`.

    At the level "python" they are our own ops, and ATen's where we have none. The operands are
    left as they are. Raises InvalidCase if the call is undefined, or does more than the node says.
    """
    if base_name(node.op) in UNINITIALISED:
        raise InvalidCase(f"{node.op}: its result is uninitialised")
    operands = copies_of(operands)
    tensors = {str(a): x for a, x in zip(node.args, operands, strict=True) if isinstance(x, Tensor)}
    layouts = [*map(layout_of, tensors.values())]
    r = Recorder.over(tensors, names, device)
    try:
        with Tracing(r, level):
            returned = op_function(node, device)(*operands)
        results = tensors_of(returned) if node.results else []
        inner = [*map(r.name, results)]
    except (torch.OutOfMemoryError, InvalidCase):
        raise
    except (Untraceable, Declined, *REFUSALS) as error:
        raise InvalidCase(f"{node.op}: {str(error).partition(chr(10))[0]}") from None
    if len(results) != len(node.results) or r.read_in_python:
        raise InvalidCase(f"{node.op}: its results are not the node's, or depend on data")
    if any(OPS[part.op].is_random for part in r.nodes):
        raise InvalidCase(f"{node.op}: only an op with a record can draw random numbers")
    stores = {storage_id(r.values[name]) for part in r.nodes for name in part.written}
    declared = {storage_id(tensors[name]) for name in node.written}
    is_relaid = layouts != [*map(layout_of, tensors.values())]
    if is_relaid or stores & {*map(storage_id, tensors.values())} != declared:
        raise InvalidCase(f"{node.op}: it changes other operands than the node says")
    renamed: dict[str, str] = {}
    aliases = []
    for own, name in zip(node.results, inner, strict=True):
        if name in tensors or name in renamed:
            aliases.append(make_node(own, "reshape_as", name, name))
        else:
            renamed[name] = own
    parts = Program((), (*r.program(inner).nodes, *aliases), ())
    return parts.renamed(lambda name: renamed.get(name, name)).nodes
