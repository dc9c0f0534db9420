"""Replacing composite ops by the ops that their records decompose them into."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from fusecheck.eager.trace import TensorInfo, trace
from fusecheck.ir.case import Attribute, Case, Node, Operand, Program, make_node
from fusecheck.ops import OPS
from fusecheck.ops.record import Described


def parts(node: Node, infos: Mapping[str, TensorInfo], names: Iterator[str]) -> tuple[Node, ...]:
    """The nodes that give a composite node's results. Their other values take `names`."""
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
    results = dict(zip(decomposition(emit, *operands, **node.keywords), node.results, strict=True))
    return Program((), tuple(nodes), ()).renamed(lambda name: results.get(name, name)).nodes


def decomposed(case: Case, chosen: Callable[[Node], bool] = lambda _: True) -> Case:
    """The case with its composite nodes, or the `chosen` ones, replaced by their parts."""
    program = case.program
    names = program.fresh_names("d")
    nodes: list[Node] = []
    for node in program.nodes:
        if OPS[node.op].decomposition and chosen(node):
            nodes += parts(node, trace(program, case.calls[0]), names)
        else:
            nodes.append(node)
    return replace(case, program=replace(program, nodes=tuple(nodes)))
