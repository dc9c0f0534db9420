"""Running generated source, whole or one op at a time."""

import contextlib
import functools
import hashlib
import linecache
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from fusecheck.eager.defined import require_defined
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Node, Program
from fusecheck.ops import OPS
from fusecheck.ops.generic import SETITEM
from fusecheck.ops.source import expression_source, function_source

# Compilers read a function's source through linecache, which would otherwise grow all night.
_KEPT_SOURCES = 64
REFUSALS = (
    *(RuntimeError, ArithmeticError, LookupError, AttributeError, TypeError, ValueError),
    # From a generic node's arguments, and from meta kernels.
    *(SyntaxError, AssertionError),
)
_source_names: deque[str] = deque()


def run_source(source: str, device: str, given: dict[str, Any] | None = None) -> dict[str, Any]:
    """Execute `source` as a module in which `torch` and `device` are defined."""
    name = f"<fusecheck-{hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    if name not in linecache.cache:
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        _source_names.append(name)
    if len(_source_names) > _KEPT_SOURCES:
        linecache.cache.pop(_source_names.popleft(), None)
    namespace = {"torch": torch, "device": device, "__name__": "fusecheck_case", **(given or {})}
    exec(compile(source, name, "exec"), namespace)
    return namespace


def eager_function(program: Program, device: str, autocast: bool = False) -> Callable[..., Any]:
    function: Callable[..., Any] = run_source(function_source(program, autocast), device)["f"]
    return function


def op_function(node: Node, device: str) -> Callable[..., Any]:
    """The node's op as a function of its operands."""
    return _op_function(replace(node, results=(), args=("a",) * len(node.args)), device)


@functools.lru_cache(maxsize=4096)
def _op_function(node: Node, device: str) -> Callable[..., Any]:
    names = tuple(f"a{i}" for i in range(len(node.args)))
    is_statement = OPS[node.op].writes or node.op == SETITEM
    body = ("" if is_statement else "return ") + expression_source(replace(node, args=names))
    namespace: dict[str, Any] = {"torch": torch, "device": device}
    exec(f"def step({', '.join(names)}): {body}", namespace)
    step: Callable[..., Any] = namespace["step"]
    return step


def run_node(node: Node, operands: Sequence[Any], device: str) -> torch.Tensor:
    """The tensor that `node.target` names once the node has run."""
    return node_values(node, operands, device)[node.target]


def node_values(node: Node, operands: Sequence[Any], device: str) -> dict[str, torch.Tensor]:
    """The node's results by name, or else its target. Raises InvalidCase as eager would."""
    try:
        if device != "meta":
            require_defined(node, operands)
        # A spelled factory may name no device, and would then allocate whatever size it is asked.
        is_placed = device == "meta" and OPS[node.op].generic
        with torch.device(device) if is_placed else contextlib.nullcontext():
            result = op_function(node, device)(*operands)
        if len(node.results) > 1:
            result = dict(zip(node.results, result, strict=True))
    except (torch.OutOfMemoryError, InvalidCase):
        raise
    except REFUSALS as e:
        raise InvalidCase(f"{node.op}: {str(e).partition(chr(10))[0]}") from None
    if not node.results:
        result = operands[node.written_positions[0]]
    values = result if len(node.results) > 1 else {node.target: result}
    if not all(isinstance(value, torch.Tensor) for value in values.values()):
        raise InvalidCase(f"{node.op}: needs a tensor operand")
    return values


def operands_of(node: Node, values: Mapping[str, Any]) -> list[Any]:
    return [values[arg] if isinstance(arg, str) else arg for arg in node.args]
