"""Taking over the torch functions that run a user's functions, which no mode sees as they are."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType
from typing import Any
from unittest import mock

import torch
from torch.overrides import _get_current_function_mode_stack, _pop_mode, _push_mode
from torch.utils._python_dispatch import _disable_current_modes

from fusecheck.eager.tracing.inputs import Untraceable
from fusecheck.eager.tracing.regions import Regions
from fusecheck.errors import InvalidCase

# Each function with its module. One that the user has not imported is left alone.
_FUNCTIONS = {
    "cond": "torch._higher_order_ops.cond",
    "while_loop": "torch._higher_order_ops.while_loop",
    "scan": "torch._higher_order_ops.scan",
    "checkpoint": "torch.utils.checkpoint",
    "flex_attention": "torch.nn.attention.flex_attention",
    "dropout": "torch.nn.functional",
}
# Where no region can hold these, the tracer still sees the ops that they run.
_TRANSPARENT = ("checkpoint", "apply")
# Who records now is last. None while our own code runs.
_recording: list[Regions | None] = []


@contextlib.contextmanager
def intercepting(regions: Regions | None) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if not _recording:
            for name, module in _FUNCTIONS.items():
                if module in sys.modules:
                    stack.enter_context(
                        _relayed(inspect.unwrap(getattr(sys.modules[module], name)))
                    )
            original = partial(_bound_to, vars(torch.autograd.Function)["apply"])
            apply = partial(_intercepted, "apply", original)
            method: Any = classmethod(lambda *args, **kwargs: apply(*args, **kwargs))
            stack.enter_context(mock.patch.object(torch.autograd.Function, "apply", method))
        _recording.append(regions)
        stack.callback(_recording.pop)
        yield


def _bound_to(method: Any, owner: type, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a class method, whether torch has it in Python or in C."""
    return method.__get__(None, owner)(*args, **kwargs)


def _relay(*args: Any, _to: Callable[..., Any], **kwargs: Any) -> Any:
    return _to(*args, **kwargs)


@contextlib.contextmanager
def _relayed(function: Any) -> Iterator[None]:
    """By its code and not by its name, since the user's file has imported it already."""
    code, keywords = function.__code__, function.__kwdefaults__
    original = FunctionType(code, function.__globals__, None, function.__defaults__)
    original.__kwdefaults__ = keywords
    function.__code__ = _relay.__code__
    function.__kwdefaults__ = {"_to": partial(_intercepted, function.__name__, original)}
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__ = code, keywords


def _intercepted(name: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = NotImplemented
    if regions := _recording[-1]:
        lenient = (Untraceable, InvalidCase, AttributeError, TypeError) * (name in _TRANSPARENT)
        with contextlib.suppress(*lenient), unobserved():
            result = getattr(regions, name)(*args, **kwargs)
    if result is not NotImplemented:
        return result
    # It may hand itself to a mode, which then calls it again.
    with intercepting(None if name == "dropout" else regions):
        return original(*args, **kwargs)


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Nothing within is recorded, unless it starts a tracing of its own."""
    modes = [_pop_mode() for _ in _get_current_function_mode_stack()]
    try:
        with _disable_current_modes(), intercepting(None):
            yield
    finally:
        for mode in reversed(modes):
            _push_mode(mode)
