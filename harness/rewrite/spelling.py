"""Generic nodes beside what they come down to: our own ops, and ATen's where we have none."""

import functools
import re
from collections.abc import Iterator
from dataclasses import replace

from fusecheck.eager.arguments import make_arguments
from fusecheck.eager.execute import node_values, operands_of
from fusecheck.eager.tracing.parts import traced_parts
from fusecheck.ir.case import Call, Case, Node, Program, make_node
from fusecheck.ops import OPS
from fusecheck.ops.source import statement_source
from fusecheck.rewrite.resize import index_inputs

_PART_NAME = "part"


@functools.lru_cache(maxsize=64)
def generic_parts(program: Program, call: Call) -> dict[int, tuple[Node, ...]]:
    """The parts of each generic node, by its position. Raises InvalidCase if one is undefined."""
    positions = [i for i, node in enumerate(program.nodes) if OPS[node.op].generic]
    if not positions:
        return {}
    values = dict(zip(program.input_names, make_arguments(program, call), strict=True))
    names, found = program.fresh_names(_PART_NAME), {}
    for position, node in enumerate(program.nodes[: positions[-1] + 1]):
        operands = operands_of(node, values)
        if position in positions:
            found[position] = traced_parts(node, operands, names)
        if position < positions[-1]:
            values |= node_values(node, operands, "cpu")
    return found


def plain_nodes(case: Case) -> Iterator[Node]:
    """The nodes of the first call, with each generic one's parts in its place."""
    parts = generic_parts(case.program, case.calls[0])
    for position, node in enumerate(case.program.nodes):
        yield from parts.get(position, [node])


def settled(case: Case) -> Case:
    """The case with a record wherever one reads the same, and with `indices` as the parts say."""
    program, nodes = case.program, list(case.program.nodes)
    for position, parts in generic_parts(program, case.calls[0]).items():
        node = nodes[position]
        if len(parts) == 1 and not OPS[parts[0].op].generic and _text(parts[0]) == _text(node):
            nodes[position] = parts[0]
            continue
        feeding = index_inputs(Program((), parts, ()))
        attrs = {key: value for key, value in node.attrs if key != "indices"}
        if indices := tuple(i for i, arg in enumerate(node.args) if arg in feeding):
            attrs["indices"] = indices
        nodes[position] = make_node(node.results, node.op, *node.args, **attrs).writing(
            node.written_positions
        )
    placed = tuple(map(Node.in_place_of, nodes, program.nodes))
    return replace(case, program=replace(program, nodes=placed))


def _text(node: Node) -> str:
    """A list means what a tuple does."""
    return re.sub(r",?[])]", ")", statement_source(node).replace("[", "("))
