"""What a generic node may call in the installed torch, which is imported only when asked."""

import functools
import inspect
import operator
from collections.abc import Mapping
from typing import Any

from fusecheck.ops.generic import NAMESPACES, is_aten, is_generic


def callee(name: str) -> Any:
    """What a generic node's op names, or None if this torch has no such."""
    import torch

    try:
        return operator.attrgetter(name.removeprefix("torch."))(
            torch.ops if is_aten(name) else torch
        )
    except AttributeError:
        return None


@functools.cache
def aten_names() -> frozenset[str]:
    """ATen's ops without their overloads, as in "aten.sort"."""
    import torch

    names = (name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names())
    listed = (name.replace("::", ".") for name in names if name.startswith("aten::"))
    return frozenset(name for name in listed if is_generic(f"{name}.default"))


@functools.cache
def tensor_functions() -> dict[str, Any]:
    """torch's functions and methods that are an ATen op, or that tensors can override."""
    import torch

    overridable = set().union(*torch.overrides.get_overridable_functions().values())
    found = {}
    for namespace in (*NAMESPACES, "Tensor"):
        for word, function in _members(torch if namespace == "torch" else callee(namespace)):
            is_native = f"aten.{word}" in aten_names() and not isinstance(function, type)
            if is_generic(name := f"{namespace}.{word}") and (is_native or function in overridable):
                found[name] = function
    return found


def _members(owner: Any) -> list[tuple[str, Any]]:
    # A module's dir() lists what it imports on demand, and what warns when it is read.
    words = dir(owner) if isinstance(owner, type) else vars(owner)
    return [(word, member) for word in sorted(words) if callable(member := getattr(owner, word))]


@functools.cache
def python_parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    """Those of a function that is written in Python, and none of any other."""
    from torch._jit_internal import boolean_dispatched

    if not inspect.isfunction(function):
        return {}
    # Such as max_pool2d, which picks one of two functions by a flag.
    picked = boolean_dispatched.get(function)
    return inspect.signature(picked["if_false"] if picked else function).parameters
