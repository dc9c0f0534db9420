"""What a case exercises, as the "group:name" labels that a summary counts."""

from collections.abc import Iterator

from fusecheck.eager.trace import Trace, is_small, trace
from fusecheck.ir.case import Call, Case, Node
from fusecheck.ir.layout import layout_traits, memory_order
from fusecheck.ops import OPS


def coverage_labels(case: Case) -> set[str]:
    program, options, first = case.program, case.options, case.calls[0]
    infos = trace(program, first)
    labels = {f"op:{node.op}" for node in program.nodes}
    labels.update(f"dtype:{info.dtype}" for info in infos.values())
    labels.update(f"layout:{name}" for name in _layouts(case, infos))
    labels.update(f"write:{name}" for name in _writes(case, infos))
    labels.update(f"call:{_difference(first, call)}" for call in case.calls[1:])
    flags = {
        "call:symbolic sizes": options.symbolic_sizes,
        "call:several threads": options.threads > 1,
        "call:over 100 distinct inputs": len({call.args for call in case.calls}) > 100,
        "layout:large": not is_small(first),
    }
    labels.update(label for label, present in flags.items() if present)
    return labels | {f"call:with {switch}" for switch in options.enable}


def _layouts(case: Case, infos: Trace) -> Iterator[str]:
    for call in {call.args: call for call in case.calls}.values():
        if len(call.storages) < len(call.views):
            yield "shared storage"
        for view in call.views:
            traits = layout_traits(view.layout)
            yield from traits or ("contiguous",)
            if len(view.layout.sizes) == 4 and memory_order(view.layout) == [0, 2, 3, 1]:
                yield "channels-last"
            if {"expanded", "size-1"} <= traits:
                yield "stride 0 beside size 1"
            if "expanded" in traits and case.options.stride_zero_as_ordinary_axis:
                yield "stride 0 declared ordinary"
    yield from (p.kind.replace("_", " ") for p in case.program.inputs if p.kind != "tensor")
    if any(_broadcasts_size_one(node, infos) for node in case.program.nodes):
        yield "size-1 broadcast"


def _broadcasts_size_one(node: Node, infos: Trace) -> bool:
    if OPS[node.op].family != "pointwise" and not node.op.startswith("expand"):
        return False
    result = infos[node.target].shape
    return node.op != "stride_order" and any(
        size == 1 < grown
        for name in node.reads
        if name in infos
        for size, grown in zip(reversed(infos[name].shape), reversed(result), strict=False)
    )


def _writes(case: Case, infos: Trace) -> Iterator[str]:
    program = case.program
    inputs = {parameter.name for parameter in program.inputs}
    written: set[str] = set()
    for node in program.nodes:
        if not node.written:
            if any(name in infos and infos[name].root in written for name in node.reads):
                yield "read after a write"
            continue
        root = infos[node.target].root
        yield "to an input" if root in inputs else "to an intermediate"
        if root != node.target:
            yield "through a view"
        if root in written:
            yield "several to one tensor"
        if node.op == "copy_" and infos[node.reads[-1]].shape != infos[node.target].shape:
            yield "broadcasting copy_"
        written.add(root)
    if [node.op for node in program.nodes] == ["copy_"]:
        yield "lone copy_"
    if written & inputs & set(program.outputs):
        yield "written input returned"


def _difference(first: Call, call: Call) -> str:
    if call.args == first.args:
        return "same inputs" if call == first else "new values"
    if len(call.storages) != len(first.storages):
        return "new storage sharing"
    pairs = [(a.layout, b.layout) for a, b in zip(first.views, call.views, strict=True)]
    for field, name in (("sizes", "sizes"), ("strides", "strides"), ("offset", "alignment")):
        if any(getattr(a, field) != getattr(b, field) for a, b in pairs):
            return f"new {name}"
    return "new scalar values"
