"""Running a script's tensor code without allocating, noting what each storage would hold."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from fusecheck.eager import recipes
from fusecheck.eager.arguments import dtype_name, literal_storage, storage_id
from fusecheck.ir.case import Number, Storage, Values

# Tensors that are not random keep their data up to this many elements.
MAX_LITERAL = 4096
# A prime, so that repeated samples do not line up with an axis.
_SAMPLES = 1009
_NORMAL_SPREAD = 3
_DEVICE = str | torch.device | int

_RANDOM = frozenset({"rand", "randn", "randint", "randperm", "empty", "empty_strided", "normal"})
_REGULAR = frozenset({"zeros", "ones", "full", "arange", "linspace", "eye"})
_FROM_DATA = frozenset({"tensor", "as_tensor", "scalar_tensor"})
_RESCALING = frozenset({"add", "sub", "rsub", "mul", "div", "neg", "abs", "clamp", "relu", "exp"})
# A script's own checks of the results cannot be made without data.
_ANSWERS = {"allclose": True, "equal": True, "__bool__": True, "item": 0}


@dataclass(frozen=True)
class _Range:
    low: float
    high: float
    whole: bool = False
    distinct: bool = False


class ScriptTensors(TorchFunctionMode):
    """Random and large tensors go to the meta device, and the rest stay real, on the CPU."""

    def __init__(self) -> None:
        super().__init__()
        # Each tensor is kept alive so that the id of its storage is not used again.
        self._ranges: dict[int, tuple[torch.Tensor, _Range]] = {}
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
        """Whether the script meant it to be."""
        return storage_id(tensor) not in self._on_gpu

    def _run(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        name = getattr(function, "__name__", "")
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if not tensors and name in _RANDOM | _REGULAR:
            result = function(*args, **kwargs, device="meta")
            if name in _REGULAR and result.numel() <= MAX_LITERAL:
                return function(*args, **kwargs)
        elif any(tensor.is_meta for tensor in tensors) and name not in _FROM_DATA:
            if name in _ANSWERS:
                return _ANSWERS[name]
            args, kwargs = tree_map_only(torch.Tensor, _without_data, (args, kwargs))
            result = function(*args, **kwargs)
        else:
            return function(*args, **kwargs)
        if isinstance(result, torch.Tensor) and result.is_meta and _fills_its_storage(result):
            held = _stated_range(name, args, kwargs) or self._derived_range(
                function, args, kwargs, result
            )
            if held is not None:
                self._ranges[storage_id(result)] = (result, held)
        return result

    def storage(self, tensor: torch.Tensor, seed: int) -> Storage:
        """The whole storage under `tensor`."""
        length = tensor.untyped_storage().nbytes() // tensor.element_size()
        if not tensor.is_meta and length <= MAX_LITERAL:
            return literal_storage(tensor.detach().as_strided((length,), (1,), 0))
        held = self._range_of(tensor)
        if not tensor.is_meta and tensor.numel() and not tensor.is_complex():
            held = _Range(tensor.min().item(), tensor.max().item())
        values = Values("real", seed) if held is None else _recipe(held, tensor.dtype, seed)
        if values.kind == "real" and not (tensor.is_floating_point() or tensor.is_complex()):
            values = replace(values, kind="whole")
        return Storage(dtype_name(tensor.dtype), length, values)

    def _range_of(self, tensor: torch.Tensor) -> _Range | None:
        return self._ranges.get(storage_id(tensor), (None, None))[1]

    def _derived_range(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        result: torch.Tensor,
    ) -> _Range | None:
        """Copies keep their source's range, and arithmetic with numbers moves it."""
        held = self._range_of(args[0]) if args and isinstance(args[0], torch.Tensor) else None
        if held is None or result.dtype == torch.bool:
            return None
        name = function.__name__.strip("_")
        with_numbers = not any(isinstance(x, torch.Tensor) for x in (*args[1:], *kwargs.values()))
        if name not in _RESCALING or not with_numbers:
            return held
        probe = torch.tensor([held.low, min(max(0, held.low), held.high), held.high]).double()
        moved = function(probe, *args[1:], **kwargs)
        return _Range(moved.min().item(), moved.max().item(), held.whole and name != "div")


def _fills_its_storage(tensor: torch.Tensor) -> bool:
    """A write to part of a storage says nothing about the rest."""
    return tensor.nbytes >= tensor.untyped_storage().nbytes()


def _without_data(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.is_meta or not tensor.ndim else tensor.to("meta")


def _stated_range(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> _Range | None:
    numbers = [arg for arg in args if isinstance(arg, int | float)]
    match name.removesuffix("_like"):
        case "rand":
            return _Range(0, 1)
        case "randn" | "normal" | "normal_":
            return _Range(-_NORMAL_SPREAD, _NORMAL_SPREAD)
        case "uniform_":
            low, high = numbers + [0, 1][len(numbers) :]
            return _Range(kwargs.get("from", low), kwargs.get("to", high))
        case "randint" | "random_" if numbers or "high" in kwargs:
            low, high = [0, *numbers, *(kwargs[k] for k in ("low", "high") if k in kwargs)][-2:]
            return _Range(low, high - 1, whole=True)
        case "randperm" if numbers:
            return _Range(0, max(numbers[0] - 1, 0), whole=True, distinct=True)
        case "arange" | "linspace" if numbers:
            low, high = sorted(numbers[:2] if len(numbers) > 1 else (0, numbers[0]))
            return _Range(low, max(low, high - (name == "arange")))
        case "zeros" | "zero_":
            return _Range(0, 0)
        case "ones":
            return _Range(1, 1)
        case "full" | "fill_" if numbers or "fill_value" in kwargs:
            value = kwargs["fill_value"] if "fill_value" in kwargs else numbers[-1]
            return _Range(value, value)
    return None


def _recipe(held: _Range, dtype: torch.dtype, seed: int) -> Values:
    fractional = dtype.is_floating_point or dtype.is_complex
    if held.low == held.high:
        constant: Number = held.low if fractional else int(held.low)
        return Values("literal", literal=(constant, 0.0) if dtype.is_complex else (constant,))
    if not abs(held.low) + abs(held.high) < 2**62:
        return Values("real", seed)
    low, high = math.ceil(held.low), math.floor(held.high)
    if low < high or not fractional:
        kind: Any = "distinct" if held.distinct else "whole" if held.whole else "real"
        return Values(kind, seed, min(low, high), high)
    # Recipes have whole bounds, and none fit inside this range.
    fractions = recipes.real(_SAMPLES * (1 + dtype.is_complex), torch.float64, seed, 0, 1)
    samples = held.low + (held.high - held.low) * fractions
    return Values("literal", literal=tuple(samples.tolist()))
