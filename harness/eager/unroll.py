"""What a region means: the ops that it comes down to for the data at hand.

This is the one statement of it. Eager, the oracle's bounds and the shrinker each run those ops in
their own way.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Attribute, Body, Node, Operand, make_node

# An edit may leave a loop without an end.
MAX_TURNS = 256


@dataclass
class Unrolling:
    values: Mapping[str, Any]
    # Runs a node, after which `values` has its results.
    step: Callable[[Node], None]
    names: Iterator[str]
    # Is told each value whose data decides which ops run.
    deciding: Callable[[str], None] = lambda name: None
    # Whether a region within this one goes to `step` as it is.
    keeps: Callable[[Node], bool] = lambda node: False
    # If given, whatever the data: each cond takes the branch of this number, and a loop one turn.
    branch: int | None = None

    def region(self, node: Node) -> list[str]:
        """Run the region. Returns the names that its results got."""
        return _MEANINGS.get(node.op, _once)(self, node, *node.reads)

    def call(self, body: Body, *operands: Operand) -> list[str]:
        names = dict(zip(body.inputs, operands, strict=True))
        for node in body.nodes:
            node = node.reading(names.__getitem__)
            if node.bodies and not self.keeps(node):
                results: Sequence[str] = self.region(node)
            else:
                results = tuple(next(self.names) for _ in node.results)
                self.step(replace(node, results=results))
            names.update(zip(node.results, results, strict=True))
        return [str(names[name]) for name in body.outputs]

    def emit(self, op: str, *args: Operand, **attrs: Attribute) -> str:
        self.step(node := make_node(next(self.names), op, *args, **attrs))
        return node.target

    def number(self, name: str, unknown: int) -> Any:
        """A tensor's one element. A meta tensor has none, and counts as `unknown`."""
        self.deciding(name)
        return unknown if self.values[name].is_meta else self.values[name].item()


def _once(u: Unrolling, node: Node, *operands: str) -> list[str]:
    return u.call(node.bodies[0], *operands)


def _cond(u: Unrolling, node: Node, predicate: str, *captured: str) -> list[str]:
    taken = not u.number(predicate, 1) if u.branch is None else u.branch
    return u.call(node.bodies[taken], *captured)


def _while_loop(u: Unrolling, node: Node, *operands: str) -> list[str]:
    count, (unfinished, turn) = len(node.results), node.bodies
    carried, captured = list(operands[:count]), operands[count:]
    for turns in range(MAX_TURNS + 1):
        goes_on = u.number(u.call(unfinished, *carried, *captured)[0], not turns)
        if not (goes_on if u.branch is None else not turns):
            return carried if turns else [u.emit("clone", name) for name in carried]
        carried = u.call(turn, *carried, *captured)
    raise InvalidCase(f"while_loop: it takes more than {MAX_TURNS} turns")


def _scan(u: Unrolling, node: Node, *operands: str) -> list[str]:
    count, own = node.keywords["carried"], node.keywords["carried"] + node.keywords["scanned"]
    carried, scanned = list(operands[:count]), operands[count:own]
    if (length := len(u.values[scanned[0]])) > MAX_TURNS:
        raise InvalidCase(f"scan: it takes more than {MAX_TURNS} turns")
    rows = {}
    for index in range(length)[:: -1 if node.keywords["reverse"] else 1]:
        row = [u.emit("select", name, dim=0, index=index) for name in scanned]
        outputs = u.call(node.bodies[0], *carried, *row, *operands[own:])
        carried, rows[index] = outputs[:count], outputs[count:]
    columns = zip(*(rows[index] for index in range(length)), strict=True)
    return [*carried, *(u.emit("stack", *column, dim=0) for column in columns)]


def _item(u: Unrolling, node: Node, count: str, *captured: str) -> list[str]:
    number = u.number(count, 1) * node.keywords["scale"] + node.keywords["shift"]
    return u.call(node.bodies[0], number, *captured)


def _custom_op(u: Unrolling, node: Node, *operands: str) -> list[str]:
    return [u.emit("contiguous", u.emit("clone", name)) for name in _once(u, node, *operands)]


def _triton_kernel(u: Unrolling, node: Node, *operands: str) -> list[str]:
    u.step(make_node("", "copy_", operands[0], *_once(u, node, *operands)))
    return []


def _flex_attention(
    u: Unrolling, node: Node, query: str, key: str, value: str, *captured: str
) -> list[str]:
    """Its bodies are for one score each, and so work on all at once."""
    products = u.emit("matmul", query, u.emit("transpose", key, dim0=2, dim1=3))
    scores = u.emit("mul", products, u.values[query].shape[-1] ** -0.5)
    shape, places = tuple(u.values[scores].shape), []
    for axis, size in enumerate(shape):
        counted = u.emit("arange", start=0, stop=size, step=1, dtype="int32")
        along = u.emit("reshape", counted, shape=(size, *[1] * (3 - axis)))
        places.append(u.emit("expand", along, shape=shape))
    (scores,) = u.call(node.bodies[0], scores, *places, *captured)
    for mask in node.bodies[1:]:
        scores = u.emit("where", *u.call(mask, *places, *captured), scores, -math.inf)
    # A query that may attend to nothing gives zeros.
    hidden = u.emit("eq", u.emit("amax", scores, dims=(3,), keepdim=True), -math.inf)
    weights = u.emit("softmax", u.emit("where", hidden, 0, scores), dim=3)
    return [u.emit("matmul", u.emit("where", hidden, 0, weights), value)]


_MEANINGS: dict[str, Callable[..., list[str]]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "item": _item,
    "custom_op": _custom_op,
    "triton_kernel": _triton_kernel,
    "flex_attention": _flex_attention,
}
