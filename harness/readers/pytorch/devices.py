"""Running code that was written for one device on another."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def names_cuda(value: object) -> bool:
    return isinstance(value, str | torch.device) and bool(re.fullmatch(r"cuda(:\d+)?", str(value)))


class _Redirect(TorchFunctionMode):
    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = dict(kwargs or {})
        if function is torch.Tensor.cuda:
            return args[0].to(self._device)
        if function is torch.Tensor.to:
            args = [self._device if names_cuda(arg) else arg for arg in args]
        # A bare number is the index of a GPU.
        if names_cuda(kwargs.get("device")) or type(kwargs.get("device")) is int:
            kwargs["device"] = self._device
        return function(*args, **kwargs)


@contextlib.contextmanager
def redirected_device(device: str) -> Iterator[None]:
    """Tensors that are made on a CUDA device, or moved to one, go to `device` instead."""
    with _Redirect(device):
        yield
