"""Edits to a case's program. Each may give an invalid case, or raise InvalidCase."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch

from fusecheck.eager.arguments import dtype_name, layout_of, literal_storage
from fusecheck.eager.execute import node_values, operands_of
from fusecheck.eager.trace import evaluate, is_small, trace
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import (
    Call,
    Case,
    Input,
    Node,
    Number,
    Operand,
    Program,
    Storage,
    Values,
    View,
)
from fusecheck.ir.layout import Layout, dense_layout
from fusecheck.ops import OPS
from fusecheck.ops.record import Op
from fusecheck.rewrite.functionalise import functional_program
from fusecheck.rewrite.prune import pruned


def with_program(case: Case, **changes: Any) -> Case:
    return replace(case, program=replace(case.program, **changes))


def with_node(case: Case, position: int, *nodes: Node) -> Case:
    old = case.program.nodes
    nodes = tuple(node.in_place_of(old[position]) for node in nodes)
    return with_program(case, nodes=(*old[:position], *nodes, *old[position + 1 :]))


def _is_large(arg: Operand) -> bool:
    return not isinstance(arg, str) and 2**15 <= abs(arg) < math.inf


def has_large_constant(node: Node) -> bool:
    return any(map(_is_large, node.args))


def with_small_constants(case: Case, position: int) -> Case:
    node = case.program.nodes[position]
    args = tuple(type(arg)(3) if _is_large(arg) else arg for arg in node.args)
    return with_node(case, position, replace(node, args=args))


def canonically_named(case: Case) -> Case:
    return replace(case, program=case.program.canonically_named())


def fresh_name(program: Program) -> str:
    return next(program.fresh_names("v"))


def bypassed(case: Case, position: int, operand: str) -> Case:
    """The case without the node, and with `operand` in place of its results."""
    uses = dict.fromkeys(case.program.nodes[position].results, operand)
    return replace(case, program=with_node(case, position).program.with_uses_replaced(uses))


def cut(case: Case, positions: Collection[int], keep_layouts: bool = False) -> Case:
    """The case without those nodes. Their results become inputs that hold the same data."""
    program, positions = case.program, set(positions)
    prefix = program.nodes[: max(positions, default=-1) + 1]
    tracked = {parameter.name for parameter in program.inputs if parameter.requires_grad}
    calls, added = [], {}
    for call in case.calls:
        device = "cpu" if is_small(call) else "meta"
        values = evaluate(replace(program, nodes=(), outputs=()), call, device)
        for position, node in enumerate(prefix):
            values |= node_values(node, operands_of(node, values), device)
            floats = [name for name in node.results if values[name].is_floating_point()]
            tracked.update(floats if tracked.intersection(node.reads) else ())
            for name in node.results if position in positions else ():
                call = _with_argument(call, values[name], keep_layouts and OPS[node.op].is_view)
                dtype = dtype_name(values[name].dtype)
                added[name] = Input(name, dtype, requires_grad=name in tracked)
        calls.append(call)
    inputs = [*program.inputs, *added.values()]
    nodes = tuple(node for i, node in enumerate(program.nodes) if i not in positions)
    return replace(case, program=Program(tuple(inputs), nodes, program.outputs), calls=tuple(calls))


def excised(case: Case, positions: Collection[int], keep_layouts: bool = False) -> Case:
    """As `cut`, and what only those nodes read is returned, so that it stays alive."""
    program, users = case.program, case.program.users()
    gone = [program.nodes[i] for i in positions]
    kept = set(program.results).difference(*(node.results for node in gone))
    orphans = [
        n for node in gone for n in node.reads if n in kept and all(u in gone for u in users[n])
    ]
    outputs = [name for name in program.outputs if name in kept or name not in program.results]
    return cut(
        with_program(case, outputs=tuple(dict.fromkeys(outputs + orphans))), positions, keep_layouts
    )


def _with_argument(call: Call, value: torch.Tensor, keep_layout: bool) -> Call:
    # An empty view's offset may lie beyond its storage.
    keep_layout = keep_layout and value.numel() > 0
    layout = layout_of(value) if keep_layout else dense_layout(value.shape)
    if value.is_meta:
        # Too large to spell out. It may be an index, and 0 and 1 suit nearly any.
        values = Values("whole", low=0, high=1) if value.dtype == torch.int64 else Values("whole")
        storage = Storage(dtype_name(value.dtype), layout.extent, values)
    else:
        flat = value.as_strided((layout.extent,), (1,), 0) if keep_layout else value.flatten()
        storage = literal_storage(flat)
    return call.with_tensor(layout, storage)


def with_input_like(case: Case, name: str) -> tuple[Case, str]:
    """Add an input of the shape and dtype of the value `name`."""
    calls = []
    for call in case.calls:
        info = trace(case.program, call)[name]
        layout = dense_layout(info.shape)
        # Apart from every other input's counting numbers, so that copying it changes something.
        storage = Storage(info.dtype, layout.extent, Values("ramp", 0, 98, 126))
        calls.append(call.with_tensor(layout, storage))
    added = Input(fresh_name(case.program), info.dtype)
    case = with_program(case, inputs=(*case.program.inputs, added))
    return replace(case, calls=tuple(calls)), added.name


def observing(case: Case, outputs: Collection[str], inputs: Collection[str] = ()) -> Case:
    """Only what these outputs, and the final contents of these inputs, depend on."""
    return pruned(with_program(case, outputs=tuple(outputs)), inputs)


def truncated(case: Case, length: int) -> Case:
    """The first `length` nodes, returning whatever the rest would have used."""
    start = replace(case.program, nodes=case.program.nodes[:length])
    read = {
        name for name, users in start.users().items() if any(name not in u.written for u in users)
    }
    outputs = tuple(name for name in start.results if name in start.outputs or name not in read)
    return with_program(case, nodes=start.nodes, outputs=outputs)


def without_writes(case: Case) -> Case:
    """The case with no write, returning what it would have stored."""
    program = functional_program(case)
    stored = {node.target: node.reads[1] for node in program.writes}
    outputs = dict.fromkeys(
        [*(stored.get(name, name) for name in program.outputs), *stored.values()]
    )
    nodes = tuple(node for node in program.nodes if not node.written)
    return with_program(case, nodes=nodes, outputs=tuple(outputs))


def without_axis(case: Case, place: int) -> Case:
    """Remove one axis from every tensor that has it. A negative `place` counts from the end."""
    program = case.program
    infos = trace(program, case.calls[0])

    def axis_in(rank: int) -> int | None:
        return place % rank if -rank <= place < rank else None

    def without(items: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(item for i, item in enumerate(items) if i != axis_in(len(items)))

    def shorter(arg: View | Number) -> View | Number:
        if not isinstance(arg, View):
            return arg
        sizes, strides = without(arg.layout.sizes), without(arg.layout.strides)
        return View(arg.storage, Layout(sizes, strides, arg.layout.offset))

    indices = {node.args[1] for node in program.nodes if OPS[node.op].vector_index}
    calls = []
    for call in case.calls:
        pairs = zip(program.input_names, call.args, strict=True)
        args = tuple(arg if name in indices else shorter(arg) for name, arg in pairs)
        calls.append(replace(call, args=args))
    nodes = []
    for node in program.nodes:
        attrs = node.keywords
        rank = len(infos[node.reads[0]].shape) if node.reads and node.reads[0] in infos else 0
        # Beside an axis, a shape is that of the axis alone.
        if "shape" in attrs and "dim" not in attrs:
            attrs["shape"] = without(attrs["shape"])
        if (axis := axis_in(rank)) is not None:
            attrs = _attrs_without_axis(OPS[node.op], attrs, axis, rank)
        nodes.append(node.with_attrs(**attrs))
    return replace(with_program(case, nodes=tuple(nodes)), calls=tuple(calls))


def _attrs_without_axis(op: Op, attrs: dict[str, Any], axis: int, rank: int) -> dict[str, Any]:
    for key in attrs.keys() & {"dim", "dim0", "dim1", *op.axis_attributes}:
        if attrs[key] == axis and not op.inserts_axis:
            raise InvalidCase("the op works along that axis")
        attrs[key] -= attrs[key] > axis
    if "dims" in attrs:
        attrs["dims"] = tuple(dim - (dim > axis) for dim in attrs["dims"] if dim != axis)
    if "widths" in attrs:
        first = 2 * (rank - 1 - axis)
        attrs["widths"] = attrs["widths"][:first] + attrs["widths"][first + 2 :]
    if "counts" in attrs:
        attrs["counts"] = attrs["counts"][:axis] + attrs["counts"][axis + 1 :]
    if () in (attrs.get("dims"), attrs.get("widths")):
        raise InvalidCase("the op works along that axis alone")
    return attrs
