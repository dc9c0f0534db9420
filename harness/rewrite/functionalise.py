"""Rewrite a program so that its only writes are one final `copy_` into each changed input."""

import itertools
from dataclasses import replace

from fusecheck.eager.arguments import dtype_name, torch_dtype
from fusecheck.eager.promotion import promoted_dtype
from fusecheck.eager.trace import TensorInfo, Trace, written_roots
from fusecheck.errors import Unsupported
from fusecheck.ir.case import Attribute, Node, Operand, Program, make_node
from fusecheck.ops import OPS

_RESHAPES = frozenset({"reshape", "reshape_as", "flatten", "unflatten"})
_SCATTERS = {
    "slice": "slice_scatter",
    "stepped_slice": "slice_scatter",
    "select": "select_scatter",
    "diagonal": "diagonal_scatter",
}
_REVERSED = {"transpose": "transpose", "squeeze": "unsqueeze", "unsqueeze": "squeeze"}
INVERTIBLE_VIEWS = _RESHAPES | {*_SCATTERS, *_REVERSED, "permute", "contiguous", "to"}


def functionalise(program: Program, infos: Trace) -> Program:
    """Raises Unsupported where a write cannot be expressed without shared memory."""
    if all(node.name for node in program.nodes):
        return program
    return _Rewriter(program, infos).rewrite()


class _Rewriter:
    def __init__(self, program: Program, infos: Trace) -> None:
        self._program, self._infos = program, infos
        self._nodes: list[Node] = []
        # Each original name's current value. A view drops out when its root is written.
        self._current = {parameter.name: parameter.name for parameter in program.inputs}
        self._views = {
            node.name: node
            for node in program.nodes
            if node.name and infos[node.name].root != node.name
        }
        taken = {*infos, *self._current}
        self._names = (name for i in itertools.count() if (name := f"u{i}") not in taken)

    def rewrite(self) -> Program:
        program, infos = self._program, self._infos
        written = written_roots(program, infos)
        inputs = [parameter.name for parameter in program.inputs if parameter.name in infos]
        if any(infos[name].root in written - {name} for name in inputs):
            raise Unsupported("a written input shares its storage with another")
        if any(n.op == "as_strided" and infos[n.name].root in written for n in program.nodes):
            raise Unsupported("as_strided on a tensor that is written")
        for node in program.nodes:
            if not node.name:
                self._write(node)
            elif node.name not in self._views:
                self._current[node.name] = self._replay(node)
        outputs = tuple(name if name in inputs else self._read(name) for name in program.outputs)
        stores = [make_node("", "copy_", n, self._current[n]) for n in inputs if n in written]
        return Program(program.inputs, (*self._nodes, *stores), outputs)

    def _emit(self, op: str, *args: Operand, **attrs: Attribute) -> str:
        self._nodes.append(make_node(next(self._names), op, *args, **attrs))
        return self._nodes[-1].name

    def _read(self, name: str) -> str:
        if name not in self._current:
            self._current[name] = self._replay(self._views[name])
        return self._current[name]

    def _replay(self, node: Node) -> str:
        args = [self._read(arg) if isinstance(arg, str) else arg for arg in node.args]
        return self._emit(node.op, *args, **node.keywords)

    def _write(self, node: Node) -> None:
        op, name = OPS[node.op], node.target
        value = self._replay(replace(node, op=op.functional))
        dtype = self._infos[name].dtype
        promotes = op.family == "pointwise" and op.form not in ("copy", "masked_fill")
        if promotes and self._result_dtype(node) != dtype:
            value = self._emit("to", value, dtype=dtype)
        while name in self._views:
            view = self._views[name]
            name = view.reads[0]
            value = self._write_back(view, value)
        for other in self._views:
            if self._infos[other].root == name:
                self._current.pop(other, None)
        self._current[name] = value

    def _result_dtype(self, node: Node) -> str:
        # A Python number never widens a tensor that eager lets it update in place.
        tensors = [self._infos[name] for name in node.reads if name in self._infos]
        return dtype_name(promoted_dtype([(torch_dtype(t.dtype), bool(t.shape)) for t in tensors]))

    def _write_back(self, view: Node, value: str) -> str:
        """The new value of the tensor that `view` looks into."""
        parent, attrs = view.reads[0], view.keywords
        before, after = self._infos[parent], self._infos[view.name]
        if view.op == "permute":
            dims = attrs["dims"]
            return self._emit("permute", value, dims=tuple(map(dims.index, range(len(dims)))))
        if view.op in _SCATTERS:
            return self._emit(_SCATTERS[view.op], self._read(parent), value, **attrs)
        unchanged = (before.layout, before.dtype) == (after.layout, after.dtype)
        if unchanged and view.op != "transpose":
            return value
        if view.op in _REVERSED:
            return self._emit(_REVERSED[view.op], value, **attrs)
        if view.op in _RESHAPES or (view.op.startswith("expand") and _same_count(before, after)):
            return self._emit("reshape_as", value, self._read(parent))
        raise Unsupported(f"a write through {view.op}")


def _same_count(before: TensorInfo, after: TensorInfo) -> bool:
    return before.layout.numel == after.layout.numel
