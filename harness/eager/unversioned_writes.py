"""Showing autograd the writes that batch norm hides from it."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fusecheck.ir.case import Program


class _Versioning(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.batch_norm and kwargs["training"]:
            # Before the call, since batch norm saves its running statistics itself.
            torch.autograd.graph.increment_version(args[1:3])
        return function(*args, **(kwargs or {}))


def versioning_writes(program: Program) -> contextlib.AbstractContextManager[Any]:
    """For the forward pass. The backward one then raises if it needs a tensor that has changed.

    Batch norm updates its running statistics and leaves their versions as they were. So eager
    silently gives wrong gradients if an earlier op has saved one of them.
    """
    may_hide = any(node.results for node in program.writes)
    return _Versioning() if may_hide else contextlib.nullcontext()
