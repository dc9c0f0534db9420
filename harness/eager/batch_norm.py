"""Making autograd raise where eager's batch norm would silently give wrong gradients."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fusecheck.eager.aten import tensors_of
from fusecheck.ir.case import Program


class _Guard(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if "batch_norm" in getattr(function, "__name__", ""):
            tensors = tensors_of((args, kwargs))
            has_strided = any(x.ndim == 1 and not x.is_contiguous() for x in tensors)
            if has_strided and any(x.requires_grad for x in tensors):
                raise RuntimeError("batch norm's backward reads its vectors as contiguous")
        if function is torch.nn.functional.batch_norm and kwargs["training"]:
            # It leaves the versions of its running statistics as they were, though an earlier op
            # may have saved one. Before the call, since it saves them itself.
            torch.autograd.graph.increment_version(args[1:3])
        return function(*args, **(kwargs or {}))


def guarding_batch_norm(program: Program) -> contextlib.AbstractContextManager[Any]:
    """For the forward pass. That or the backward one then raises RuntimeError."""
    has_one = any("batch_norm" in node.op for node in program.nodes)
    return _Guard() if has_one else contextlib.nullcontext()
