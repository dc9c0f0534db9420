"""Building a program while running it: each op that is recorded gives back a real tensor."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from torch import Tensor

from fusecheck.eager.arguments import dtype_name, layout_of, storage_id
from fusecheck.eager.execute import run_node
from fusecheck.eager.tracing.inputs import Inputs, Untraceable
from fusecheck.ir.case import Attribute, Input, Node, Operand, Program, Source, make_node
from fusecheck.ir.dtypes import COMPLEX, FLOAT, FLOAT8, ITEM_SIZES
from fusecheck.ops import OPS
from fusecheck.ops.generic import base_name
from fusecheck.ops.validation import is_usable_name


class Declined(Exception):
    """A spelling does not cover these arguments, so the call is traced through ATen instead."""


# Takes the recorder, then the arguments of the PyTorch function or ATen op of the same name.
Spelling = Callable[..., Any]
SPELLINGS: dict[str, Spelling] = {}
_Registered = TypeVar("_Registered", bound=Spelling)
_NUMBER_DTYPES = {bool: "bool", int: "int64", float: "float64"}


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
    """The program of one call so far. Any other tensor that it reads becomes an input too."""

    def __init__(self, arguments: Mapping[str, Any], state: Mapping[str, Tensor]) -> None:
        """`state` names the tensors that the function may use besides its `arguments`."""
        self.nodes: list[Node] = []
        self.parameters: list[Input] = []
        self.inputs = Inputs()
        # Each value by its name. Holding a tensor keeps its id from being used again.
        self.values: dict[str, Any] = {}
        # The values whose contents Python has read, which the program must return.
        self.read_in_python: list[str] = []
        # The values that a gradient can flow through.
        self.tracked: set[str] = set()
        # Gives the source of the op that is being recorded.
        self.locate: Callable[[], Source | None] = lambda: None
        self._labels = {id(tensor): label for label, tensor in state.items()}
        self._names: dict[int, tuple[str, Tensor]] = {}
        self._in_storage: dict[int, list[str]] = {}
        self._extras: set[str] = set()
        self._fresh: Iterator[str] = (
            name for i in itertools.count() if (name := f"t{i}") not in self.values
        )
        self.device, self.takes_inputs = "cpu", True
        # False for the body of a region that autograd does not enter.
        self.follows_gradients = True
        # Whether sizes that depend on data stay so, or are taken as they are in this call.
        self.keeps_sizes = False
        for label, value in arguments.items():
            self.lift(value, label)

    @classmethod
    def over(cls, tensors: Mapping[str, Tensor], names: Iterator[str], device: str) -> "Recorder":
        """For a part of another program, which reads those of its values and nothing else."""
        r = cls({}, {})
        r._fresh, r.device, r.takes_inputs = names, device, False
        for name, tensor in tensors.items():
            r.bind(name, tensor)
        return r

    def lift(self, value: Any, label: str = "") -> str:
        """Make `value` an input, with its contents as they are now."""
        if not self.takes_inputs:
            raise Untraceable("it makes a tensor without an ATen op")
        word = "_".join(re.findall("[a-z0-9_]+", label.removeprefix("f.")))[-40:]
        spare = (name for i in itertools.count() if (name := f"x{i}") not in self.values)
        name = word if is_usable_name(word) and word not in self.values else next(spare)
        self.inputs.add(value)
        if isinstance(value, Tensor):
            self.parameters.append(
                Input(name, dtype_name(value.dtype), "tensor", value.requires_grad)
            )
            self.tracked.update([name] * value.requires_grad)
            self.bind(name, value)
        else:
            self.parameters.append(Input(name, _NUMBER_DTYPES[type(value)], "number"))
            self.values[name] = value
        return name

    def bind(self, name: str, tensor: Tensor) -> None:
        if dtype_name(tensor.dtype) not in ITEM_SIZES:
            raise Untraceable(f"it uses {tensor.dtype}, which a case cannot hold")
        self.values[name], self._names[id(tensor)] = tensor, (name, tensor)
        self._in_storage.setdefault(storage_id(tensor), []).append(name)

    def fresh_name(self) -> str:
        return next(self._fresh)

    def record(self, node: Node, results: Sequence[Tensor]) -> None:
        self.nodes.append(replace(node, source=self.locate()))
        for name, result in zip(node.results, results, strict=True):
            self.bind(name, result)
        ends_path = base_name(node.op) == "detach" or "_like" in node.op
        if self.tracked.intersection(node.reads) and not ends_path:
            changed = (
                n for w in node.written for n in self._in_storage[storage_id(self.values[w])]
            )
            values = ((name, self.values[name]) for name in (*node.results, *changed))
            self.tracked.update(n for n, x in values if x.is_floating_point() or x.is_complex())

    def emit(self, op: str, *operands: Any, **attrs: Attribute) -> Tensor:
        """Run `op` and record it. An in-place op returns its target."""
        args = [self.operand(operand) for operand in operands]
        if not has_bounded_dtypes(op, operands):
            raise Declined
        node = make_node("" if OPS[op].writes else self.fresh_name(), op, *args, **attrs)
        result = run_node(node, operands, self.device)
        if not node.written:
            # An op such as contiguous() may return its operand, which must keep its own name.
            result = result.detach()
        self.record(node, [result] * len(node.results))
        return result

    def drawn(self, op: str, result: Tensor, *operands: Tensor, **attrs: Attribute) -> Tensor:
        """Record a random op that has run."""
        if not self.takes_inputs:
            raise Untraceable(f"it draws random numbers with {op}")
        self.record(make_node(self.fresh_name(), op, *map(self.name, operands), **attrs), [result])
        return result

    def operand(self, value: Any) -> Operand:
        if isinstance(value, Tensor):
            return self.name(value)
        if not isinstance(value, bool | int | float):
            raise Declined
        # NumPy's float64 is a float too, but prints otherwise.
        return float(value) if isinstance(value, float) else value

    def name(self, tensor: Tensor) -> str:
        if id(tensor) not in self._names:
            self._names[id(tensor)] = (self._found(tensor), tensor)
        return self._names[id(tensor)][0]

    def _found(self, tensor: Tensor) -> str:
        """The name for a tensor that no recorded op returned, such as one that autograd saved."""
        known = self._in_storage.get(storage_id(tensor), [])
        if id(tensor) not in self._labels:
            for name in known:
                other = self.values[name]
                if (layout_of(other), other.dtype) == (layout_of(tensor), tensor.dtype):
                    return name
        if known and not self.inputs.holds(tensor):
            raise Untraceable("it makes a view of a tensor without an ATen op")
        return self.lift(tensor, self._labels.get(id(tensor), ""))

    def alias(self, tensor: Tensor) -> Tensor:
        """Another tensor object for the same value."""
        other = tensor.detach()
        self._names[id(other)] = (self.name(tensor), other)
        return other

    def detached(self, tensor: Tensor) -> Tensor:
        """The tensor as a value through which no gradient flows."""
        if self.name(tensor) not in self.tracked or not self.follows_gradients:
            return tensor
        return self.dropped_if_unused(self.emit("aten.detach.default", tensor, arguments="{0}"))

    def rename(self, tensor: Tensor, like: Tensor) -> None:
        """Follow an op that has changed the layout of `tensor` in place."""
        self._names[id(tensor)] = (self.name(like), tensor)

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
                rest = [self.values[arg] if isinstance(arg, str) else arg for arg in last.args[1:]]
                return self.emit(in_place, target, *rest, **last.keywords)
        return self.emit("copy_", target, value)

    def program(self, outputs: Sequence[str], length: int | None = None) -> Program:
        """The program of the first `length` nodes, by default all."""
        used = {*outputs, *(name for node in self.nodes[:length] for name in node.reads)}
        nodes = (
            node
            for node in self.nodes[:length]
            if node.written or used.intersection(node.results) or node.target not in self._extras
        )
        return Program(tuple(self.parameters), tuple(nodes), tuple(outputs))


def has_bounded_dtypes(op: str, operands: Sequence[Any]) -> bool:
    """Whether the op's error bound covers these operands. An integer op's covers no float."""
    dtypes = {dtype_name(x.dtype) for x in operands if isinstance(x, Tensor)}
    dtypes.update("float64" for x in operands if isinstance(x, float))
    lacking = (kind for kind in (FLOAT, FLOAT8, COMPLEX) if not kind & OPS[op].dtypes)
    # Other ops of floats promote integers, where a layer computes in them.
    is_integer_layer = OPS[op].family == "layer" and dtypes.isdisjoint(OPS[op].dtypes)
    return OPS[op].rule == "move" or not (is_integer_layer or any(k & dtypes for k in lacking))
