"""Making autograd raise where the backward pass of a norm would be wrong in eager, or crash."""

import contextlib
import re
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
        name = getattr(function, "__name__", "")
        if "group_norm" in name:
            x, *vectors = tensors_of((args, kwargs))
            is_channels_last = x.ndim > 3 and x.stride(1) <= x.stride(-1)
            if is_channels_last and not x.requires_grad and any(v.requires_grad for v in vectors):
                raise RuntimeError("group norm's backward needs a channels-last input's gradient")
        if "batch_norm" in name or "instance_norm" in name:
            tensors = tensors_of((args, kwargs))
            has_strided = any(x.ndim == 1 and not x.is_contiguous() for x in tensors)
            if has_strided and any(x.requires_grad for x in tensors):
                raise RuntimeError("batch norm's backward reads its vectors as contiguous")
        if function is torch.nn.functional.batch_norm and kwargs["training"]:
            # It leaves the versions of its running statistics as they were, though an earlier op
            # may have saved one. Before the call, since it saves them itself.
            torch.autograd.graph.increment_version(args[1:3])
        return function(*args, **(kwargs or {}))


def guarding_norms(program: Program) -> contextlib.AbstractContextManager[Any]:
    """For the forward pass. That or the backward one then raises RuntimeError."""
    has_one = any(re.search("(batch|group|instance)_norm", node.op) for node in program.all_nodes)
    return _Guard() if has_one else contextlib.nullcontext()
