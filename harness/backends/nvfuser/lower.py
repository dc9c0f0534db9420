"""Lowering a case to FusionDefinition source, op for op, within nvFuser's stated contract."""

from dataclasses import dataclass

from fusecheck.backends.nvfuser import lower_movement, lower_pointwise, lower_reductions
from fusecheck.backends.nvfuser.declaration import broadcast_axes, tensor_declaration
from fusecheck.backends.nvfuser.definition import (
    Definition,
    Handle,
    ScalarInput,
    Site,
    Term,
    data_type,
)
from fusecheck.eager.arguments import dtype_name, torch_dtype
from fusecheck.eager.execute import operands_of
from fusecheck.eager.promotion import Promotable, promoted_dtype
from fusecheck.eager.trace import Trace, trace
from fusecheck.errors import Unsupported
from fusecheck.ir.case import Call, Case, Node, Number, Options, Program, View
from fusecheck.ir.dtypes import COMPLEX, FLOAT, FLOAT8
from fusecheck.ir.layout import memory_order
from fusecheck.ops import OPS
from fusecheck.ops.record import Op
from fusecheck.rewrite.decompose import faithful_parts, possible_parts
from fusecheck.rewrite.functionalise import functionalise

LOWERINGS = {
    **lower_pointwise.LOWERINGS,
    **lower_reductions.LOWERINGS,
    **lower_movement.LOWERINGS,
}


def lowering_of(op: Op) -> lower_pointwise.Lowering | None:
    if name := op.backend_names.get("nvfuser"):
        return lower_pointwise.named(name)
    return LOWERINGS.get(op.functional or op.name)


def lacking_ops() -> list[str]:
    """The ops that have no lowering, or that decompose into one that has none."""
    return [
        name
        for name, op in OPS.items()
        if not all(
            lowering_of(OPS[n]) for n in (possible_parts(name) if op.decomposition else [name])
        )
    ]


@dataclass(frozen=True)
class Lowered:
    # Each definition's lines, and which definition each call runs.
    definitions: list[list[str]]
    definition_of_call: list[int]


def lower(case: Case) -> Lowered:
    """The case's definitions, each shared by all the calls that it admits. Raises Unsupported."""
    case = faithful_parts(case)
    keys: dict[tuple[View | Number, ...], object] = {}
    groups: dict[object, tuple[list[str], list[Call]]] = {}
    for call in case.calls:
        if call.args not in keys:
            body = _Lowerer(case.program, call, case.options).body()
            key = keys[call.args] = (tuple(body), repr(_declared(call, case.options)))
            groups.setdefault(key, (body, []))[1].append(call)
    definitions = [_declarations(case, calls) + body for body, calls in groups.values()]
    return Lowered(definitions, [list(groups).index(keys[call.args]) for call in case.calls])


def _declared(call: Call, options: Options) -> list[object]:
    """What calls must have in common to share a declaration."""
    return [
        (
            [min(size, 2) if options.symbolic_sizes else size for size in view.layout.sizes],
            broadcast_axes(view.layout, options),
            memory_order(view.layout),
        )
        for view in call.views
    ]


def _declarations(case: Case, calls: list[Call]) -> list[str]:
    lines = []
    for position, parameter in enumerate(case.program.inputs):
        layouts = [arg.layout for call in calls if isinstance(arg := call.args[position], View)]
        if layouts:
            lines.append(f"T{position} = {tensor_declaration(parameter, layouts, case.options)}")
        else:
            lines.append(
                f"S{position} = fd.define_scalar(None, dtype={data_type(parameter.dtype)})"
            )
    return lines


class _Lowerer:
    def __init__(self, program: Program, call: Call, options: Options) -> None:
        self._program = functionalise(program, trace(program, call))
        self._infos: Trace = trace(self._program, call)
        self._d = Definition(options.symbolic_sizes, len(program.inputs))
        self._terms: dict[str, Term] = {}
        self._numbers: dict[str, type] = {}
        for position, (parameter, arg) in enumerate(zip(program.inputs, call.args, strict=True)):
            if isinstance(arg, View):
                sizes = arg.layout.sizes
                expanded = any(sizes[axis] != 1 for axis in broadcast_axes(arg.layout, options))
                self._terms[parameter.name] = Handle(
                    f"T{position}", sizes, parameter.dtype, expanded
                )
            else:
                self._terms[parameter.name] = ScalarInput(f"S{position}")
                self._numbers[parameter.name] = type(arg)
        self._inputs = dict(self._terms)

    def body(self) -> list[str]:
        self._require_an_executor()
        endings = []
        for node in self._program.nodes:
            if node.written:
                endings.append(self._store(*map(self._handle, node.reads)))
            else:
                self._terms[node.target] = self._lowered(node)
        endings += [f"fd.add_output({self._output(name)})" for name in self._program.outputs]
        if not endings:
            raise Unsupported("a program with no output and no write")
        return self._d.finished(endings)

    def _require_an_executor(self) -> None:
        """Decline an output computed from CPU scalars alone, as nvFuser states that it does."""
        on_cpu = {p.name for p in self._program.inputs if p.kind == "cpu_scalar"}
        for node in self._program.nodes:
            tensors = [name for name in node.reads if name in self._infos]
            if tensors and on_cpu.issuperset(tensors):
                on_cpu.add(node.target)
        if not on_cpu.isdisjoint(self._program.outputs):
            raise Unsupported("an output computed from CPU scalars alone")

    def _handle(self, name: str) -> Handle:
        handle = self._terms[name]
        assert isinstance(handle, Handle)
        return handle

    def _lowered(self, node: Node) -> Handle:
        if not (lowering := lowering_of(OPS[node.op])):
            raise Unsupported(f"nvFuser has no {node.op}")
        info = self._infos[node.target]
        operands = operands_of(node, self._terms)
        site = Site(node.op, operands, node.keywords, info.shape, info.dtype, self._common(node))
        result = lowering(self._d, site)
        assert result.shape == info.shape, f"{node.op} was lowered to the wrong shape"
        return self._d.cast(result, info.dtype)

    def _common(self, node: Node) -> str:
        op, result = OPS[node.op], self._infos[node.target].dtype
        # Eager only moves float8, and has no promotion for it.
        has_float8 = any(self._infos[n].dtype in FLOAT8 for n in node.reads if n in self._infos)
        if not node.args or not (op.elementwise or op.is_view) or (has_float8 and node.args[1:]):
            return result
        common = dtype_name(promoted_dtype([self._promotable(arg) for arg in node.args]))
        return result if result in FLOAT and common not in COMPLEX else common

    def _promotable(self, arg: str | Number) -> Promotable:
        if not isinstance(arg, str):
            return type(arg)
        info = self._infos.get(arg)
        return (torch_dtype(info.dtype), bool(info.shape)) if info else self._numbers[arg]

    def _store(self, target: Handle, value: Handle) -> str:
        d = self._d
        if value.expanded:
            # nvFuser stores only a value whose axes are of the same kinds as the target's.
            true, boolean = d.constant(True, "bool"), data_type("bool")
            everywhere = d.tensor(
                "full", target.shape, "bool", d.sizes(target), true, dtype=boolean
            )
            value = d.tensor("where", value.shape, value.dtype, everywhere, value, value)
        # A value can be stored in only one input, and storing it hides it from the outputs.
        return f"fd.add_output({d.like('set', value)}, {target})"

    def _output(self, name: str) -> Handle:
        handle = self._handle(name)
        # An input's handle means its buffer, which may be written; a copy must not.
        copies_an_input = name not in self._inputs and handle in self._inputs.values()
        return self._d.like("set", handle) if copies_an_input else handle
