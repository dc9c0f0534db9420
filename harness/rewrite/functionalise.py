"""Rewrite a program so that its only writes are one final `copy_` into each changed input."""

from dataclasses import replace

from fusecheck.eager.arguments import dtype_name, torch_dtype
from fusecheck.eager.promotion import promoted_dtype
from fusecheck.eager.trace import Trace, trace, written_roots
from fusecheck.errors import InvalidCase, Unsupported
from fusecheck.ir.case import Attribute, Case, Node, Operand, Program, make_node
from fusecheck.ir.layout import may_self_overlap
from fusecheck.ops import OPS
from fusecheck.rewrite.decompose import decomposed, plainly_spelled


def functionalise(program: Program, infos: Trace) -> Program:
    """The rewritten program. Raises Unsupported for a write that needs shared memory."""
    return _Rewriter(program, infos).rewrite() if program.writes else program


def functional_program(case: Case) -> Program:
    """As `functionalise`, once the composites that write are decomposed. Raises InvalidCase."""
    case = plainly_spelled(case) if case.program.writes else case
    program = decomposed(case, lambda node: bool(node.written)).program
    try:
        return functionalise(program, trace(program, case.calls[0]))
    except Unsupported as reason:
        raise InvalidCase(str(reason)) from None


class _Rewriter:
    def __init__(self, program: Program, infos: Trace) -> None:
        self._program, self._infos = program, infos
        self._nodes: list[Node] = []
        # Each original name's current value. A view drops out when its root is written.
        self._current = {name: name for name in program.input_names}
        self._views = {
            name: node
            for node in program.nodes
            for name in node.results
            if infos[name].root != name
        }
        self._names = program.fresh_names("u")

    def rewrite(self) -> Program:
        program, infos = self._program, self._infos
        written = written_roots(program, infos)
        inputs = [name for name in program.input_names if name in infos]
        if any(infos[name].root in written - {name} for name in inputs):
            raise Unsupported("a written input shares its storage with another")
        if any(may_self_overlap(infos[name].layout) for name in inputs if name in written):
            raise Unsupported("a write to a part of an input that overlaps itself")
        for node in program.nodes:
            if OPS[node.op].reads_storage and infos[node.target].root in written:
                raise Unsupported(f"{node.op} on a tensor that is written")
            if node.bodies and not self._views.keys().isdisjoint(node.results):
                raise Unsupported(f"{node.op} gives a view")
            if node.written and not OPS[node.op].writes:
                raise Unsupported(f"{node.op} has no functional twin")
            if len(node.results) > 1 and self._views.keys() & node.results:
                raise Unsupported(f"{node.op} gives several views")
        for node in program.nodes:
            if node.written:
                start = len(self._nodes)
                self._write(node)
                self._nodes[start:] = [
                    new if new.source else new.in_place_of(node) for new in self._nodes[start:]
                ]
            elif node.target not in self._views:
                self._current.update(zip(node.results, self._replay(node), strict=True))
        outputs = tuple(name if name in inputs else self._read(name) for name in program.outputs)
        stores = [make_node("", "copy_", n, self._current[n]) for n in inputs if n in written]
        return Program(program.inputs, (*self._nodes, *stores), outputs)

    def _emit(self, op: str, *args: Operand, **attrs: Attribute) -> str:
        self._nodes.append(make_node(next(self._names), op, *args, **attrs))
        return self._nodes[-1].target

    def _read(self, name: str) -> str:
        if name not in self._current:
            (self._current[name],) = self._replay(self._views[name])
        return self._current[name]

    def _replay(self, node: Node) -> tuple[str, ...]:
        """Apply the node to its operands' current values. Returns the new results."""
        node = node.reading(self._read)
        self._nodes.append(replace(node, results=tuple(next(self._names) for _ in node.results)))
        return self._nodes[-1].results

    def _write(self, node: Node) -> None:
        op, name = OPS[node.op], node.target
        # fill_ has an overload for a tensor, where full_like would read the tensor as a number.
        twin = (
            "copy"
            if op.functional == "full_like" and node.args[1] in self._infos
            else op.functional
        )
        (value,) = self._replay(make_node(name, twin, *node.args, **node.keywords))
        dtype = self._infos[name].dtype
        if op.elementwise and op.promotes and self._result_dtype(node) != dtype:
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
        op, parent, attrs = OPS[view.op], view.reads[0], view.keywords
        before, after = self._infos[parent], self._infos[view.target]
        inverse = OPS.get(op.inverse)
        if inverse and inverse.scatters_into:
            return self._emit(inverse.name, self._read(parent), value, **attrs)
        if (before.layout, before.dtype) == (after.layout, after.dtype) and not op.permutes:
            return value
        if not inverse or before.layout.numel != after.layout.numel:
            raise Unsupported(f"a write through {view.op}")
        if inverse.shape_operands:
            return self._emit(inverse.name, value, self._read(parent))
        if "dims" in attrs:
            attrs["dims"] = tuple(map(attrs["dims"].index, range(len(attrs["dims"]))))
        return self._emit(inverse.name, value, **attrs)
