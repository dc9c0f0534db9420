"""The tensors that a call can reach, by name. Repro scripts quote this, so it needs only torch."""

import collections
import functools
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch


def is_library(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package in ("torch", "numpy", *sys.stdlib_module_names)


def parts_of(value: Any) -> list[tuple[str, Any]] | None:
    """What a container or an object holds, each with its subscript. None for anything else."""
    if isinstance(value, dict):
        return [(f"[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, tuple | list):
        return [(f"[{place}]", item) for place, item in enumerate(value)]
    if is_wrapper(value) and hasattr(value, "__tensor_flatten__"):
        return [(f".{name}", getattr(value, name)) for name in value.__tensor_flatten__()[0]]
    if isinstance(value, torch.Tensor | type | types.ModuleType):
        return None
    is_own = isinstance(value, types.SimpleNamespace) or not is_library(type(value).__module__)
    if not is_own and not isinstance(value, torch.nn.Module | torch.optim.Optimizer):
        return None
    slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
    held = dict(getattr(value, "__dict__", slots))
    if isinstance(value, torch.nn.Module):
        for table in ("_parameters", "_buffers", "_modules"):
            held |= held.pop(table)
    if isinstance(value, torch.optim.Optimizer):
        tensors = [x for group in value.param_groups for x in group["params"]]
        held = {"params": tensors, "state": [value.state.get(x) for x in tensors]}
    return [(f".{name}", item) for name, item in held.items()]


def leaves_of(value: Any, within: tuple[int, ...] = ()) -> list[Any]:
    parts = None if id(value) in within else parts_of(value)
    if parts is None:
        return [value]
    return [leaf for _, part in parts for leaf in leaves_of(part, (*within, id(value)))]


def used_by(value: Any) -> Iterator[tuple[str, Any]]:
    """What the code of a function or an object refers to."""
    if isinstance(value, functools.partial):
        yield from (("args", value.args), ("keywords", value.keywords), ("f", value.func))
    elif isinstance(value, types.MethodType):
        yield from (("self", value.__self__), ("f", value.__func__))
    elif isinstance(value, types.FunctionType):
        yield "f", getattr(value, "__wrapped__", None)
        # What stands in for a compiled function has a site, and holds our own observations.
        if is_library(value.__globals__.get("__name__")) or hasattr(value, "site"):
            return
        codes, names = [value.__code__], list[str]()
        for code in codes:
            names += code.co_names
            codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
        scope = {name: value.__globals__[name] for name in names if name in value.__globals__}
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            scope |= {} if cell == types.CellType() else {name: cell.cell_contents}
        for name, item in scope.items():
            if isinstance(item, types.ModuleType) and not is_library(item.__name__):
                yield from ((f"{name}.{n}", vars(item)[n]) for n in names if n in vars(item))
            yield name, item
        yield "defaults", (value.__defaults__, value.__kwdefaults__)
    else:
        for kind in (k for k in type(value).__mro__ if not is_library(k.__module__)):
            yield from ((f"{kind.__name__}.{name}", item) for name, item in vars(kind).items())


def named_arguments(function: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):
        names = []
    names += [f"args[{place}]" for place in range(len(names), len(args))]
    return dict(zip(names, args, strict=False)) | kwargs


def reachable(roots: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Everything in `roots`, in what they hold, and in what their code refers to."""
    seen: dict[int, Any] = {}
    # Optimisers come last, so that a parameter is named after its module.
    queue = collections.deque(roots.items())
    late = collections.deque[tuple[str, Any]]()
    while queue or late:
        is_late = not queue
        name, value = (queue or late).popleft()
        if isinstance(value, torch.optim.Optimizer) and not is_late:
            late.append((name, value))
        elif isinstance(value, int | float | str | None):
            yield name, value
        elif id(value) not in seen:
            seen[id(value)] = value
            yield name, value
            queue += [(name + step, part) for step, part in parts_of(value) or ()]
            queue += used_by(value)


def reachable_tensors(roots: dict[str, Any]) -> dict[str, torch.Tensor]:
    found: dict[str, torch.Tensor] = {}
    for name, value in reachable(roots):
        if is_plain_tensor(value):
            while name in found:
                name += "'"
            found[name] = value
    return found


def version_of(tensor: torch.Tensor) -> int:
    """How often it has been written. Inference mode keeps no count."""
    return 0 if tensor.is_inference() else tensor._version


def is_wrapper(value: object) -> bool:
    """Whether it is a tensor subclass that carries out ops itself, and so may have no memory."""
    key = torch._C.DispatchKey.Python
    return isinstance(value, torch.Tensor) and torch._C._dispatch_keys(value).has(key)


def is_plain_tensor(value: object) -> bool:
    if not isinstance(value, torch.Tensor) or torch.nn.parameter.is_lazy(value):
        return False
    with torch._C.DisableTorchFunction():
        is_odd = value.is_nested or value.is_quantized or value.is_meta or is_wrapper(value)
        return value.layout == torch.strided and not is_odd
