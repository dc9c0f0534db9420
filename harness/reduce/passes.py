"""The simpler cases to try in place of a failing one, in passes, the biggest steps first."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from fusecheck.eager.trace import is_small, trace, written_inputs
from fusecheck.errors import InvalidCase
from fusecheck.ir import damage
from fusecheck.ir.case import Case, Input, Node, Options, View, make_node
from fusecheck.ir.dtypes import INT
from fusecheck.ir.layout import STRIDE_TRAITS, Layout, dense_layout, layout_traits, resized_layout
from fusecheck.ir.verdict import Failure
from fusecheck.ops import OPS
from fusecheck.ops.arguments import Arguments
from fusecheck.ops.generic import arguments_of, with_arguments
from fusecheck.ops.reductions import reduced_axes
from fusecheck.rewrite import edits, input_edits
from fusecheck.rewrite.candidate import Candidate
from fusecheck.rewrite.decompose import decomposed, plainly_spelled
from fusecheck.rewrite.regions import inlined, simpler_regions
from fusecheck.rewrite.resize import resized_case

# Built only when its turn comes, and may then raise InvalidCase.
Pass = Callable[[Case, Failure], Iterator[Candidate]]

# The plainest op that computes, for numbers and for bools.
_NEGATIONS = ("neg", "bitwise_not")
# Up to here, trying each op alone costs less than further cuts would.
_LONG_PROGRAM = 24
_PLAINER_DTYPE = {"bfloat16": "float16", "complex128": "complex64", "float8_e5m2": "float8_e4m3fn"}
_PLAINER_DTYPE |= dict.fromkeys(INT - {"int64"}, "int64")


def failing_part(case: Case, failure: Failure) -> Case:
    """The calls up to the failing one, and for a mismatch only what the wrong tensor depends on."""
    case = replace(case, calls=case.calls[: failure.call + case.options.threads])
    if failure.kind == "mutation" and failure.pattern != damage.READ_ONLY_CHANGED:
        return edits.observing(case, (), (failure.value,))
    if failure.output is not None and failure.kind != "aliasing":
        return edits.observing(case, (failure.value,))
    return case


def _owners(case: Case, failure: Failure) -> list[str]:
    """The inputs in the storage at fault."""
    pairs = zip(case.program.inputs, case.calls[failure.call].args, strict=True)
    return [p.name for p, arg in pairs if isinstance(arg, View) and arg.storage == failure.storage]


def lone_clone(case: Case, failure: Failure) -> Case:
    """One clone of the input whose memory an output wrongly shares, as any idle op may do."""
    owners = _owners(case, failure)
    if (failure.kind, failure.pattern) != ("aliasing", damage.SHARED) or not owners:
        raise InvalidCase("no output shares an input's memory")
    copy = make_node(edits.fresh_name(case.program), "clone", owners[0])
    return edits.with_program(case, nodes=(copy,), outputs=copy.results)


def focus(case: Case, failure: Failure) -> Iterator[Candidate]:
    alone = replace(case, calls=(case.calls[failure.call],))
    yield partial(lone_clone, alone, replace(failure, call=0))
    yield partial(failing_part, alone, replace(failure, call=0))
    if failure.kind == "aliasing":
        yield partial(edits.observing, alone, [failure.value], _owners(case, failure))
    yield lambda: alone
    yield partial(failing_part, case, failure)


def gradients(case: Case, failure: Failure) -> Iterator[Candidate]:
    """No input that requires grad, or only the one whose gradient is wrong."""
    spare = set(case.program.input_names)
    if failure.kind == "gradient":
        spare = spare - {failure.value} if failure.output is None else set()
    yield partial(input_edits.without_gradients, case, spare)


def calls(case: Case, failure: Failure) -> Iterator[Candidate]:
    yield partial(replace, case, calls=case.calls[: failure.call + 1])
    last = min(failure.call, len(case.calls) - 1)
    if last > 1:
        for earlier in (0, last - 1):
            yield partial(replace, case, calls=(case.calls[earlier], case.calls[last]))
    for kept in fewer(len(case.calls)):
        yield partial(replace, case, calls=tuple(case.calls[i] for i in kept))


def fewer(count: int) -> Iterator[list[int]]:
    """Ways to keep part of `count` things: without a half, a quarter, and so on to an eighth."""
    width = count // 2
    while width >= max(count // 8, 1):
        for start in range(0, count, width):
            yield [i for i in range(count) if not start <= i < start + width]
        width //= 2


def results(case: Case, failure: Failure) -> Iterator[Candidate]:
    """Fewer outputs and written inputs, and so fewer ops."""
    program = case.program
    written = written_inputs(program, trace(program, case.calls[0]))
    count = len(program.outputs)
    for kept in fewer(count + len(written)):
        outputs = [program.outputs[i] for i in kept if i < count]
        yield partial(
            edits.observing, case, outputs, [written[i - count] for i in kept if i >= count]
        )


def ends(case: Case, failure: Failure) -> Iterator[Candidate]:
    """Halve the program from either end."""
    count = len(case.program.nodes)
    if count > 3:
        yield partial(edits.truncated, case, count // 2)
        yield partial(edits.cut, case, range(count // 2))
    if count > _LONG_PROGRAM:
        # The ops that matter may lie on both sides of the middle.
        for step in (count // 4, count // 8):
            yield partial(edits.truncated, case, count - step)
            yield partial(edits.cut, case, range(step))


def nodes(case: Case, failure: Failure) -> Iterator[Candidate]:
    program = case.program
    infos, users = trace(program, case.calls[0]), program.users()
    if len(program.nodes) > 1:
        yield partial(edits.truncated, case, len(program.nodes) - 1)
    for position, node in reversed(list(enumerate(program.nodes))):
        op = OPS[node.op]
        if op.optional and op.arity and len(node.args) > op.arity - op.optional:
            yield partial(edits.with_node, case, position, replace(node, args=node.args[:-1]))
        if not node.results:
            yield partial(edits.with_node, case, position)
            continue
        if any(name in users or name not in program.outputs for name in node.results):
            yield partial(edits.cut, case, [position])
            yield partial(edits.cut, case, [position], keep_layouts=True)
        for operand in dict.fromkeys(node.reads):
            if operand in infos and len(program.nodes) > 1:
                yield partial(edits.bypassed, case, position, operand)
    for node in program.nodes:
        if OPS[node.op].decomposition or OPS[node.op].generic:
            # If its parts fail alike, the defect is in one of them.
            yield partial(decomposed, case, node.__eq__)
    for position, node in enumerate(program.nodes):
        for simpler in _with_fewer_arguments(node) if OPS[node.op].generic else ():
            yield partial(edits.with_node, case, position, simpler)


def regions(case: Case, failure: Failure) -> Iterator[Candidate]:
    """A region's ops in its place, and if the region matters, fewer ops within it."""
    program, call = case.program, case.calls[min(failure.call, len(case.calls) - 1)]

    def opened(node: Node) -> Case:
        return replace(case, program=inlined(program, call, node.__eq__))

    yield from (partial(opened, node) for node in program.nodes if node.bodies)
    yield from (partial(replace, case, program=each) for each in simpler_regions(program))


