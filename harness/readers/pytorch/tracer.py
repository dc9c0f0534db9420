"""Recording a PyTorch function as it runs.

A call is recorded under the name that the user wrote, where there is a spelling for it. Any other
call is left to decompose into ATen ops, which are looked up in the same table.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from fusecheck.eager.arguments import storage_id
from fusecheck.ops import OPS
from fusecheck.readers.pytorch import (  # noqa: F401  Importing them fills SPELLINGS.
    movement,
    pointwise,
    reductions,
    views,
)
from fusecheck.readers.pytorch.recorder import (
    SPELLINGS,
    Declined,
    Recorder,
    Spelling,
    Untraceable,
    no_record,
)

_SYNONYMS = {
    "__and__": "bitwise_and",
    "__or__": "bitwise_or",
    "__xor__": "bitwise_xor",
    "__invert__": "bitwise_not",
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
    "__floordiv__": "floor_divide",
    "__truediv__": "div",
    "__div__": "div",
    "__mod__": "remainder",
    "__pow__": "pow",
    "__sub__": "sub",
    "_softmax": "softmax",
    "_log_softmax": "log_softmax",
    "view_as": "reshape_as",
}
# Keywords that change nothing on one device, or nothing at this value.
_PLACEMENT = frozenset({"device", "layout", "pin_memory", "non_blocking"})
_DEFAULTS = {"memory_format": torch.preserve_format, "requires_grad": False, "out": None}
_READS_DATA = frozenset({"_local_scalar_dense", "tolist", "numpy", "__array__", "data_ptr"})
# Their first two arguments come in the other order from the function of the same name.
_SWAPPED_METHODS = (Tensor.where,)


def recorded(recorder: Recorder, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """What `function` returns. Raises Untraceable, or InvalidCase for an undefined result."""
    with _UserCalls(recorder):
        return function(*arguments)


class _UserCalls(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name == "__get__":
            name = getattr(function.__self__, "__name__", "")
        swapped = function in _SWAPPED_METHODS and len(args) > 1
        ordered = (args[1], args[0], *args[2:]) if swapped else args
        try:
            return _translated(self._recorder, name, ordered, kwargs or {})
        except Declined:
            pass
        with _AtenCalls(self._recorder):
            return function(*args, **(kwargs or {}))


class _AtenCalls(TorchDispatchMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recorder = recorder

    def __torch_dispatch__(
        self, op: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        label = f"{op.namespace}.{name}"
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise Untraceable(f"it draws random numbers with {label}")
        if op.namespace != "aten":
            raise Untraceable(no_record(label))
        if name == "_to_copy":
            kwargs = {**kwargs, "copy": True}
        try:
            return _translated(self._recorder, name, args, kwargs)
        except Declined:
            known = _spelling(name.removesuffix("_")) is not None
            raise Untraceable(no_record(f"a form of {label}" if known else label)) from None


def _translated(r: Recorder, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if name in _READS_DATA:
        raise Untraceable("it reads a tensor's values in Python, as .item() or `if tensor:` does")
    kwargs = {
        key: value
        for key, value in kwargs.items()
        if key not in _PLACEMENT and not (key in _DEFAULTS and value is _DEFAULTS[key])
    }
    before = len(r.nodes)
    try:
        return _spelled_out(r, name, args, kwargs)
    except Declined:
        del r.nodes[before:]
        raise


def _spelled_out(r: Recorder, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    target = kwargs.pop("out", None)
    spelling = _spelling(name)
    if spelling is None and name.startswith("__r") and f"__{name[3:]}" in _SYNONYMS:
        spelling, args = _spelling(f"__{name[3:]}"), args[::-1]
    elif spelling is None and args and name.endswith("_"):
        functional = f"__{name[3:]}" if name.startswith("__i") else name[:-1]
        spelling, target = _spelling(functional), args[0]
    if spelling is None:
        raise Declined
    try:
        inspect.signature(spelling).bind(r, *args, **kwargs)
    except TypeError:
        raise Declined from None
    result = spelling(r, *args, **kwargs)
    if target is None:
        return result
    # Ops such as t_() change a tensor's layout and not its values.
    fits = isinstance(target, Tensor) and target.shape == getattr(result, "shape", None)
    if not fits or storage_id(target) == storage_id(result):
        raise Declined
    return r.store(target, result)


def _spelling(name: str) -> Spelling | None:
    name = _SYNONYMS.get(name, name)
    if name in SPELLINGS:
        return SPELLINGS[name]
    op = OPS.get(name)
    if op is None or op.attributes or op.writes:
        return None

    def operands_only(r: Recorder, *operands: Any) -> Tensor:
        if op.arity not in (None, len(operands)):
            raise Declined
        return r.emit(name, *operands)

    return operands_only
