"""Running a user's tensor code on another device than it names, and within the size limit."""

import math
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fusecheck.errors import UsageError
from fusecheck.ops.validation import MAX_ELEMENTS

# Their sizes come first, so they can be refused before they allocate.
_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)


def names_cuda(value: object) -> bool:
    return isinstance(value, str | torch.device) and bool(re.fullmatch(r"cuda(:\d+)?", str(value)))


class OnDevice(TorchFunctionMode):
    """Sends to `device` what is made on a CUDA device or moved to one. Refuses huge tensors."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        # Even in eager, torch.cond has Dynamo trace its branches, and this with them.
        if torch.compiler.is_compiling():
            return function(*args, **kwargs)
        if function is torch.Tensor.cuda:
            return args[0].to(self._device)
        if function is torch.Tensor.to:
            args = [self._device if names_cuda(arg) else arg for arg in args]
        # A bare number is the index of a GPU.
        if names_cuda(kwargs.get("device")) or type(kwargs.get("device")) is int:
            kwargs["device"] = self._device
        if function in _FACTORIES and args:
            _require_within_limit(args[0] if isinstance(args[0], Sequence) else args)
        result = function(*args, **kwargs)
        if isinstance(result, torch.Tensor):
            _require_within_limit([result.numel()])
        return result


def _require_within_limit(sizes: Sequence[Any]) -> None:
    if (count := math.prod(size for size in sizes if isinstance(size, int))) > MAX_ELEMENTS:
        raise UsageError(
            f"a tensor has {count:,} elements, over the limit of {MAX_ELEMENTS:,}. "
            "Make the sizes smaller."
        )