def _with_fewer_arguments(node: Node) -> Iterator[Node]:
    positional, keywords = arguments_of(node)
    for left_out in keywords:
        rest = {key: value for key, value in keywords.items() if key != left_out}
        yield with_arguments(node, Arguments(positional, rest))
    if len(positional) > 1:
        yield with_arguments(node, Arguments(positional[:-1], keywords))


def spelling(case: Case, failure: Failure) -> Iterator[Candidate]:
    """Our own ops for all the calls at once, since few defects need a spelling."""
    yield partial(plainly_spelled, case)


def any_read(case: Case, failure: Failure) -> Iterator[Candidate]:
    """One op on one input: a defect of a cache or a launch needs calls or sizes, but no op."""
    if failure.kind == "value" and (len(case.calls) > 1 or not is_small(case.calls[-1])):
        for parameter in case.program.inputs:
            read = negation(edits.fresh_name(case.program), parameter)
            yield partial(edits.with_program, case, nodes=(read,), outputs=read.results)


def negation(name: str, operand: Input) -> Node:
    return make_node(name, _NEGATIONS[operand.dtype == "bool"], operand.name)


def options(case: Case, failure: Failure) -> Iterator[Candidate]:
    yield partial(replace, case, options=Options())
    chosen = case.options
    yield partial(replace, case, options=replace(chosen, symbolic_sizes=False))
    # A script's choice of backends fixes what the autotuner would otherwise choose by its timings.
    for switch in (name for name in chosen.switches if "_backends=" not in name):
        others = tuple(name for name in chosen.switches if name != switch)
        yield partial(replace, case, options=replace(chosen, switches=others))
    yield partial(replace, case, options=replace(chosen, threads=1))
    yield partial(replace, case, options=replace(chosen, gradient_layout="contiguous"))
    yield partial(input_edits.with_constants, case)
    yield partial(input_edits.with_persistent, case, ())
    yield partial(input_edits.unshared, case)


