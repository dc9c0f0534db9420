"""Replacing composite ops and generic nodes by the ops that they are made of."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from fusecheck.eager.trace import TensorInfo, trace
from fusecheck.errors import InvalidCase, Unsupported
from fusecheck.ir.case import Attribute, Case, Node, Operand, Program, make_node
from fusecheck.ir.dtypes import ALL
from fusecheck.ops import OPS
from fusecheck.ops.generic import base_name
from fusecheck.ops.record import AttributeType, Described
from fusecheck.rewrite.spelling import generic_parts

# Attribute values between which a decomposition may branch.
_EXAMPLES: dict[AttributeType, tuple[Attribute, ...]] = {
    "axis": (1,),
    "integer": (2,),
    "optional integer": (2, None),
    "integers": ((1,),),
    "flag": (False, True),
    "dtype": ("float16", "float32", "int64"),
}


def parts(node: Node, infos: Mapping[str, TensorInfo], names: Iterator[str]) -> tuple[Node, ...]:
    """The nodes that give a composite node's results, and last a `copy_` for each of its writes.

    Their other values take `names`.
    """
    decomposition = OPS[node.op].decomposition
    assert decomposition is not None
    nodes: list[Node] = []

    def emit(op: str, *args: Operand, **attrs: Attribute) -> str:
        nodes.append(make_node(next(names), op, *args, **attrs))
        return nodes[-1].target

    tensors = {
        a: Described(a, infos[a].dtype, len(infos[a].shape)) for a in node.reads if a in infos
    }
    operands = (tensors.get(arg, arg) if isinstance(arg, str) else arg for arg in node.args)
    returned, count = decomposition(emit, *operands, **node.keywords), len(node.results)
    results = dict(zip(returned[:count], node.results, strict=True))
    stores = zip(node.written, returned[count:], strict=True)
    nodes += [make_node("", "copy_", target, value) for target, value in stores]
    return Program((), tuple(nodes), ()).renamed(lambda name: results.get(name, name)).nodes


@functools.cache
def possible_parts(name: str) -> frozenset[str]:
    """The ops that a composite op can decompose into, over its dtypes, operands and options."""
    op, used = OPS[name], set()
    assert op.decomposition is not None

    def emit(part: str, *args: Operand, **attrs: Attribute) -> str:
        used.add(part)
        return part

    examples: dict[str, tuple[Attribute, ...]] = {
        key: op.floats.get(key) or op.choices.get(key) or _EXAMPLES[op.attribute_type(key)]
        for key in op.attributes
    }
    most = op.arity or 2
    counts = range(most - op.optional, most + 1)
    for dtype, count, values in itertools.product(
        ALL, counts, itertools.product(*examples.values())
    ):
        operands = [Described("x", dtype, 4)] * count
        op.decomposition(emit, *operands, **dict(zip(examples, values, strict=True)))
    return frozenset(used | ({"copy_"} if op.updates else set()))


def decomposed(case: Case, chosen: Callable[[Node], bool] = lambda _: True) -> Case:
    """The case with its composite and generic nodes, or the `chosen` ones, as their parts."""
    program, traced = case.program, _parts_in_every_call(case)
    names = program.fresh_names("d")
    nodes: list[Node] = []
    for position, node in enumerate(program.nodes):
        if OPS[node.op].decomposition and chosen(node):
            new = parts(node, trace(program, case.calls[0]), names)
        else:
            new = traced[position] if position in traced and chosen(node) else (node,)
        nodes += [part.in_place_of(node) for part in new]
    return replace(case, program=replace(program, nodes=tuple(nodes)))


def plainly_spelled(case: Case) -> Case:
    return decomposed(case, lambda node: OPS[node.op].generic)


def faithful_parts(case: Case) -> Case:
    """The case with no composite or generic node that has parts. Raises Unsupported.

    Eager lets some operands through that no formula describes, as by a shortcut for empty tensors.
    """
    if (apart := decomposed(plainly_spelled(case))) == case:
        return case
    whole = trace(case.program, case.calls[0])
    with contextlib.suppress(InvalidCase):
        infos = trace(apart.program, case.calls[0])
        names = whole.keys() & infos.keys()
        if all((whole[n].shape, whole[n].dtype) == (infos[n].shape, infos[n].dtype) for n in names):
            return apart
    raise Unsupported("operands for which eager departs from an op's formula")


def _parts_in_every_call(case: Case) -> dict[int, tuple[Node, ...]]:
    """For the generic nodes that come down to other ops, and to the same ones at any sizes."""
    program = case.program
    try:
        first, *others = (generic_parts(program, call) for call in case.distinct_calls)
    except InvalidCase:
        return {}
    return {
        position: found
        for position, found in first.items()
        if all(other[position] == found for other in others)
        if all(part.op != program.nodes[position].op for part in found)
        # No part would end the path of a gradient.
        if not (program.has_gradients and base_name(program.nodes[position].op) == "detach")
    }
