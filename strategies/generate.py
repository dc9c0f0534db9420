"""Drawing whole cases."""

import math
from dataclasses import dataclass, replace

from fusecheck.eager.trace import largest_value, runs_in_eager, trace
from fusecheck.errors import InvalidCase, UsageError
from fusecheck.ir.case import Case, Options, Program, View, unshared_call
from fusecheck.ir.dtypes import ITEM_SIZES
from fusecheck.ir.layout import FAR_OFFSET, memory_order
from fusecheck.ops import OPS
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.rewrite.prune import pruned
from fusecheck.rewrite.resize import resized_case
from fusecheck.strategies.builder import Builder, DeadEnd
from fusecheck.strategies.calls import CallDrawer, draw_calls, spread
from fusecheck.strategies.choices import Choices, seeded_choices
from fusecheck.strategies.forms import add_op
from fusecheck.strategies.motifs import READ_MOTIFS, SLOW_MOTIFS, WRITE_MOTIFS
from fusecheck.strategies.style import Style, draw_style

USUAL_MAX_OPS = 12
SLOW_MAX_OPS = 40
# GPU races need about a million elements. With bounds in float64 this stays under 2 GiB.
LARGE_ELEMENTS = range(2**18, 5 * 2**20)
_LARGE_SIZES = (256, 384, 512, 1000, 1024, 1025, 2048, 4096, 16384, 65537, 2**20)
# Enough new sizes for one symbolic definition to resolve in several ways.
_RESIZED_CALLS = 5
# Ops that did not fit, after which a program is left as it is. Narrow vocabularies may never fit.
_MAX_DEAD_ENDS = 20
# Styles that gave too short a program, after which the vocabulary is taken to allow none.
_MAX_STYLES = 40
# The widest range from 0 in which Hypothesis draws evenly, so that a cut within a program is rare.
_LONGEST_CUT = 126
# A campaign's calls for each case: where new layouts cost little, and where they or the data cost.
_CHEAP_CALLS = 12
_COSTLY_CALLS = 3


@dataclass(frozen=True)
class Reach:
    """How far a draw may go."""

    min_ops: int = 1
    max_ops: int = USUAL_MAX_OPS
    # None leaves the number of calls to what they cost the backend.
    max_calls: int | None = None
    slow: bool = False


def campaign_case(seed: int, index: int, vocabulary: Vocabulary, slow: bool = False) -> Case:
    """Depends on nothing but its arguments, so any worker can make any case."""
    choose = seeded_choices(f"{seed}/{index}")
    if slow and choose.chance(0.15):
        return draw_case(choose, vocabulary, Reach(USUAL_MAX_OPS, SLOW_MAX_OPS, slow=True))
    longest = USUAL_MAX_OPS if slow else vocabulary.quick_max_ops
    return draw_case(choose, vocabulary, Reach(1 if choose.chance(0.1) else 3, longest, slow=slow))


def draw_case(choose: Choices, vocabulary: Vocabulary, reach: Reach) -> Case:
    style, case = _draw_single_call(choose, vocabulary, reach)
    large = reach.slow and choose.chance(0.2)
    if large:
        case = _enlarged(choose, case)
        if "permuted" in vocabulary.layouts and choose.chance(0.4):
            case = _with_transposed_input(choose, vocabulary, case)
    drawer = CallDrawer(choose, vocabulary, case.program, case.calls[0])
    if "shared" in style.layouts and (shared := drawer.shared()):
        drawer = CallDrawer(choose, vocabulary, case.program, shared)
    symbolic = "symbolic-sizes" in vocabulary.features
    options = Options(
        symbolic_sizes=symbolic and choose.chance(0.5 if vocabulary.cheap_calls else 0.15),
        stride_zero_as_ordinary_axis=vocabulary.cheap_calls and choose.chance(0.25),
    )
    count = _call_count(choose, vocabulary, reach, large)
    calls = draw_calls(choose, drawer, vocabulary, options.symbolic_sizes, count)
    case = Case(case.program, tuple(calls[: reach.max_calls]), options)
    return _stressed(choose, vocabulary, case, drawer, large) if reach.slow else case


def _call_count(choose: Choices, vocabulary: Vocabulary, reach: Reach, large: bool) -> int:
    if reach.max_calls is not None:
        return choose.integer(1, reach.max_calls)
    if large:
        return _COSTLY_CALLS
    return _CHEAP_CALLS if vocabulary.cheap_calls else choose.integer(1, _COSTLY_CALLS)


def _draw_single_call(choose: Choices, vocabulary: Vocabulary, reach: Reach) -> tuple[Style, Case]:
    for _ in range(_MAX_STYLES):
        style = draw_style(choose, vocabulary, reach.slow)
        b = Builder(choose, style, reach.max_ops)
        _grow(b, reach)
        # Seldom cuts anything, but lets Hypothesis shrink into the middle of a motif.
        b.truncate(reach.min_ops + choose.integer(0, max(_LONGEST_CUT, reach.max_ops)))
        inputs, arguments = [pair[0] for pair in b.inputs], [pair[1] for pair in b.inputs]
        program = Program(tuple(inputs), tuple(b.nodes), _draw_outputs(b))
        case = pruned(Case(program, (unshared_call(arguments),)))
        if len(case.program.nodes) >= reach.min_ops:
            return style, case
    raise UsageError(
        "no program could be built from the allowed ops, dtypes and layouts. Allow more of them: "
        "masks need bool, and indices need int64."
    )


