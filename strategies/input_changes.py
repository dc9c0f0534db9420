"""Changes to how a program is called: a size, a dtype, a layout, the data or an option."""

from collections.abc import Container
from dataclasses import replace

import torch

from fusecheck.ir.case import AUTOCAST, Call, Case, Options, ValueKind, Values, View, fitted_call
from fusecheck.ir.dtypes import COMPLEX, FLOAT
from fusecheck.ops import OPS
from fusecheck.ops.callees import callee
from fusecheck.rewrite.input_edits import relaid, retyped, without_gradients
from fusecheck.rewrite.resize import resized_call, resized_case
from fusecheck.rewrite.spelling import plain_nodes
from fusecheck.strategies.builder import DeadEnd
from fusecheck.strategies.calls import CallDrawer, changeable_sizes
from fusecheck.strategies.gradients import with_gradients
from fusecheck.strategies.memory_layouts import BOUNDARY_SIZES, SMALL_SIZES, draw_layout
from fusecheck.strategies.parameters import boundary_number
from fusecheck.strategies.parent import Parent

Span = tuple[int, int]

_KINDS: tuple[ValueKind, ...] = ("whole", "extreme", "real", "wide")
_SPANS = ((-4, 4), (-4, 4), (0, 1), (-4, -1), (1, 8), (0, 0), (-100, 100))


def _drawer(p: Parent) -> CallDrawer:
    return CallDrawer(p.choose, p.vocabulary, p.case.program, p.case.calls[0])


def size(p: Parent) -> Case:
    """One size changes wherever it is, or else in one input alone, which then broadcasts."""
    case, layouts = replace(p.case, calls=p.case.calls[:1]), p.vocabulary.layouts
    sizes = changeable_sizes(case.program, case.calls[0])
    made = (n for node in case.program.nodes if not node.reads for n in p.infos[node.target].shape)
    old = p.pick([*sizes, *made])
    edges = (*[1] * 3 * ("size-1" in layouts), *[0] * ("empty" in layouts), old + 1, 2 * old)
    new = p.pick(p.pick((SMALL_SIZES, BOUNDARY_SIZES, edges, (*sizes, old + 1))))
    if p.choose.chance(0.8):
        return resized_case(case, lambda n: new if n == old else n)
    position, view = p.pick(_drawer(p).movable.items())
    shape = list(view.layout.sizes)
    axis = p.pick(range(len(shape)))
    shape[axis : axis + 1] = p.pick(([new], [1], [], [1, shape[axis]]))
    if not shape and "0-dim" not in layouts:
        raise DeadEnd
    dense = draw_layout(p.choose, shape, {"contiguous"})
    return relaid(case, lambda _: dense, {case.program.inputs[position].name})


def dtype(p: Parent) -> Case:
    """One dtype changes wherever it is, or in one input alone."""
    program = p.case.program
    old = p.pick(info.dtype for name, info in p.infos.items() if name not in p.constrained)
    new = p.pick(
        sorted(p.vocabulary.dtypes & (FLOAT if p.choose.chance(0.4) else p.vocabulary.dtypes))
    )
    only = {p.pick(program.input_names)} if p.choose.chance(0.3) else None
    case = retyped(p.case, {old: new}, only)
    whole = [each.name for each in case.program.inputs if each.dtype not in FLOAT]
    return without_gradients(case, whole)


def layout(p: Parent) -> Case:
    drawer, layouts = _drawer(p), p.vocabulary.layouts
    if "shared" in layouts and p.choose.chance(0.2):
        return replace(p.case, calls=(p.pick(filter(None, [drawer.shared()])),))
    position, view = p.pick(drawer.movable.items())
    kinds = {p.pick(sorted(layouts)), p.pick(sorted(layouts))}
    is_written = position not in drawer.read_only(lambda _: True)
    new = draw_layout(p.choose, view.layout.sizes, kinds, writable=is_written)
    return relaid(
        replace(p.case, calls=p.case.calls[:1]),
        lambda _: new,
        {p.case.program.inputs[position].name},
    )


def _admits_any_data(p: Parent) -> bool:
    """Nothing says what data an op without a record admits, unless it goes element by element."""
    generic = (node.op for node in plain_nodes(p.case) if OPS[node.op].generic)
    return all(torch.Tag.pointwise in callee(op).tags or OPS[op].is_view for op in generic)


