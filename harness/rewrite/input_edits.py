"""Edits to a case's inputs: layouts, sharing, dtypes and values."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from fusecheck.eager.arguments import literal_storage, storage_contents
from fusecheck.eager.trace import trace
from fusecheck.ir.case import (
    Call,
    Case,
    Node,
    Program,
    Storage,
    Values,
    View,
    fitted_call,
    unshared_call,
)
from fusecheck.ir.dtypes import COMPLEX, FLOAT, HALF
from fusecheck.ir.layout import STRIDE_TRAITS, Layout, dense_layout, layout_traits, resized_layout
from fusecheck.ops import OPS
from fusecheck.ops.arguments import Symbol
from fusecheck.ops.generic import arguments_of, with_arguments
from fusecheck.rewrite.edits import with_program
from fusecheck.rewrite.resize import index_inputs


def relaid(
    case: Case, change: Callable[[Layout], Layout], names: Collection[str] | None = None
) -> Case:
    """Change the layouts of the named inputs, by default all."""
    calls = []
    for call in case.calls:
        args = [
            View(arg.storage, change(arg.layout))
            if isinstance(arg, View) and (names is None or parameter.name in names)
            else arg
            for parameter, arg in zip(case.program.inputs, call.args, strict=True)
        ]
        calls.append(fitted_call(args, call.storages))
    return replace(case, calls=tuple(calls))


def without_traits(
    case: Case, traits: Collection[str], names: Collection[str] | None = None
) -> Case:
    def change(layout: Layout) -> Layout:
        for trait in STRIDE_TRAITS:
            if trait in traits and trait in layout_traits(layout):
                layout = resized_layout(layout, layout.sizes, trait)
        return layout if layout.numel else dense_layout(layout.sizes)

    return relaid(case, change, names)


def unshared(case: Case) -> Case:
    calls = []
    for call in case.calls:
        call = unshared_call(
            [(a.layout, call.storages[a.storage]) if isinstance(a, View) else a for a in call.args]
        )
        calls.append(fitted_call(call.args, call.storages))
    return replace(case, calls=tuple(calls))


def structural_inputs(case: Case) -> set[str]:
    """Indices and masks, whose dtype and range the program dictates."""
    masks = {str(node.args[i]) for node in case.program.nodes for i in OPS[node.op].masks}
    masks.update(node.reads[0] for node in case.program.nodes if node.op == "cond")
    return index_inputs(case.program) | masks


def constrained_inputs(case: Case) -> set[str]:
    """The values whose data must stay in a range: indices, integer divisors and shift counts."""
    feeding = index_inputs(case.program)
    for node in reversed(case.program.nodes):
        inner = (OPS[each.op] for each in Program((), (node,), ()).all_nodes)
        has_range = any(op.divides_integers or op.domain == "shift" for op in inner)
        if has_range or feeding.intersection(node.results):
            feeding.update(node.reads)
    return feeding


def retyped(case: Case, table: Mapping[str, str], only: Collection[str] | None = None) -> Case:
    """Replace dtypes in inputs and casts, or `only` in those of these names."""
    program, fixed = case.program, structural_inputs(case)
    fixed |= {*program.input_names, *program.results}.difference(only) if only else set()
    inputs = tuple(
        p
        if p.name in fixed or p.kind == "number"
        else replace(p, dtype=table.get(p.dtype, p.dtype))
        for p in program.inputs
    )
    calls = []
    for call in case.calls:
        storages = list(call.storages)
        for parameter, arg in zip(inputs, call.args, strict=True):
            if isinstance(arg, View):
                storages[arg.storage] = _with_dtype(call.storages[arg.storage], parameter.dtype)
        calls.append(replace(call, storages=tuple(storages)))
    nodes = tuple(
        _retyped_node(n, table) if fixed.isdisjoint(n.results) else n for n in program.nodes
    )
    return replace(with_program(case, inputs=inputs, nodes=nodes), calls=tuple(calls))


def _retyped_node(node: Node, table: Mapping[str, str]) -> Node:
    if node.bodies:
        bodies = (
            replace(b, nodes=tuple(_retyped_node(n, table) for n in b.nodes)) for b in node.bodies
        )
        return replace(node, bodies=tuple(bodies))
    if OPS[node.op].generic:
        symbols = {Symbol(f"torch.{old}"): Symbol(f"torch.{new}") for old, new in table.items()}
        return with_arguments(node, arguments_of(node).mapped(lambda x: symbols.get(x, x)))
    dtype = node.keywords.get("dtype", "")
    return node.with_attrs(dtype=table[dtype]) if dtype in table else node


def _with_dtype(storage: Storage, dtype: str) -> Storage:
    values = storage.values
    if values.kind == "literal" and dtype != storage.dtype:
        if dtype not in FLOAT or dtype in HALF:
            values = Values("whole")
        elif storage.dtype in COMPLEX:
            values = replace(values, literal=values.literal[::2])
    return Storage(dtype, storage.length, values)


def with_plain_values(case: Case, kind: str = "ramp") -> Case:
    """Counting numbers, or small ones of both signs, in place of the data."""
    program, indices = case.program, index_inputs(case.program)
    calls = []
    for number, call in enumerate(case.calls):
        storages = list(call.storages)
        limits = _index_limits(case, call)
        for position, (parameter, arg) in enumerate(zip(program.inputs, call.args, strict=True)):
            if not isinstance(arg, View):
                continue
            values = call.storages[arg.storage].values
            if parameter.name in limits:
                values = Values("distinct", 1, 0, max(limits[parameter.name] - 1, 0))
            elif parameter.name not in indices:
                # A prime period that every dtype holds exactly; each input starts elsewhere in it.
                ramp = Values("ramp", 10 * position + number, 1, 97)
                values = ramp if kind == "ramp" else Values("whole", position + 10 * number)
            storages[arg.storage] = replace(storages[arg.storage], values=values)
        calls.append(replace(call, storages=tuple(storages)))
    return replace(case, calls=tuple(calls))


def filled_from(case: Case, index: tuple[int, ...]) -> Case:
    """Each input filled with the element that it broadcasts to `index` of a result."""
    (call,) = case.calls
    storages = list(call.storages)
    for view in (view for view in call.views if view.layout.numel):
        layout = view.layout
        axes = zip(index[::-1], layout.sizes[::-1], layout.strides[::-1], strict=False)
        place = layout.offset + sum(i % size * stride for i, size, stride in axes)
        storage = call.storages[view.storage]
        one = literal_storage(storage_contents(storage)[place : place + 1])
        storages[view.storage] = replace(storage, values=one.values)
    return replace(case, calls=(replace(call, storages=tuple(storages)),))


def _index_limits(case: Case, call: Call) -> dict[str, int]:
    """For each value used directly as an index, the length of the axis it indexes."""
    infos = trace(case.program, call)
    limits: dict[str, int] = {}
    for node in case.program.nodes:
        for position in OPS[node.op].indices:
            size = infos[node.reads[0]].shape[node.keywords.get("dim", OPS[node.op].indexed_axis)]
            name = str(node.args[position])
            limits[name] = min(limits.get(name, size), size)
    return limits


def without_gradients(case: Case, names: Collection[str] | None = None) -> Case:
    """The case in which the named inputs, by default all, do not require grad."""
    inputs = tuple(
        replace(p, requires_grad=False) if names is None or p.name in names else p
        for p in case.program.inputs
    )
    return with_program(case, inputs=inputs)


def with_persistent(case: Case, names: Collection[str]) -> Case:
    """The case in which just these inputs persist from call to call."""
    inputs = tuple(replace(p, persistent=p.name in names) for p in case.program.inputs)
    return with_program(case, inputs=inputs)


def with_constants(case: Case) -> Case:
    """Python numbers as constants, and CPU scalars as ordinary tensors."""
    program = case.program
    pairs = zip(program.input_names, case.calls[-1].args, strict=True)
    nodes = program.with_uses_replaced({n: a for n, a in pairs if not isinstance(a, View)}).nodes
    inputs = tuple(
        replace(p, kind="tensor") if p.kind == "cpu_scalar" else p for p in program.inputs
    )
    return with_program(case, inputs=inputs, nodes=nodes)
