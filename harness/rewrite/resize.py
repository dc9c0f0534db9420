"""Changing the sizes of a case by value: every 8 becomes 12, say. Callers check the result."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fusecheck.eager.execute import node_values, operands_of
from fusecheck.eager.trace import Trace, evaluate, trace
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Call, Case, Node, Number, Program, View, fitted_call
from fusecheck.ir.layout import resized_layout
from fusecheck.ops import OPS
from fusecheck.ops.generic import arguments_of, with_arguments

Resize = Callable[[int], int]


def index_inputs(program: Program) -> set[str]:
    """The values from which the program computes indices."""
    feeding: set[str] = set()
    for node in reversed(program.nodes):
        positions = node.keywords.get("indices", OPS[node.op].indices)
        feeding.update(str(node.args[position]) for position in positions)
        feeding.update(node.reads[:1] if node.op == "item" else ())
        for body in node.bodies:
            inner = index_inputs(body.program)
            pairs = zip(body.inputs[::-1], node.reads[::-1], strict=False)
            feeding.update(outer for name, outer in pairs if name in inner)
        if feeding.intersection(node.results):
            feeding.update(node.reads)
    return feeding


def resized_call(program: Program, call: Call, resize: Resize) -> Call:
    """The call with new sizes, which the ranges of its index inputs follow."""
    indices = index_inputs(program)
    storages = list(call.storages)
    args: list[View | Number] = []
    for parameter, arg in zip(program.inputs, call.args, strict=True):
        if isinstance(arg, View):
            sizes = tuple(map(resize, arg.layout.sizes))
            if sizes != arg.layout.sizes:
                arg = View(arg.storage, resized_layout(arg.layout, sizes))
            values = call.storages[arg.storage].values
            if parameter.name in indices and values.low == 0:
                values = replace(values, high=max(resize(values.high + 1) - 1, 0))
                storages[arg.storage] = replace(storages[arg.storage], values=values)
        args.append(arg)
    return fitted_call(args, storages)


def resized_case(case: Case, resize: Resize, device: str = "meta") -> Case:
    """The case with new sizes, in its program too. Raises InvalidCase if shapes no longer fit."""
    program = case.program
    calls = tuple(resized_call(program, call, resize) for call in case.calls)
    before = trace(program, case.calls[0])
    values = evaluate(replace(program, nodes=(), outputs=()), calls[0], device)
    nodes = []
    for node in program.nodes:
        if node.reads and node.reads[0] in before:
            old, new = before[node.reads[0]].shape, tuple(values[node.reads[0]].shape)
        else:
            old = new = ()
        if OPS[node.op].generic:
            node = _resized_call(node, resize, values, before, device)
        else:
            node = _resized_node(node, resize, old, new)
        values |= node_values(node, operands_of(node, values), device)
        nodes.append(node)
    return replace(case, program=replace(program, nodes=tuple(nodes)), calls=calls)


def _resized_call(
    node: Node, resize: Resize, values: dict[str, Any], before: Trace, device: str
) -> Node:
    """Nothing says which constants are sizes. Those that the results have are the likeliest."""
    sizes = {size for name in node.results for size in before[name].shape}
    arguments = arguments_of(node).mapped(
        lambda x: resize(x) if type(x) is int and x in sizes else x
    )
    resized = with_arguments(node, arguments)
    if resized == node or node.written:
        return node
    try:
        node_values(resized, operands_of(resized, values), device)
    except InvalidCase:
        return node
    return resized


def _resized_node(node: Node, resize: Resize, old: tuple[int, ...], new: tuple[int, ...]) -> Node:
    """The node with new sizes, where its first operand goes from the shape `old` to `new`."""
    op, attrs = OPS[node.op], node.keywords
    if "shape" in attrs:
        shape = tuple(resize(size) if size > 0 else size for size in attrs["shape"])
        if op.reshapes and "dim" not in attrs and -1 not in shape:
            shape = _refitted(attrs["shape"], shape, old, new)
        attrs["shape"] = shape
    if not node.args and attrs.get("step", 0) > 0:
        count = len(range(attrs["start"], attrs["stop"], attrs["step"]))
        attrs["stop"] = attrs["start"] + attrs["step"] * resize(count)
    elif "dim" in attrs and attrs["dim"] < min(len(old), len(new)):
        was, now = old[attrs["dim"]], new[attrs["dim"]]
        for key in {"start", "stop", "index", "k", "size"} & attrs.keys():
            if attrs[key] is not None and attrs[key] > 0 and was != now:
                attrs[key] = _moved_position(attrs[key], resize, was, now)
    return node.with_attrs(**attrs)


def _moved_position(position: int, resize: Resize, was: int, now: int) -> int:
    if position == was:
        return now
    if resize(position) != position:
        return resize(position)
    if position < now:
        return position
    return max(now - (was - position), position * now // was, 1)


def _refitted(
    asked: tuple[int, ...], resized: tuple[int, ...], old: tuple[int, ...], new: tuple[int, ...]
) -> tuple[int, ...]:
    """A reshape's target, with the axis that merged resized axes taking up the difference."""
    if math.prod(resized) == math.prod(new):
        return resized
    merged_first = sorted(range(len(asked)), key=lambda i: (asked[i] in old, -asked[i]))
    for axis in merged_first:
        rest = math.prod(resized[:axis] + resized[axis + 1 :])
        if rest and math.prod(new) % rest == 0:
            return (*resized[:axis], math.prod(new) // rest, *resized[axis + 1 :])
    return resized
