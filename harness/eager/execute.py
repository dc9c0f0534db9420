"""Running generated source, whole or one op at a time."""

import contextlib
import functools
import hashlib
import itertools
import linecache
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

import torch

from fusecheck.eager.defined import require_defined
from fusecheck.eager.region_rules import require_valid_region
from fusecheck.eager.unroll import Unrolling
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Input, Node, Program
from fusecheck.ops import OPS
from fusecheck.ops.generic import SETITEM
from fusecheck.ops.regions import CONTROL_FLOW
from fusecheck.ops.source import expression_source, function_source

# Compilers read a function's source through linecache, which would otherwise grow all night.
_KEPT_SOURCES = 64
REFUSALS = (
    *(RuntimeError, ArithmeticError, LookupError, AttributeError, TypeError, ValueError),
    # From a generic node's arguments, and from meta kernels.
    *(SyntaxError, AssertionError),
)
_source_names: deque[str] = deque()
# Where Dynamo enters a region's body from outside, it imports the module to read its globals.
_MODULE = sys.modules["fusecheck_case"] = ModuleType("fusecheck_case")


def run_source(source: str, device: str, given: dict[str, Any] | None = None) -> dict[str, Any]:
    """Execute `source` as a module in which `torch` and `device` are defined."""
    name = f"<fusecheck-{hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    if name not in linecache.cache:
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        _source_names.append(name)
    if len(_source_names) > _KEPT_SOURCES:
        linecache.cache.pop(_source_names.popleft(), None)
    namespace = {"torch": torch, "device": device, "__name__": _MODULE.__name__, **(given or {})}
    exec(compile(source, name, "exec"), namespace)
    # Generated definitions begin with an underscore, and their names follow from their text.
    defined = {key: x for key, x in namespace.items() if re.fullmatch(r"_\w+_\d+", key)}
    vars(_MODULE).update(defined, torch=torch, device=device)
    return namespace


def eager_function(program: Program, device: str, autocast: bool = False) -> Callable[..., Any]:
    """With regions unrolled: torch.cond and its like would compile, even in eager."""
    if any(node.bodies for node in program.nodes):
        return functools.partial(run_unrolled, program, device)
    return source_function(program, device, autocast)


def source_function(program: Program, device: str, autocast: bool = False) -> Callable[..., Any]:
    function: Callable[..., Any] = run_source(function_source(program, autocast), device)["f"]
    return function


def _changes_gradients(node: Node) -> bool:
    """Whether autograd does something else with the region than with the ops that it runs."""
    return node.op in ("autograd_function", "no_grad")


def run_unrolled(
    program: Program, device: str, *arguments: Any, branch: int | None = None
) -> tuple[torch.Tensor, ...]:
    """Raises RuntimeError where autograd would treat a region otherwise than it does its ops."""
    values = dict(zip(program.input_names, arguments, strict=True))

    def step(node: Node) -> None:
        operands = operands_of(node, values)
        if not node.bodies or _changes_gradients(node):
            result = op_function(node, device)(*operands)
            results = result if node.bodies or len(node.results) > 1 else [result]
        else:
            is_opaque = OPS[node.op].family == "custom" or (
                node.op in CONTROL_FLOW and node.written
            )
            if is_opaque and any(x.requires_grad for x in operands):
                raise RuntimeError(f"{node.op} has no derivative")
            results = [values[name] for name in unrolling.region(node)]
            is_tracked = node.op in CONTROL_FLOW and any(x.requires_grad for x in operands)
            if is_tracked and any(x.is_floating_point() > x.requires_grad for x in results):
                raise RuntimeError(f"{node.op} makes each of its results require grad")
        values.update(zip(node.results, results, strict=False))

    unrolling = Unrolling(
        values, step, program.fresh_names("r"), keeps=lambda _: True, branch=branch
    )
    for node in program.nodes:
        step(node)
    return tuple(values[name] for name in program.outputs)


def op_function(node: Node, device: str) -> Callable[..., Any]:
    """The node's op as a function of its operands."""
    results = tuple(f"r{i}" for i in range(len(node.results) if node.bodies else 0))
    return _op_function(replace(node, results=results, args=("a",) * len(node.args)), device)


@functools.lru_cache(maxsize=4096)
def _op_function(node: Node, device: str) -> Callable[..., Any]:
    names = tuple(f"a{i}" for i in range(len(node.args)))
    if node.bodies:
        inputs = tuple(Input(name, "") for name in names)
        return source_function(Program(inputs, (replace(node, args=names),), node.results), device)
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
        if node.bodies:
            require_valid_region(node, operands, functools.partial(node_values, device=device))
            return _region_values(node, operands, device)
        if device != "meta":
            require_defined(node, operands)
        with _setting(node, device):
            is_meta = device == "meta"
            result = _on_meta(node, operands) if is_meta else op_function(node, device)(*operands)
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
    # Eager checks no size of a view that has no elements.
    if any(size < 0 for value in values.values() for size in value.shape):
        raise InvalidCase(f"{node.op}: gives a negative size")
    return values


@contextlib.contextmanager
def _setting(node: Node, device: str) -> Iterator[None]:
    op = OPS[node.op]
    if op.is_random:
        # The same numbers each time, so that nothing depends on what this process ran before.
        with seeded(0, device):
            yield
    elif device == "meta" and op.generic:
        # A spelled factory may name no device, and would then allocate whatever size it is asked.
        with torch.device(device):
            yield
    else:
        yield


def _on_meta(node: Node, operands: Sequence[Any]) -> Any:
    """A meta tensor has no data, so all of a mask counts as set, and a tensor for a number as 1."""
    op, function = OPS[node.op], op_function(node, "meta")
    try:
        return (_largest_result(node) if op.sizing else function)(*operands)
    except RuntimeError as error:
        # A generic node may take a size from that number.
        if op.generic or "item()" not in str(error):
            raise
    first = int(op.arity != 1)
    numbers = (1 if getattr(x, "shape", None) == () else x for x in operands[first:])
    return function(*operands[:first], *numbers)


def _largest_result(node: Node) -> Callable[..., Any]:
    largest: dict[str, Callable[..., Any]] = {
        "nonzero": lambda x: x.new_empty((x.numel(), x.ndim), dtype=torch.int64),
        "masked_select": lambda x, mask: x.new_empty(torch.where(mask, x, x).numel()),
        "mask_index": lambda x, mask: x.new_empty((mask.numel(), *x.shape[mask.ndim :])),
    }
    return largest[node.op]


@contextlib.contextmanager
def seeded(seed: int, device: str) -> Iterator[None]:
    """As after torch.manual_seed, and then as before."""
    with torch.random.fork_rng([0] if device == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device == "cuda":
            torch.cuda.manual_seed(seed)
        yield


def _region_values(node: Node, operands: Sequence[Any], device: str) -> dict[str, torch.Tensor]:
    values = dict(zip(node.reads, operands, strict=True))

    def step(part: Node) -> None:
        values.update(node_values(part, operands_of(part, values), device))

    names = Unrolling(values, step, map("_{}".format, itertools.count())).region(node)
    results = {own: values[name] for own, name in zip(node.results, names, strict=True)}
    return results or {node.target: values[node.target]}


def operands_of(node: Node, values: Mapping[str, Any]) -> list[Any]:
    return [values[arg] if isinstance(arg, str) else arg for arg in node.args]
