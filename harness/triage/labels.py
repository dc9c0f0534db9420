"""What a case exercises, as the "group:name" labels that a summary counts."""

from collections.abc import Iterable, Iterator

from fusecheck.backends.switches import declared_switches
from fusecheck.eager.trace import Trace, is_small, trace
from fusecheck.ir.case import Call, Case, Node
from fusecheck.ir.finding import ATEN
from fusecheck.ir.layout import layout_traits, memory_order
from fusecheck.ops import OPS
from fusecheck.ops.vocabulary import Switch


def coverage_labels(case: Case) -> set[str]:
    program, options, first = case.program, case.options, case.calls[0]
    infos = trace(program, first)
    labels = {f"op:{node.op}" for node in program.all_nodes}
    labels.update(f"dtype:{info.dtype}" for info in infos.values())
    labels.update(f"layout:{name}" for name in _layouts(case, infos))
    labels.update(f"write:{name}" for name in _writes(case, infos))
    labels.update(f"call:{_difference(first, call)}" for call in case.calls[1:])
    flags = {
        "call:symbolic sizes": options.symbolic_sizes,
        "call:gradients": program.has_gradients,
        f"call:{options.gradient_layout} output gradients": program.has_gradients,
        "call:steps on the same state": any(p.persistent for p in program.inputs),
        "call:several threads": options.threads > 1,
        "call:over 100 distinct inputs": len(case.distinct_calls) > 100,
        "layout:large": not is_small(first),
    }
    labels.update(label for label, present in flags.items() if present)
    for switch in (declared_switches().get(name, Switch(name)) for name in options.switches):
        if not switch.needs_layout or f"layout:{switch.needs_layout}" in labels:
            labels.add(switch.label or f"call:with {switch.name}")
    return labels


def _layouts(case: Case, infos: Trace) -> Iterator[str]:
    for call in case.distinct_calls:
        if len(call.storages) < len(call.views):
            yield "shared storage"
        for view in call.views:
            traits = layout_traits(view.layout)
            yield from traits or ("contiguous",)
            if len(view.layout.sizes) == 4 and memory_order(view.layout) == [0, 2, 3, 1]:
                yield "channels-last"
            if {"expanded", "size-1"} <= traits:
                yield "stride 0 beside size 1"
    yield from (p.kind.replace("_", " ") for p in case.program.inputs if p.kind != "tensor")
    if any(_broadcasts_size_one(node, infos) for node in case.program.nodes):
        yield "size-1 broadcast"


def _broadcasts_size_one(node: Node, infos: Trace) -> bool:
    op, result = OPS[node.op], infos[node.target].shape
    may_broadcast = op.broadcasts or (op.elementwise and not op.permutes)
    return may_broadcast and any(
        size == 1 < grown
        for name in node.reads
        if name in infos
        for size, grown in zip(reversed(infos[name].shape), reversed(result), strict=False)
    )


def _writes(case: Case, infos: Trace) -> Iterator[str]:
    program = case.program
    inputs = set(program.input_names)
    written: set[str] = set()
    for node in program.nodes:
        if node.results and any(n in infos and infos[n].root in written for n in node.reads):
            yield "read after a write"
        for target in node.written:
            root = infos[target].root
            yield "to an input" if root in inputs else "to an intermediate"
            if root != target:
                yield "through a view"
            if root in written:
                yield "several to one tensor"
            written.add(root)
        if _is_copy(node) and infos[node.reads[-1]].shape != infos[node.target].shape:
            yield "broadcasting copy_"
    if len(program.nodes) == 1 and _is_copy(program.nodes[0]):
        yield "lone copy_"
    if written & inputs & set(program.outputs):
        yield "written input returned"


def _is_copy(node: Node) -> bool:
    """Whether it stores another tensor over the whole of its target."""
    op = OPS[node.op]
    return op.writes and op.elementwise and node.written_operand in op.shape_operands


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


def label_signal(case: Case, facts: Iterable[str]) -> frozenset[str]:
    """What a case reaches, for all that can be seen from outside: each op beside each label."""
    labels = coverage_labels(case)
    ops = {label for label in labels if label.startswith("op:")}
    # ATen ops mostly follow from the ops, and in pairs would make every case look new.
    others = labels.union(fact for fact in facts if not fact.startswith(f"{ATEN}:")) - ops
    return frozenset({*labels, *facts, *(f"{op} {other}" for op in ops for other in others)})
