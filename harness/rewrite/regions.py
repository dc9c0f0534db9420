"""Edits to regions: putting their ops in their place, and making their bodies smaller."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from fusecheck.eager.arguments import make_arguments
from fusecheck.eager.execute import node_values, operands_of
from fusecheck.eager.unroll import Unrolling
from fusecheck.ir.case import Attribute, Body, Call, Node, Program
from fusecheck.ops import OPS
from fusecheck.ops.regions import STRIDE_TAGS, own_operands

_PLAINEST: dict[str, Attribute] = {
    "reverse": False,
    "scale": 1,
    "shift": 0,
    "most": None,
    "tag": STRIDE_TAGS[0],
}


def inlined(
    program: Program, call: Call | None, chosen: Callable[[Node], bool] = lambda _: True
) -> Program:
    """The program with the ops that the `chosen` regions run in this call. Raises InvalidCase.

    Without a call, a cond takes its first branch and a loop one turn, and no shape is known.
    """
    values: dict[str, Any] = defaultdict(lambda: torch.empty(1, device="meta"))
    values.update(
        zip(program.input_names, make_arguments(program, call), strict=True) if call else ()
    )
    nodes: list[Node] = []

    def step(node: Node) -> None:
        nodes.append(node)
        values.update(node_values(node, operands_of(node, values), "cpu") if call else ())

    unrolling = Unrolling(values, step, program.fresh_names("r"), keeps=lambda n: not chosen(n))
    same: dict[str, str] = {}
    for own in program.nodes:
        node, start = own.reading(lambda name: same.get(name, name)), len(nodes)
        if node.bodies and chosen(own):
            same.update(zip(node.results, unrolling.region(node), strict=True))
            nodes[start:] = [n if n.source else n.in_place_of(node) for n in nodes[start:]]
        else:
            step(node)
    return Program(program.inputs, tuple(nodes), tuple(same.get(n, n) for n in program.outputs))


def tidied(node: Node) -> Node:
    """The region without dead code in its bodies, and without the operands that none reads."""
    bodies = [_without_dead_code(body) for body in node.bodies]
    read = [{*body.program.users(), *body.outputs} for body in bodies]
    # Counted from the end, as they are in the bodies too.
    captured = range(own_operands(node) - len(node.args), 0)
    idle = [
        i for i in captured if all(b.inputs[i] not in r for b, r in zip(bodies, read, strict=True))
    ]
    kept = _without(range(len(node.args)), idle)
    may_write = node.op == "triton_kernel" or any(body.program.writes for body in bodies)
    return replace(
        node,
        args=_without(node.args, idle),
        bodies=tuple(Body.of(replace(b, inputs=_without(b.inputs, idle)).program) for b in bodies),
    ).writing([kept.index(i) for i in node.written_positions if i in kept and may_write])


def _without(items: Sequence[Any], positions: Sequence[int]) -> tuple[Any, ...]:
    gone = {position % len(items) for position in positions}
    return tuple(item for i, item in enumerate(items) if i not in gone)


def _without_dead_code(body: Body) -> Body:
    needed, live = set(body.outputs), []
    for node in reversed(body.nodes):
        if node.written or needed.intersection(node.results):
            live.append(node)
            needed.update(node.reads)
    return replace(body, nodes=tuple(reversed(live)))


def simpler_regions(program: Program) -> Iterator[Program]:
    """The program with one region made smaller, at any depth. Many of these are invalid."""
    used = {*program.users(), *program.outputs}
    for position, node in enumerate(program.nodes):
        for *before, region in _simpler(node, used, program) if node.bodies else ():
            nodes = (*program.nodes[:position], *before, tidied(region))
            yield replace(program, nodes=(*nodes, *program.nodes[position + 1 :]))


def _simpler(node: Node, used: set[str], program: Program) -> Iterator[tuple[Node, ...]]:
    """Each a smaller region, after any nodes that have moved out of it."""
    op = OPS[node.op]
    if len(node.bodies) > len(op.bodies) - op.optional:
        yield (replace(node, bodies=node.bodies[:-1]),)
    for place, name in enumerate(node.results):
        if name not in used and (fewer := _without_result(node, place)):
            yield (fewer,)
        yield from ((each,) for each in _passing_on(node, place))
    for number, body in enumerate(node.bodies):
        for smaller in _smaller_bodies(body.program):
            yield (_with_body(node, number, Body.of(smaller)),)
        yield from _hoisted(node, number, program)
    for position in node.written_positions:
        yield (node.writing([i for i in node.written_positions if i != position]),)
    for key in sorted(_PLAINEST.keys() & node.keywords.keys()):
        yield (node.with_attrs(**{key: _PLAINEST[key]}),)


def _passing_on(node: Node, place: int) -> Iterator[Node]:
    """That result is a mere copy of an operand, in all the bodies that give it."""
    if node.op in ("autograd_function", "flex_attention"):
        return
    captured = range(own_operands(node) - len(node.args), 0)
    for source in [place] if _is_carried(node, place) else captured:
        changed = node
        for number, body in enumerate(node.bodies):
            if OPS[node.op].bodies[number] != "unfinished":
                copy = Node((next(body.program.fresh_names("v")),), "clone", (body.inputs[source],))
                outputs = (*body.outputs[:place], copy.target, *body.outputs[place + 1 :])
                changed = _with_body(
                    changed, number, Body(body.inputs, (*body.nodes, copy), outputs)
                )
        if _size(tidied(changed)) < _size(node):
            yield changed


def _size(node: Node) -> int:
    return sum(each.op != "clone" for each in Program((), (node,), ()).all_nodes)


def _is_carried(node: Node, place: int) -> bool:
    return node.op == "while_loop" or place < node.keywords.get("carried", 0)


def _with_body(node: Node, number: int, body: Body) -> Node:
    return replace(node, bodies=(*node.bodies[:number], body, *node.bodies[number + 1 :]))


def _smaller_bodies(body: Program) -> Iterator[Program]:
    for position, node in reversed(list(enumerate(body.nodes))):
        rest = replace(body, nodes=_without(body.nodes, [position]))
        if node.written and not node.results:
            yield rest
        for operand in dict.fromkeys(node.reads) if node.results else ():
            yield rest.with_uses_replaced(dict.fromkeys(node.results, operand))
            # A body's result must be a new tensor.
            if node.results[0] in body.outputs and node.op != "clone" and len(node.results) == 1:
                copy = Node(node.results, "clone", (operand,))
                yield replace(body, nodes=(*rest.nodes[:position], copy, *rest.nodes[position:]))
        if node.bodies and node.op not in ("scan", "flex_attention"):
            yield inlined(body, None, node.__eq__)
    yield from simpler_regions(body)


def _hoisted(node: Node, number: int, program: Program) -> Iterator[tuple[Node, Node]]:
    """An op that reads only captured operands moves out, and the region captures its result."""
    body, captured = node.bodies[number], node.reads[own_operands(node) :]
    outer = dict(zip(body.inputs[::-1], captured[::-1], strict=False))
    for position, inner in enumerate(body.nodes):
        if inner.written or len(inner.results) != 1 or not outer.keys() >= set(inner.reads):
            continue
        moved = replace(inner.reading(outer.__getitem__), results=(next(program.fresh_names("v")),))
        bodies = (
            replace(b, inputs=(*b.inputs, next(b.program.fresh_names("v")))) for b in node.bodies
        )
        region = replace(node, args=(*node.args, moved.target), bodies=tuple(bodies))
        rest = Body((*body.inputs, inner.target), _without(body.nodes, [position]), body.outputs)
        yield moved, _with_body(region, number, rest)


def _without_result(node: Node, place: int) -> Node | None:
    """What a loop carried for that result, it then captures."""
    if node.op in ("autograd_function", "flex_attention"):
        return None
    is_carried = _is_carried(node, place)
    order = [*range(len(node.args))]
    order.sort(key=lambda position: is_carried and position == place)
    bodies = [
        Body(
            tuple(body.inputs[i] for i in order) if is_carried else body.inputs,
            body.nodes,
            body.outputs if name == "unfinished" else _without(body.outputs, [place]),
        )
        for name, body in zip(OPS[node.op].bodies, node.bodies, strict=True)
    ]
    if is_carried and node.op == "scan":
        node = node.with_attrs(carried=node.keywords["carried"] - 1)
    return replace(
        node,
        results=_without(node.results, [place]),
        args=tuple(node.args[i] for i in order),
        bodies=tuple(bodies),
    ).writing(sorted(map(order.index, node.written_positions)))