def layouts(case: Case, failure: Failure) -> Iterator[Candidate]:
    yield partial(input_edits.without_traits, case, STRIDE_TRAITS)
    for position, parameter in enumerate(case.program.inputs):
        args = [call.args[position] for call in case.calls]
        traits = {t for a in args if isinstance(a, View) for t in layout_traits(a.layout)}
        yield partial(input_edits.without_traits, case, STRIDE_TRAITS, [parameter.name])
        for trait in STRIDE_TRAITS:
            if trait in traits:
                yield partial(input_edits.without_traits, case, [trait], [parameter.name])


def offsets(case: Case, failure: Failure) -> Iterator[Candidate]:
    """Small offsets, and inputs of one storage side by side."""
    views = case.calls[-1].views
    if any(view.layout.offset for view in views):
        # An offset often serves only to rule out vector loads, as odd sizes do.
        yield lambda: resized_case(
            input_edits.without_traits(case, ["offset"]), lambda size: size | (size > 0)
        )
    near = sorted({1, *(view.layout.extent - view.layout.offset for view in views)})
    for parameter, arg in zip(case.program.inputs, case.calls[-1].args, strict=True):
        for offset in near:
            if isinstance(arg, View) and arg.layout.offset > max(offset, 4):
                move = partial(replace, offset=offset)
                yield partial(input_edits.relaid, case, move, [parameter.name])


def dtypes(case: Case, failure: Failure) -> Iterator[Candidate]:
    used = sorted(
        {info.dtype for info in trace(case.program, case.calls[0]).values()} - {"float32"}
    )
    yield partial(input_edits.retyped, case, dict.fromkeys(used, "float32"))
    for dtype in used:
        yield partial(input_edits.retyped, case, {dtype: "float32"})
        if dtype in _PLAINER_DTYPE:
            yield partial(input_edits.retyped, case, {dtype: _PLAINER_DTYPE[dtype]})


def values(case: Case, failure: Failure) -> Iterator[Candidate]:
    for position, node in enumerate(case.program.nodes):
        if edits.has_large_constant(node):
            yield partial(edits.with_small_constants, case, position)
    kinds = {storage.values.kind for call in case.calls for storage in call.storages}
    if not kinds <= {"ramp", "distinct"}:
        yield partial(input_edits.with_plain_values, case)
    if not kinds <= {"ramp", "distinct", "whole"}:
        yield partial(input_edits.with_plain_values, case, "whole")
        # A failure that needs one particular number would lose it to any smaller size.
        pointwise = all(OPS[node.op].elementwise for node in case.program.nodes)
        if pointwise and failure.kind == "value" and failure.elements and len(case.calls) == 1:
            yield partial(input_edits.filled_from, case, failure.elements[0].index)


def axes(case: Case, failure: Failure) -> Iterator[Candidate]:
    """Fewer axes, but at least one, and none of size 1 or 0."""
    shapes = [view.layout.sizes for view in case.calls[0].views]
    rank = max(map(len, shapes), default=0)

    def repacked(place: int) -> Case:
        smaller = edits.without_axis(case, place)
        gapless = [
            parameter.name
            for parameter, arg in zip(case.program.inputs, case.calls[-1].args, strict=True)
            if isinstance(arg, View) and "gapped" not in layout_traits(arg.layout)
        ]
        return input_edits.without_traits(smaller, ("gapped", "odd-size-1-stride"), gapless)

    if rank > 1:
        for place in range(-rank, 0):
            yield partial(repacked, place)
    for odd in (0, 1):
        if any(odd in shape for shape in shapes):
            yield partial(resized_case, case, partial(_lookup, {odd: 2}))
    yield from _unbroadcast(case)
    if shapes and not rank:
        yield partial(input_edits.relaid, case, lambda old: Layout((2,), (1,), old.offset))


def _unbroadcast(case: Case) -> Iterator[Candidate]:
    """Give an input the whole shape of the op that broadcasts it."""
    infos = trace(case.program, case.calls[0])
    inputs = {parameter.name for parameter in case.program.inputs if parameter.kind == "tensor"}
    for node in case.program.nodes:
        shape = infos[node.target].shape
        for name in inputs.intersection(node.reads) if OPS[node.op].elementwise else ():
            if infos[name].shape != shape:
                grow = partial(_grown, shape=shape)
                yield partial(input_edits.relaid, case, grow, [name])


