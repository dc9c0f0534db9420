"""Edits to a case's program. Each may give an invalid case, or raise InvalidCase."""

import itertools
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import torch

from fusecheck.eager.arguments import dtype_name, layout_of, literal_storage
from fusecheck.eager.trace import evaluate, is_small, trace
from fusecheck.errors import InvalidCase, Unsupported
from fusecheck.ir.case import Call, Case, Input, Node, Program, Storage, Values, View, make_node
from fusecheck.ir.layout import dense_layout
from fusecheck.ops import OPS
from fusecheck.rewrite.functionalise import functionalise
from fusecheck.rewrite.prune import pruned


def with_program(case: Case, **changes: Any) -> Case:
    return replace(case, program=replace(case.program, **changes))


def with_node(case: Case, position: int, *nodes: Node) -> Case:
    old = case.program.nodes
    return with_program(case, nodes=(*old[:position], *nodes, *old[position + 1 :]))


def renamed(program: Program, rename: Callable[[str], str]) -> Program:
    return Program(
        tuple(replace(parameter, name=rename(parameter.name)) for parameter in program.inputs),
        tuple(
            replace(
                node,
                name=node.name and rename(node.name),
                args=tuple(rename(arg) if isinstance(arg, str) else arg for arg in node.args),
            )
            for node in program.nodes
        ),
        tuple(map(rename, program.outputs)),
    )


def canonical_names(program: Program) -> dict[str, str]:
    names = {parameter.name: f"x{i}" for i, parameter in enumerate(program.inputs)}
    results = [node.name for node in program.nodes if node.name]
    return names | {name: f"t{i}" for i, name in enumerate(results)}


def canonically_named(case: Case) -> Case:
    return replace(case, program=renamed(case.program, canonical_names(case.program).__getitem__))


def fresh_name(program: Program) -> str:
    taken = {*(p.name for p in program.inputs), *(node.name for node in program.nodes)}
    return next(name for i in itertools.count() if (name := f"v{i}") not in taken)


def bypassed(case: Case, position: int, operand: str) -> Case:
    """Whatever read the node reads `operand` in its place."""
    gone = case.program.nodes[position].name
    rest = with_node(case, position).program
    return replace(case, program=renamed(rest, lambda name: operand if name == gone else name))


def cut(case: Case, positions: Collection[int], keep_layouts: bool = False) -> Case:
    """The nodes' results become inputs that hold the same data. In-place ops are just dropped."""
    program = case.program
    results = [position for position in sorted(positions) if program.nodes[position].name]
    calls = list(case.calls)
    inputs = list(program.inputs)
    for position in results:
        node = program.nodes[position]
        prefix = replace(program, nodes=program.nodes[: position + 1], outputs=())
        keep = keep_layouts and OPS[node.op].family == "view"
        for number, call in enumerate(case.calls):
            value = evaluate(prefix, call, "cpu" if is_small(call) else "meta")[node.name]
            calls[number] = _with_argument(calls[number], value, keep)
        inputs.append(Input(node.name, dtype_name(value.dtype)))
    nodes = tuple(node for i, node in enumerate(program.nodes) if i not in positions)
    return replace(case, program=Program(tuple(inputs), nodes, program.outputs), calls=tuple(calls))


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
    return Call((*call.args, View(len(call.storages), layout)), (*call.storages, storage))


def with_input_like(case: Case, name: str) -> tuple[Case, str]:
    """Add an input of the shape and dtype of the value `name`."""
    calls = []
    for call in case.calls:
        info = trace(case.program, call)[name]
        layout = dense_layout(info.shape)
        # Apart from every other input's counting numbers, so that copying it changes something.
        storage = Storage(info.dtype, layout.extent, Values("ramp", 0, 98, 126))
        calls.append(
            Call((*call.args, View(len(call.storages), layout)), (*call.storages, storage))
        )
    added = Input(fresh_name(case.program), info.dtype)
    return replace(
        with_program(case, inputs=(*case.program.inputs, added)), calls=tuple(calls)
    ), added.name


def observing(case: Case, outputs: Collection[str], inputs: Collection[str] = ()) -> Case:
    """Only what these outputs, and the final contents of these inputs, depend on."""
    return pruned(with_program(case, outputs=tuple(outputs)), inputs)


def truncated(case: Case, length: int) -> Case:
    """The first `length` nodes, returning whatever the rest would have used."""
    nodes, program = case.program.nodes[:length], case.program
    read = {name for node in nodes for name in node.reads if name != node.target}
    return with_program(
        case,
        nodes=nodes,
        outputs=tuple(
            n.name for n in nodes if n.name and (n.name in program.outputs or n.name not in read)
        ),
    )


def without_writes(case: Case) -> Case:
    """Returns what the program would have stored."""
    try:
        program = functionalise(case.program, trace(case.program, case.calls[0]))
    except Unsupported as reason:
        raise InvalidCase(str(reason)) from None
    stored = {node.target: node.reads[1] for node in program.nodes if not node.name}
    outputs = dict.fromkeys(
        [*(stored.get(name, name) for name in program.outputs), *stored.values()]
    )
    nodes = tuple(node for node in program.nodes if node.name)
    return with_program(case, nodes=nodes, outputs=tuple(outputs))


def without_axis(case: Case, place: int) -> Case:
    """Remove one axis from every tensor that has it. A negative `place` counts from the end."""
    program = case.program
    infos = trace(program, case.calls[0])

    def axis_in(rank: int) -> int | None:
        return place % rank if -rank <= place < rank else None

    def without(items: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(item for i, item in enumerate(items) if i != axis_in(len(items)))

    indices = {node.args[1] for node in program.nodes if node.op.startswith("index_")}
    calls = []
    for call in case.calls:
        args = [
            View(
                a.storage,
                replace(a.layout, sizes=without(a.layout.sizes), strides=without(a.layout.strides)),
            )
            if isinstance(a, View) and parameter.name not in indices
            else a
            for parameter, a in zip(program.inputs, call.args, strict=True)
        ]
        calls.append(replace(call, args=tuple(args)))
    nodes = []
    for node in program.nodes:
        attrs = node.keywords
        rank = len(infos[node.reads[0]].shape) if node.reads and node.reads[0] in infos else 0
        if "shape" in attrs and node.op != "unflatten":
            attrs["shape"] = without(attrs["shape"])
        if (axis := axis_in(rank)) is not None:
            attrs = _attrs_without_axis(node.op, attrs, axis, rank)
        nodes.append(make_node(node.name, node.op, *node.args, **attrs))
    return replace(with_program(case, nodes=tuple(nodes)), calls=tuple(calls))


def _attrs_without_axis(op: str, attrs: dict[str, Any], axis: int, rank: int) -> dict[str, Any]:
    for key in {
        "dim",
        "dim0",
        "dim1",
        *(("start", "end") if op == "flatten" else ()),
    } & attrs.keys():
        if attrs[key] == axis and op not in ("unsqueeze", "stack"):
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
