"""Running a script's tensor code without allocating, noting what each storage would hold."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from fusecheck.eager.arguments import dtype_name, literal_storage, storage_id
from fusecheck.ir.case import Storage
from fusecheck.readers.nvfuser import contents
from fusecheck.readers.nvfuser.contents import UNKNOWN, Contents

# Tensors that are not random keep their data up to this many elements.
MAX_LITERAL = 4096
_DEVICE = str | torch.device | int

_RANDOM = frozenset({"rand", "randn", "randint", "randperm", "empty", "empty_strided", "normal"})
_REGULAR = frozenset({"zeros", "ones", "full", "arange", "linspace", "eye"})
_FROM_DATA = frozenset({"tensor", "as_tensor", "scalar_tensor"})
_IN_PLACE = re.compile(r".*[^_]_|__(setitem|i(add|sub|mul|\w*div|mod|pow|and|x?or|[lr]shift))__")
_CHANGE_NO_VALUE = frozenset(
    {"requires_grad_", "detach_", "as_strided_", "t_", "transpose_", "squeeze_", "unsqueeze_"}
)
# A script's own checks of the results cannot be made without data.
_ANSWERS = {"allclose": True, "equal": True, "__bool__": True, "item": 0}


class ScriptTensors(TorchFunctionMode):
    """A mode that puts random and large tensors on the meta device, and the rest on the CPU."""

    def __init__(self) -> None:
        super().__init__()
        # Each tensor is kept alive so that the id of its storage is not used again.
        self._contents: dict[int, tuple[torch.Tensor, Contents]] = {}
        self._on_gpu: dict[int, torch.Tensor] = {}

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        device = kwargs.pop("device", None)
        if name in ("cuda", "cpu"):
            device, function, args, kwargs = name, torch.Tensor.clone, args[:1], {}
        elif name == "to":
            device = next((arg for arg in args if isinstance(arg, _DEVICE)), device)
            args = [arg for arg in args if not isinstance(arg, _DEVICE)]
        result = self._run(function, args, kwargs)
        if isinstance(result, torch.Tensor):
            inherited = any(isinstance(x, torch.Tensor) and not self.is_on_cpu(x) for x in args)
            if inherited if device is None else str(device) != "cpu":
                self._on_gpu[storage_id(result)] = result
        return result

    def is_on_cpu(self, tensor: torch.Tensor) -> bool:
        """Whether the script meant `tensor` to be on the CPU."""
        return storage_id(tensor) not in self._on_gpu

    def storage(self, tensor: torch.Tensor, seed: int) -> Storage:
        """The whole storage under `tensor`."""
        flat = _whole_storage(tensor)
        if self._is_literal(tensor):
            return literal_storage(flat)
        values = contents.recipe(self._held(tensor), tensor.dtype, seed)
        return Storage(dtype_name(tensor.dtype), len(flat), values)

    def loses_data(self, tensor: torch.Tensor) -> bool:
        """Whether `storage` departs from the script by more than a new draw of random values."""
        if self._is_literal(tensor) or not tensor.numel():
            return False
        return not contents.is_drawable(self._held(tensor))

    def _run(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        name, tensors = getattr(function, "__name__", ""), _tensors_in((args, kwargs))
        if not tensors and name in _RANDOM | _REGULAR:
            result = function(*args, **kwargs, device="meta")
            if name in _REGULAR and result.numel() <= MAX_LITERAL:
                return function(*args, **kwargs)
        elif any(tensor.is_meta for tensor in tensors) and name not in _FROM_DATA:
            if name in _ANSWERS:
                return _ANSWERS[name]
            shapes, named_shapes = tree_map_only(torch.Tensor, _without_data, (args, kwargs))
            result = function(*shapes, **named_shapes)
        else:
            result = function(*args, **kwargs)
            if all(map(self._has_data, tensors)):
                return result
        known = set(map(storage_id, tensors))
        made = [tensor for tensor in _tensors_in(result) if storage_id(tensor) not in known]
        for tensor in (*made, *_written(name, kwargs, tensors)):
            held = self._contents_after(function, args, kwargs, tensor)
            self._contents[storage_id(tensor)] = (tensor, held)
        return result

    def _contents_after(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        tensor: torch.Tensor,
    ) -> Contents:
        if tensor.nbytes < tensor.untyped_storage().nbytes():
            # A write to part of a storage leaves a pattern, which no range describes.
            return self._held(tensor).disturbed()
        name = getattr(function, "__name__", "")
        if held := contents.stated(name, args, kwargs):
            return held
        source = next(iter(args[name == "copy_" :]), None)
        if not name or not isinstance(source, torch.Tensor):
            return UNKNOWN
        return contents.derived(self._held(source), function, args, kwargs, tensor.dtype)

    def _has_data(self, tensor: torch.Tensor) -> bool:
        """Whether `tensor` is real, and no tensor without data has been written to it."""
        return not tensor.is_meta and storage_id(tensor) not in self._contents

    def _is_literal(self, tensor: torch.Tensor) -> bool:
        return self._has_data(tensor) and len(_whole_storage(tensor)) <= MAX_LITERAL

    def _held(self, tensor: torch.Tensor) -> Contents:
        if self._has_data(tensor):
            return contents.measured(_whole_storage(tensor))
        owner, held = self._contents.get(storage_id(tensor), (tensor, UNKNOWN))
        return held if owner.dtype.to_real() == tensor.dtype.to_real() else UNKNOWN


def _tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _written(name: str, kwargs: dict[str, Any], tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    if kwargs.get("inplace") or (_IN_PLACE.fullmatch(name) and name not in _CHANGE_NO_VALUE):
        return tensors[:1]
    return _tensors_in(kwargs.get("out"))


def _whole_storage(tensor: torch.Tensor) -> torch.Tensor:
    length = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.detach().as_strided((length,), (1,), 0)


def _without_data(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.is_meta or not tensor.ndim else tensor.to("meta")
