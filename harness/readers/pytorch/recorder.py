"""Building a program while running it: each op that is recorded gives back a real tensor."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from torch import Tensor

from fusecheck.eager.arguments import dtype_name
from fusecheck.eager.execute import run_node
from fusecheck.ir.case import Attribute, Node, Operand, make_node
from fusecheck.ir.dtypes import COMPLEX, FLOAT, ITEM_SIZES
from fusecheck.ops import OPS


class Untraceable(Exception):
    """The function cannot be held as a program. The message is a clause: "it uses ..."."""


class Declined(Exception):
    """A spelling does not cover these arguments, so the call is traced through ATen instead."""


# Takes the recorder, then the arguments of the PyTorch function or ATen op of the same name.
Spelling = Callable[..., Any]
SPELLINGS: dict[str, Spelling] = {}
_Registered = TypeVar("_Registered", bound=Spelling)


def spelled(*names: str, by_name: bool = False) -> Callable[[_Registered], _Registered]:
    """Registers a spelling. With `by_name`, it takes the name that was called before the rest."""

    def register(spelling: _Registered) -> _Registered:
        SPELLINGS.update({n: partial(spelling, n) if by_name else spelling for n in names})
        return spelling

    return register


def axis(dim: object, rank: int) -> int:
    if not isinstance(dim, int):
        raise Declined
    return dim % max(rank, 1)


def whole_numbers(*given: Any) -> tuple[int, ...]:
    """Sizes or axes, passed either one by one or as a sequence."""
    items = given[0] if len(given) == 1 and isinstance(given[0], Sequence) else given
    if not all(isinstance(item, int) for item in items):
        raise Declined
    return tuple(items)


class Recorder:
    def __init__(self, inputs: dict[str, Any]) -> None:
        self.nodes: list[Node] = []
        self._fresh = (name for i in itertools.count() if (name := f"t{i}") not in inputs)
        # By id. Holding each tensor keeps its id from being used again.
        self._names = {id(value): (name, value) for name, value in inputs.items()}
        self._refusals: dict[int, tuple[str, Tensor]] = {}
        self._extras: set[str] = set()

    def emit(self, op: str, *operands: Any, **attrs: Attribute) -> Tensor:
        """Run `op` and record it. An in-place op returns its target."""
        args = [self.operand(operand) for operand in operands]
        _require_bounded_dtypes(op, operands)
        node = make_node("" if OPS[op].writes else next(self._fresh), op, *args, **attrs)
        result = run_node(node, operands, "cpu")
        self.nodes.append(node)
        if not node.written:
            # An op such as contiguous() may return its operand, which must keep its own name.
            result = result.detach()
            self._names[id(result)] = (node.target, result)
        return result

    def operand(self, value: Any) -> Operand:
        if isinstance(value, Tensor):
            return self.name(value)
        if isinstance(value, complex):
            raise Untraceable("it uses a complex Python number, which a case cannot hold")
        if not isinstance(value, bool | int | float):
            raise Declined
        # NumPy's float64 is a float too, but prints otherwise.
        return float(value) if isinstance(value, float) else value

    def name(self, tensor: Tensor) -> str:
        if id(tensor) in self._refusals:
            raise Untraceable(self._refusals[id(tensor)][0])
        if id(tensor) not in self._names:
            raise Untraceable("it uses a constant or global tensor that is not one of its inputs")
        return self._names[id(tensor)][0]

    def alias(self, tensor: Tensor) -> Tensor:
        """Another tensor object for the same value."""
        other = tensor.detach()
        self._names[id(other)] = (self.name(tensor), other)
        return other

    def refused_if_used(self, tensor: Tensor, what: str) -> Tensor:
        self._refusals[id(tensor)] = (no_record(what), tensor)
        return tensor

    def dropped_if_unused(self, tensor: Tensor) -> Tensor:
        """Marks one of an op's several results, to be left out unless something reads it."""
        self._extras.add(self.name(tensor))
        return tensor

    def store(self, target: Tensor, value: Tensor) -> Tensor:
        """Write `value`, which was just computed, with an in-place op where there is one."""
        last = self.nodes[-1] if self.nodes else None
        if last and last.results == (self.name(value),) and last.args[:1] == (self.name(target),):
            in_place = "fill_" if last.op == "full_like" else f"{last.op}_"
            if in_place in OPS:
                self.nodes.pop()
                values = dict(self._names.values())
                rest = [values[arg] if isinstance(arg, str) else arg for arg in last.args[1:]]
                return self.emit(in_place, target, *rest, **last.keywords)
        return self.emit("copy_", target, value)

    def needed_nodes(self, outputs: Sequence[str]) -> list[Node]:
        used = {*outputs, *(name for node in self.nodes for name in node.reads)}
        return [
            node
            for node in self.nodes
            if node.written or node.target in used or node.target not in self._extras
        ]


def no_record(what: str) -> str:
    return f"it uses {what}, which fusecheck has no record for"


def _require_bounded_dtypes(op: str, operands: Sequence[Any]) -> None:
    """Refuses operands that the op's error bound does not cover, as floats for an integer op."""
    for operand in operands:
        if isinstance(operand, Tensor):
            dtype = dtype_name(operand.dtype)
        else:
            dtype = "float64" if isinstance(operand, float) else "int64"
        unbounded = any(
            dtype in kind and not kind & OPS[op].dtypes and OPS[op].rule != "move"
            for kind in (FLOAT, COMPLEX)
        )
        if unbounded or dtype not in ITEM_SIZES:
            raise Untraceable(no_record(f"{op} on {dtype}"))
