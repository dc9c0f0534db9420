"""What an ATen op's schema says of a call, and what it leaves out."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

# Their results hold whatever was in memory.
UNINITIALISED = frozenset(
    {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
)


class EagerMode(TorchDispatchMode):
    """A mode that sees each ATen call of eager code."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise torch imports Dynamo, which would cost every child process seconds.
        return False


def leaves_of(tree: Any) -> list[Any]:
    # torch's pytrees take several times as long, and this runs for every op of every sample.
    leaves: list[Any] = []
    map_aggregate(tree, leaves.append)
    return leaves


def tensors_of(tree: Any) -> list[Tensor]:
    return [leaf for leaf in leaves_of(tree) if isinstance(leaf, Tensor)]


def named_arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | dict(kwargs)


def written_tensors(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
    """The tensors that a call writes, in the order of the schema."""
    if op._schema.name.endswith("_batch_norm") and not op._schema.is_mutable:
        # These update the running statistics, though their schemas do not say so.
        given = named_arguments(op, args, kwargs)
        return tensors_of(args[3:5]) if given.get("training") else []
    if not op._schema.is_mutable:
        return []
    given = named_arguments(op, args, kwargs)
    return tensors_of([given.get(a.name) for a in op._schema.arguments if a.is_write])


@functools.cache
def may_be_random(op: Any) -> bool:
    """Attention and RNNs are tagged so for their dropout, which is off in all that is checked."""
    layer = any(a.name in ("dropout", "dropout_p") for a in op._schema.arguments)
    return torch.Tag.nondeterministic_seeded in op.tags and not layer