def _grow(b: Builder, reach: Reach) -> None:
    choose = b.choose
    writes = any(OPS[name].writes for name in b.style.ops)
    motifs = {**READ_MOTIFS, **{m: 2 * weight for m, weight in WRITE_MOTIFS.items() if writes}}
    motifs |= SLOW_MOTIFS if reach.slow else {}
    # A coin for each step, not a count up front, lets Hypothesis delete one step at a time.
    go_on = 1 - 2.5 / (reach.max_ops - reach.min_ops + 4)
    dead_ends = 0
    while len(b.nodes) < reach.max_ops and dead_ends < _MAX_DEAD_ENDS:
        before = len(b.nodes)
        if before >= reach.min_ops and not choose.chance(go_on):
            return
        earlier = {value.name for value in b.values}
        with b.attempt():
            if choose.chance(0.2):
                choose.weighted(motifs)(b)
            else:
                add_op(b, b.style.ops)
            reads = {name for node in b.nodes[before:] for name in node.reads}
            # Separate graphs cannot fuse, and each costs a kernel of its own.
            if earlier and reads and earlier.isdisjoint(reads) and not choose.chance(0.1):
                raise DeadEnd
        dead_ends += len(b.nodes) == before


def _draw_outputs(b: Builder) -> tuple[str, ...]:
    outputs = list(dict.fromkeys([*b.unread(), *(v for v in b.returned if v in b.values)]))
    # Shared values, forwarded inputs and repeats.
    while b.values and len(outputs) < 8 and b.choose.chance(0.25):
        outputs.append(b.choose.pick(b.values))
    return tuple(value.name for value in outputs)


def _enlarged(choose: Choices, case: Case) -> Case:
    sizes = sorted({size for view in case.calls[0].views for size in view.layout.sizes} - {0, 1})
    if not sizes or any(node.op == "as_strided" for node in case.program.nodes):
        return case
    grown = choose.shuffled(sizes)[: choose.integer(1, 2)]
    for size in choose.shuffled(_LARGE_SIZES):
        table = dict.fromkeys(grown, size)
        inputs = [[table.get(n, n) for n in view.layout.sizes] for view in case.calls[0].views]
        if max(map(math.prod, inputs)) not in LARGE_ELEMENTS:
            continue
        try:
            large = resized_case(case, lambda n: table.get(n, n))  # noqa: B023
            infos = trace(large.program, large.calls[0], shapes_only=True)
        except InvalidCase:
            return case
        lengths = [storage.length for storage in large.calls[0].storages]
        if largest_value(infos) in LARGE_ELEMENTS and max(lengths) < 4 * LARGE_ELEMENTS.stop:
            return large if runs_in_eager(large.program, large.calls[0]) else case
    return case


def _with_transposed_input(choose: Choices, vocabulary: Vocabulary, case: Case) -> Case:
    """Compilers have kernels of their own for large operands whose innermost axes differ."""
    call = CallDrawer(choose, vocabulary, case.program, case.calls[0]).transposed()
    return replace(case, calls=(call,)) if call else case


def _stressed(
    choose: Choices, vocabulary: Vocabulary, case: Case, drawer: CallDrawer, large: bool
) -> Case:
    """Now and then add one of the costly features."""
    if vocabulary.switches and choose.chance(0.3 if large else 0.05):
        case = replace(
            case, options=replace(case.options, enable=(choose.pick(vocabulary.switches),))
        )
    spreads = "gapped" in vocabulary.layouts and not large
    feature = choose.weighted(
        {
            "none": 88,
            "eviction": 3 * (vocabulary.cheap_calls and spreads),
            "threads": 4 * vocabulary.cheap_calls,
            "far": 5 * spreads,
            "resizing": 20 * (case.options.symbolic_sizes and vocabulary.cheap_calls and not large),
        }
    )
    if feature == "eviction":
        return replace(case, calls=(drawer.first, *drawer.evicting()))
    if feature == "resizing":
        # A symbolic reshape or slice can resolve differently at each size.
        resized = filter(None, (drawer.new_sizes() for _ in range(_RESIZED_CALLS)))
        return replace(case, calls=(drawer.first, *resized, *case.calls[1:]))
    if feature == "threads":
        return replace(case, options=replace(case.options, threads=choose.integer(2, 4)))
    return _with_far_input(case, drawer) if feature == "far" else case


def _with_far_input(case: Case, drawer: CallDrawer) -> Case:
    """Spread one input over a gibibyte, so that indexing needs 64 bits."""

    def fits(view: View) -> bool:
        narrow = ITEM_SIZES[drawer.first.storages[view.storage].dtype] == 1
        return narrow and bool(memory_order(view.layout))

    for position in drawer.read_only(fits):
        view = drawer.first.args[position]
        assert isinstance(view, View)
        steps = view.layout.sizes[memory_order(view.layout)[0]] - 1
        far = replace(view, layout=spread(view.layout, FAR_OFFSET // steps + 1))
        return replace(case, calls=(drawer.first, drawer.with_view(position, far)))
    return case