def _grown(layout: Layout, shape: tuple[int, ...]) -> Layout:
    return resized_layout(layout, shape) if len(layout.sizes) == len(shape) else dense_layout(shape)


def _lookup(table: dict[int, int], size: int) -> int:
    return table.get(size, size)


def sizes(case: Case, failure: Failure) -> Iterator[Candidate]:
    used = {size for call in case.calls for view in call.views for size in view.layout.sizes}
    used.update(n for node in case.program.nodes for n in node.keywords.get("shape", ()))
    ordered = sorted(size for size in used if size > 1)
    tables = [dict(zip(ordered, itertools.count(2)))]
    if ordered and ordered[-1] > 32:
        # Sizes that stand in a ratio, such as a slice's half, keep it.
        tables += [{n: -(-n // by) for n in ordered if n > 2 * by} for by in (64, 8, 2)]
    for size in reversed(ordered):
        smaller = sorted({n for n in (2, 4, 8, size // 8, size // 2) if 1 < n < size})
        tables += [{size: n} for n in smaller if size > 4 or n == 2]
    for table in tables:
        yield partial(resized_case, case, partial(_lookup, table))


def family_members(case: Case, node: Node) -> list[Node]:
    """The plain ops that could take the node's place, the plainest first."""
    op, infos = OPS[node.op], trace(case.program, case.calls[0])
    tensors = [name for name in node.reads if name in infos]
    if op.writes:
        binary = ("copy_", "add_", "mul_") if len(tensors) == 2 else ()
        others = [make_node("", name, *tensors) for name in binary]
        return [make_node("", "neg_", node.target), *others, make_node("", "add_", node.target, 1)]
    others = []
    for plain in (OPS[name] for name in op.stand_ins if tensors):
        attrs = node.keywords | ({"dims": reduced_axes(node.keywords)} if plain.reduces else {})
        attrs = {key: attrs[key] for key in plain.attributes}
        operands: list[tuple[str, ...]] = [(name,) for name in dict.fromkeys(tensors)]
        if plain.arity == 2:
            operands = list(itertools.combinations(tensors, 2)) or [(tensors[0], tensors[0])]
        others += [make_node(node.results, plain.name, *each, **attrs) for each in operands]
    return others


def stand_ins(case: Case, position: int) -> Iterator[tuple[Candidate, bool]]:
    """Other ops of the node's family, each with whether it is plainer than the node's own."""
    node = case.program.nodes[position]
    op, others = OPS[node.op], family_members(case, node)
    if op.writes:
        yield partial(_copying, case, position), True
        if set(node.reads[1:]).intersection(case.program.results):
            yield partial(copying_a_row, case, position), True
    is_read = len(node.results) == 1 and node.target in case.program.users()
    if is_read and not op.is_view and node.op not in _NEGATIONS:
        yield partial(_merely_computed, case, position), True
    rank = others.index(node) if node in others else len(others)
    for place, other in enumerate(others):
        if other.op != node.op:
            yield partial(edits.with_node, case, position, other), place < rank


def _merely_computed(case: Case, position: int) -> Case:
    """A new input's negation in the node's place: many defects need only a computed operand."""
    name = case.program.nodes[position].target
    case, _ = edits.with_input_like(case, name)
    return edits.with_node(case, position, negation(name, case.program.inputs[-1]))


def _copying(case: Case, position: int) -> Case:
    node = case.program.nodes[position]
    if node.op == "copy_":
        return case
    case, source = edits.with_input_like(case, node.target)
    return edits.with_node(case, position, make_node("", "copy_", node.target, source))


def copying_a_row(case: Case, position: int) -> Case:
    """A broadcasting copy in the write's place: what it stores often matters only for that."""
    target = case.program.nodes[position].target
    case, source = edits.with_input_like(case, target)
    case = input_edits.relaid(case, lambda layout: dense_layout(layout.sizes[1:]), [source])
    return edits.with_node(case, position, make_node("", "copy_", target, source))


# Results again, since cutting off an op that is an output leaves a returned input.
STRUCTURE: tuple[Pass, ...] = (results, ends, nodes, regions, results)
INPUTS: tuple[Pass, ...] = (gradients, options, layouts, dtypes, values, axes, sizes, offsets)
