"""One program for several traced calls. The numbers in which they differ become its inputs."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fusecheck.ir.case import Input, Node, Number, Operand, Program, make_node
from fusecheck.ops import OPS
from fusecheck.ops.generic import OPTIONAL_ATTRIBUTES
from fusecheck.ops.source import literal_source

# The generic form of each op whose attributes hold sizes.
_SLICE = ("aten.slice.Tensor", "{0}, {dim}, {start}, {stop}, {step}")
_MADE = "dtype={dtype}, device=device"
_GENERIC = {
    "reshape": ("aten.reshape.default", "{0}, {shape}"),
    "expand": ("aten.expand.default", "{0}, {shape}"),
    "select": ("aten.select.int", "{0}, {dim}, {index}"),
    "slice": _SLICE,
    "stepped_slice": _SLICE,
    "full": ("aten.full.default", "{shape}, {0}, " + _MADE),
    "arange": ("aten.arange.start_step", "{start}, {stop}, {step}, " + _MADE),
}
_NUMBER = r'(?<![\w{.])-?\d+(?:\.\d+)?(?:e[-+]\d+)?|float\("(?:-?inf|nan)"\)'
_NUMBER_DTYPES = {bool: "bool", int: "int64", float: "float64"}


class Differ(Exception):
    """The calls run different ops, or take different inputs."""


class CommonProgram:
    """Raises Differ. `values` has each call's values by name."""

    def __init__(self, programs: Sequence[Program], values: Sequence[Mapping[str, Any]]) -> None:
        first, self._values = programs[0], values
        if len({(p.inputs, len(p.nodes), p.outputs) for p in programs}) > 1:
            raise Differ
        self._names = first.fresh_names("n")
        # By repr, which tells 1 from 1.0 and True, and takes NaN for itself.
        self._known = {
            repr([each[p.name] for each in values]): p.name
            for p in first.inputs
            if p.kind == "number"
        }
        # The added inputs, each with its number in every call.
        self.added: dict[Input, Sequence[Number]] = {}
        nodes = tuple(map(self._node, *(program.nodes for program in programs)))
        self.program = Program((*first.inputs, *self.added), nodes, first.outputs)

    def _operand(self, *seen: Any) -> Operand:
        key = repr(list(seen))
        if key not in self._known and len(set(map(repr, seen))) > 1:
            if len(set(map(type, seen))) > 1 or isinstance(seen[0], str):
                raise Differ
            name = self._known[key] = next(self._names)
            self.added[Input(name, _NUMBER_DTYPES[type(seen[0])], "number")] = seen
        operand: Operand = self._known.get(key, seen[0])
        return operand

    def _node(self, *seen: Node) -> Node:
        if len({(node.results, node.op, len(node.args)) for node in seen}) > 1:
            raise Differ
        args = tuple(map(self._operand, *(node.args for node in seen)))
        nodes = [replace(node, args=args) for node in self._with_inferred_sizes(seen)]
        return nodes[0] if len(set(nodes)) == 1 else self._with_numbers_as_operands(nodes)

    def _with_inferred_sizes(self, seen: Sequence[Node]) -> Sequence[Node]:
        """The nodes with -1 for a size that differs, where that means the same."""
        op, shapes = OPS[seen[0].op], [node.keywords.get("shape", ()) for node in seen]
        if not (op.reshapes or op.broadcasts) or len(set(map(len, shapes))) > 1:
            return seen
        free = [i for i, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1]
        if op.reshapes:
            fits = len(free) == 1 and -1 not in shapes[0]
        else:
            own = [values[seen[0].reads[0]].shape for values in self._values]
            fits = all(
                len(sizes) == len(shape) and sizes[i] == shape[i]
                for sizes, shape in zip(own, shapes, strict=True)
                for i in free
            )
        shape = tuple(-1 if i in free else size for i, size in enumerate(shapes[0]))
        return [node.with_attrs(shape=shape) for node in seen] if free and fits else seen

    def _with_numbers_as_operands(self, nodes: list[Node]) -> Node:
        first = nodes[0]
        if first.op not in _GENERIC and not OPS[first.op].generic:
            raise Differ
        op = _GENERIC.get(first.op, (first.op,))[0]
        texts = [_arguments(node) for node in nodes]
        kept = [{k: v for k, v in node.attrs if k in OPTIONAL_ATTRIBUTES} for node in nodes]
        if len({re.sub(_NUMBER, "", text) for text in texts}) > 1 or kept != kept[:1] * len(kept):
            raise Differ
        columns = zip(*(re.findall(_NUMBER, text) for text in texts), strict=True)
        args = list(first.args)

        def field(match: re.Match[str]) -> str:
            numbers = next(columns)
            if len(set(numbers)) == 1:
                return match[0]
            if any(number.startswith("float") for number in numbers):
                raise Differ
            args.append(self._operand(*map(ast.literal_eval, numbers)))
            return f"{{{len(args) - 1}}}"

        text = re.sub(_NUMBER, field, texts[0])
        node = make_node(first.results, op, *args, arguments=text, **kept[0])
        return node.writing(first.written_positions).in_place_of(first)


def _arguments(node: Node) -> str:
    """The node's generic argument list, with every size spelled out in it."""
    if OPS[node.op].generic:
        return str(node.keywords["arguments"])
    fields = {key: literal_source(value) for key, value in node.attrs}
    return _GENERIC[node.op][1].format("{0}", **fields)