def _refilled(p: Parent, call: Call, names: Container[str], kind: ValueKind, span: Span) -> Call:
    """The call with other data in these tensors. A `kind` that only floats have is for those."""
    storages = list(call.storages)
    for parameter, arg in zip(p.case.program.inputs, call.args, strict=True):
        if isinstance(arg, View) and parameter.name in names:
            is_whole = parameter.dtype not in FLOAT | COMPLEX and kind != "extreme"
            values = Values("whole" if is_whole else kind, p.choose.seed(), *span)
            storages[arg.storage] = replace(storages[arg.storage], values=values)
    return fitted_call(call.args, storages)


def data(p: Parent) -> Case:
    position, parameter = p.pick(
        (i, e) for i, e in enumerate(p.case.program.inputs) if e.name not in p.constrained
    )
    if parameter.kind == "number":
        old = p.case.calls[0].args[position]
        assert not isinstance(old, View)
        if type(new := boundary_number(p.choose, "float16", old)) is not type(old):
            raise DeadEnd
        calls = (
            replace(c, args=(*c.args[:position], new, *c.args[position + 1 :]))
            for c in p.case.calls
        )
    elif _admits_any_data(p):
        kind, span = p.pick(_KINDS), p.pick(_SPANS)
        calls = (_refilled(p, call, {parameter.name}, kind, span) for call in p.case.calls)
    else:
        raise DeadEnd
    return replace(p.case, calls=tuple(calls))


def further_data(p: Parent) -> Case:
    """Calls that cost no compile: with data of either sign alone, and with that of some kind."""
    free = set(p.case.program.input_names) - p.constrained
    # Indices and counts keep their range, but are drawn anew for each.
    anew = _drawer(p).new_values
    if not _admits_any_data(p):
        return replace(p.case, calls=tuple(dict.fromkeys((*p.case.calls, anew(), anew()))))
    further = [_refilled(p, anew(), free, "real", span) for span in ((-4, -1), (1, 8))]
    further.append(_refilled(p, anew(), free, p.pick(_KINDS), (-4, 4)))
    return replace(p.case, calls=tuple(dict.fromkeys((*p.case.calls, *further))))


def further_sizes(p: Parent) -> Case:
    """Code for symbolic sizes is tested only by sizes that it was not compiled for."""
    (first,), program = p.case.calls, p.case.program
    sizes = changeable_sizes(program, first)
    grown = p.choose.shuffled(sizes)[: p.choose.integer(1, max(len(sizes), 1))]
    table = {old: p.pick((4 * old + 1, 4 * old, old + 16, old + 33, 2 * old)) for old in grown}
    later = resized_call(program, first, lambda size: table.get(size, size))
    return replace(p.case, calls=tuple(dict.fromkeys((first, later))))


def plain_options(p: Parent) -> Case:
    return replace(p.case, calls=p.case.calls[:1], options=Options())


def symbolic_sizes(p: Parent) -> Case:
    options = p.case.options
    if "symbolic-sizes" not in p.vocabulary.features:
        raise DeadEnd
    return replace(p.case, options=replace(options, symbolic_sizes=not options.symbolic_sizes))


def switch(p: Parent) -> Case:
    options = p.case.options
    families = {"", *(OPS[n.op].family for n in (*p.case.program.nodes, *plain_nodes(p.case)))}
    # A switch that needs a family is too narrow to be drawn unasked, but not where it may act.
    fitting = [
        s
        for s in p.vocabulary.switches
        if s.needs_family in families and (s.drawn or s.needs_family or s.name == AUTOCAST)
    ]
    chosen = p.pick(fitting)
    names = {chosen.name}
    if p.choose.chance(0.7):
        # One compile can try all the passes that a setting lists.
        names.update(s.name for s in fitting if s.entries.keys() & chosen.entries.keys())
    on = set(options.switches)
    on = on - names if chosen.name in on else on | names
    return replace(p.case, options=replace(options, switches=tuple(sorted(on))))


def gradients(p: Parent) -> Case:
    if not (p.vocabulary.autograd and p.vocabulary.gradient_share):
        raise DeadEnd
    forward = without_gradients(p.case)
    return (
        forward if forward != p.case and p.choose.chance(0.5) else with_gradients(p.choose, forward)
    )


def second_call(p: Parent) -> Case:
    drawer, layouts = _drawer(p), p.vocabulary.layouts
    kinds = {drawer.new_sizes: 5, drawer.new_numbers: 1, drawer.new_alignment: "offset" in layouts}
    kinds |= {drawer.new_strides: "gapped" in layouts, drawer.shared: "shared" in layouts}
    return replace(p.case, calls=(drawer.first, p.pick(filter(None, [p.choose.weighted(kinds)()]))))
