"""Recording a call as it is spelled, in place of the ATen ops that it ran."""

import dis
import functools
from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from fusecheck.eager.arguments import storage_id
from fusecheck.eager.aten import UNINITIALISED, tensors_of
from fusecheck.eager.defined import overlap
from fusecheck.eager.tracing.generic import constant_arguments, picked_results
from fusecheck.eager.tracing.inputs import Untraceable
from fusecheck.eager.tracing.recorder import Recorder
from fusecheck.eager.tracing.unforeseen import Item
from fusecheck.ir.case import Attribute, Node, make_node
from fusecheck.ops import OPS
from fusecheck.ops.arguments import Arguments, Field
from fusecheck.ops.callees import python_parameters, tensor_functions
from fusecheck.ops.generic import base_name, is_generic

_OPERATORS = ("BINARY_OP", "COMPARE_OP", "UNARY_")
# The records for the first keep track of storages and of memory that is never written. A recurrent
# layer trusts its operands' sizes, so an edited call could crash the process.
_NOT_KEPT = frozenset({*UNINITIALISED, "as_strided", "lstm", "gru", "rnn_tanh", "rnn_relu"})


@functools.cache
def _names() -> dict[Any, str]:
    """Of a function's names, the one that it gives itself, and then the shortest."""

    def rank(name: str) -> tuple[bool, int]:
        return name.rpartition(".")[2] != tensor_functions()[name].__name__, len(name)

    names = (name for name in tensor_functions() if base_name(name) not in _NOT_KEPT)
    return {tensor_functions()[name]: name for name in sorted(names, key=rank, reverse=True)}


def callee_name(function: Any) -> str | None:
    if isinstance(function, torch._ops.OpOverload):
        return str(function) if is_generic(str(function)) else None
    return _names().get(function)


def given_keywords(function: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """A function in Python hands all of its defaults to a mode, though no caller wrote them."""
    defaults = {name: each.default for name, each in python_parameters(function).items()}
    return {key: x for key, x in kwargs.items() if key not in defaults or x is not defaults[key]}


def is_operator(caller: FrameType | None) -> bool:
    """Whether that frame is at `x + y` or the like, which arrives just as `x.add(y)` does."""
    return bool(caller and dis.opname[caller.f_code.co_code[caller.f_lasti]].startswith(_OPERATORS))


class SpelledCall:
    """A call that is about to run. Raises Untraceable if a node cannot hold its arguments."""

    def __init__(self, r: Recorder, op: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self._r, self._op = r, op
        leaves = Arguments(tuple(args), kwargs).leaves
        self._item = next((leaf for leaf in leaves if isinstance(leaf, Item)), None)
        if self._item is not None:
            # It becomes one more operand.
            last = Field(sum(isinstance(leaf, Tensor) for leaf in leaves))
            args, own = Arguments(tuple(args), kwargs).mapped(
                lambda x: last if x is self._item else x
            )
            kwargs = dict(own)
        self._text, self._given = constant_arguments(args, kwargs)
        self._names = [*map(r.name, self._given)]
        # Under no_grad, no gradient flows from an operand.
        operands = self._given if torch.is_grad_enabled() else map(r.detached, self._given)
        self._reads = [*map(r.name, operands)]
        self._before = len(r.nodes), len(r.parameters), len(r.read_in_python)

    def record(self, result: Any) -> None:
        """Replace what the call has recorded by one node, if that says the same."""
        r, (start, inputs, read) = self._r, self._before
        is_relaid = [*map(r.name, self._given)] != self._names
        if (inputs, read) != (len(r.parameters), len(r.read_in_python)) or is_relaid:
            return
        if any(OPS[node.op].is_construct for node in r.nodes[start:]):
            return
        written = written_positions(r, r.nodes[start:], self._given)
        attrs: dict[str, Attribute] = {"arguments": self._text}
        if written and all(any(x is y for y in self._given) for x in tensors_of(result)):
            results = []
        else:
            try:
                results = picked_results(result, attrs)
            except Untraceable:
                return
        if results or written:
            del r.nodes[start:]
            names = tuple(r.fresh_name() for _ in results)
            reads = [*self._reads, *[""] * (self._item is not None)]
            node = make_node(names, self._op, *reads, **attrs).writing(written)
            r.record(node if self._item is None else self._item.around(node), results)


def written_positions(r: Recorder, parts: Sequence[Node], operands: Sequence[Any]) -> list[int]:
    """For each tensor that `parts` write, the first of the operands that it is a part of."""
    found = set()
    for target in (r.values[name] for part in parts for name in part.written):
        sharing = [
            position
            for position, x in enumerate(operands)
            if isinstance(x, Tensor) and storage_id(x) == storage_id(target)
        ]
        overlapping = [i for i in sharing if len(sharing) == 1 or overlap(operands[i], target)]
        found.update((overlapping or sharing)[:1])
    return sorted(found)
