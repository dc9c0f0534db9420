"""Drawing a region's bodies. Their ops are drawn as any others, and then moved into the region."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch

from fusecheck.eager.execute import node_values
from fusecheck.eager.region_rules import is_dense, written_by_bodies
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Attribute, Body, Node, make_node
from fusecheck.ops import OPS
from fusecheck.ops.record import Op
from fusecheck.rewrite.regions import tidied
from fusecheck.strategies.builder import Builder, DeadEnd, Scalar, Term, Value
from fusecheck.strategies.forms import add_op
from fusecheck.strategies.operands import broadcasts_to

_MAX_BODY_OPS = 8
_MAX_DEPTH = 2
# The weight of a region within another, against one outside.
_NESTED = 0.3


class Region:
    """A region that is being drawn. `own` are the operands that it does not capture."""

    def __init__(self, b: Builder, op: Op, *own: Value, writes: bool = False) -> None:
        if len(b.nodes) >= b.max_ops:
            raise DeadEnd
        self._b, self._op, self._own, self.writes = b, op, own, writes
        self._bodies: list[Body] = []
        self._inputs: list[str] = []
        # A body's form sets this.
        self.outputs: Sequence[Value] = ()

    @contextlib.contextmanager
    def body(self, accept: Callable[[Op], bool] = lambda _: True) -> Iterator[None]:
        """What is added within goes into the next body, and is drawn from the accepted ops."""
        b, start, count = self._b, len(self._b.nodes), len(self._b.values)
        outer = b.swarm, b.max_ops, [(v, v.writable, v.hidden) for v in b.values]
        ops = {name: w for name, w in b.swarm.ops.items() if self._may_hold(OPS[name])}
        ops = {n: w * (_NESTED if OPS[n].bodies else 1) for n, w in ops.items() if accept(OPS[n])}
        b.swarm, b.max_ops = replace(b.swarm, ops=ops, scalars=False), start + _MAX_BODY_OPS
        b.depth, self._inputs = b.depth + 1, []
        roots = [value.root for value in self._own]
        for value in b.values:
            value.writable &= self.writes
            value.hidden |= value.root in roots
        try:
            yield
        finally:
            b.swarm, b.max_ops, b.depth = outer[0], outer[1], b.depth - 1
            for value, writable, hidden in outer[2]:
                value.writable, value.hidden = writable, hidden
        outputs = tuple(value.name for value in self.outputs)
        self._bodies.append(Body(tuple(self._inputs), tuple(b.nodes[start:]), outputs))
        del b.nodes[start:]
        b.values[count:] = [value for value in b.values[count:] if value.is_input]

    def _may_hold(self, op: Op) -> bool:
        if op.is_random:
            return self._op.name == "checkpoint" and not self._b.depth
        may_nest = self._op.nests and self._b.depth + 1 < _MAX_DEPTH and not op.sizing
        return not op.reads_storage and (may_nest or not op.is_construct)

    def parameter(self, like: torch.Tensor) -> Value:
        """The open body's next input."""
        self._b.values.append(value := Value(self._name(), like, writable=False))
        return value

    def number(self, value: int) -> Scalar:
        return Scalar(self._name(), value)

    def _name(self) -> str:
        self._inputs.append(f"p{self._b.depth}_{len(self._inputs)}")
        return self._inputs[-1]

    def add(self, results: int, **attrs: Attribute) -> Value:
        """Add the region to the program. Returns its first result, or what it writes."""
        b = self._b
        read = {n for body in self._bodies for n in (*body.program.users(), *body.outputs)}
        captured = [value for value in b.values if value.name in read]
        names = tuple(value.name for value in captured)
        bodies = tuple(replace(body, inputs=(*body.inputs, *names)) for body in self._bodies)
        args = (value.name for value in (*self._own, *captured))
        node = make_node(("t",) * results, self._op.name, *args, **attrs)
        node = tidied(replace(node, bodies=bodies))
        terms = [next(v for v in b.values if v.name == name) for name in node.args]
        try:
            operands, apply = [x.tensor for x in terms], partial(node_values, device="cpu")
            written = {*written_by_bodies(node, operands, apply), *node.written_positions}
        except InvalidCase:
            raise DeadEnd from None
        written |= {0} if node.op == "triton_kernel" else set()
        if not all(terms[i].writable for i in written) or not (results or written):
            raise DeadEnd
        first = b.append(node.writing(sorted(written)), terms)
        return first if results else terms[min(written)]


def glue(b: Builder, op: str, *terms: Term, **attrs: Attribute) -> Value:
    """Add an op that a region needs, whatever the vocabulary allows."""
    return b.append(make_node("" if OPS[op].writes else "t", op, **attrs), terms)


def spelled(b: Builder, op: str, arguments: str, *terms: Term, writes: bool = False) -> Value:
    node = Node(() if writes else ("t",), op, (), (("arguments", arguments),))
    return b.append(node.writing([0] * writes), terms)


def chain(b: Builder, x: Value, most: int = 3) -> Value:
    """A few ops, each on the result of the one before."""
    # A case has few kinds of construct, and what it tests is how they meet.
    constructs = {name: weight for name, weight in b.swarm.ops.items() if OPS[name].is_construct}
    for _ in range(b.choose.integer(1, most)):
        with b.attempt():
            x = add_op(b, constructs if constructs and b.choose.chance(0.15) else b.swarm.ops, x)
    return x


def some_write(b: Builder, on: Value | None = None) -> None:
    """A drawn in-place op, or else a plain one."""
    before = len(b.nodes)
    with b.attempt():
        add_op(b, {name: b.swarm.vocabulary.weight(name) for name in OPS if OPS[name].writes}, on)
    if len(b.nodes) == before and on and on.writable and on.dtype != "bool":
        glue(b, "add_", on, 1)


def fresh(b: Builder, y: Value) -> Value:
    """`y` in memory of its own, as a body's result must be."""
    is_new = b.nodes and y.name in b.nodes[-1].results and not y.base and is_dense(y.tensor)
    return y if is_new else glue(b, "clone", y)


def shaped_like(b: Builder, y: Value, x: Value, strides: bool = True) -> Value:
    """A new tensor that depends on `y`, with the shape, dtype and perhaps strides of `x`."""
    if y.tensor.is_complex() or y.dtype.startswith("float8"):
        raise DeadEnd
    if not broadcasts_to(y.shape, x.shape):
        y = glue(b, "sum", y, dims=tuple(range(y.rank)), keepdim=False)
    y = y if y.dtype == x.dtype else glue(b, "to", y, dtype=x.dtype)
    y = y if y.shape == x.shape else glue(b, "add", x, y)
    y = fresh(b, y)
    if strides and y.tensor.stride() != x.tensor.clone().stride():
        y = glue(b, "copy", x, y)
    return y
