"""The ATen ops that Inductor has code for, and those that a compile hands to it."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

import torch

from fusecheck.ir.finding import ATEN


def implemented_ops() -> set[str]:
    """A label for each op with a lowering or a decomposition, if a traced graph can hold it."""
    from torch._inductor.decomposition import select_decomp_table
    from torch._inductor.lowering import lowerings

    ops: list[Any] = [op for op in (*lowerings, *select_decomp_table()) if _is_aten(op)]
    # AOTAutograd has made the graph functional by then.
    return _labels(op for op in ops if not op._schema.is_mutable)


@contextlib.contextmanager
def recording_ops(labels: set[str]) -> Iterator[None]:
    """Add a label for each op of the graphs that Inductor gets, before any of its passes runs.

    Such a graph holds the backward pass too. An op that was decomposed on the way counts as well.
    """
    from torch._inductor import compile_fx

    passes = compile_fx._recursive_joint_graph_passes

    def watched(module: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        for node in module.graph.nodes:
            labels.update(_labels(filter(_is_aten, (node.target, node.meta.get("original_aten")))))
        return passes(module, *args, **kwargs)

    with mock.patch.object(compile_fx, "_recursive_joint_graph_passes", watched):
        yield


def _is_aten(op: object) -> bool:
    return isinstance(op, torch._ops.OpOverload) and op.namespace == "aten"


def _labels(overloads: Iterable[Any]) -> set[str]:
    return {f"{ATEN}:{op.overloadpacket.__name__}" for op in overloads}
