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
from fusecheck.strategies.calls import CallDrawer, changeable_sizes, draw_calls, spread
from fusecheck.strategies.choices import Choices, seeded_choices
from fusecheck.strategies.forms import add_op
from fusecheck.strategies.motifs import READ_MOTIFS, SLOW_MOTIFS, WRITE_MOTIFS
from fusecheck.strategies.swarm import SwarmConfig, draw_swarm

USUAL_MAX_OPS = 12
SLOW_MAX_OPS = 40
# GPU races need about a million elements. With bounds in float64 this stays under 2 GiB.
LARGE_ELEMENTS = range(2**18, 5 * 2**20)
_LARGE_SIZES = (256, 384, 512, 1000, 1024, 1025, 2048, 4096, 16384, 65537, 2**20)
# Enough new sizes for one symbolic definition to resolve in several ways.
_RESIZED_CALLS = 5
# Ops that did not fit, after which a program is left as it is. Narrow vocabularies may never fit.
_MAX_DEAD_ENDS = 20
# Configurations that gave too short a program, after which the vocabulary is taken to allow none.
_MAX_SWARMS = 40
# The widest range from 0 in which Hypothesis draws evenly, so that a cut within a program is rare.
_LONGEST_CUT = 126
# A campaign's calls for each case: where new layouts cost little, and where they or the data cost.
_CHEAP_CALLS = 12
_COSTLY_CALLS = 3


@dataclass(frozen=True)
class Limits:
    """How long a drawn case may be, and whether it may have the costly features of slow runs."""

    min_ops: int = 1
    max_ops: int = USUAL_MAX_OPS
    # None leaves the number of calls to what they cost the backend.
    max_calls: int | None = None
    slow: bool = False


def campaign_case(seed: int, index: int, vocabulary: Vocabulary, slow: bool = False) -> Case:
    """A campaign's case. It depends only on the arguments, so any worker can make any case."""
    choose = seeded_choices(f"{seed}/{index}")
    if slow and choose.chance(0.15):
        return draw_case(choose, vocabulary, Limits(USUAL_MAX_OPS, SLOW_MAX_OPS, slow=True))
    longest = USUAL_MAX_OPS if slow else vocabulary.quick_max_ops
    return draw_case(choose, vocabulary, Limits(1 if choose.chance(0.1) else 3, longest, slow=slow))


def draw_case(choose: Choices, vocabulary: Vocabulary, limits: Limits) -> Case:
    swarm, case = _draw_single_call(choose, vocabulary, limits)
    large = limits.slow and choose.chance(0.2)
    if large:
        case = _enlarged(choose, case)
        if "permuted" in vocabulary.layouts and choose.chance(0.4):
            case = _with_transposed_input(choose, vocabulary, case)
    drawer = CallDrawer(choose, vocabulary, case.program, case.calls[0])
    if "shared" in swarm.layouts and (shared := drawer.shared()):
        drawer = CallDrawer(choose, vocabulary, case.program, shared)
    symbolic = "symbolic-sizes" in vocabulary.features
    symbolic = symbolic and choose.chance(vocabulary.symbolic_share)
    switches = tuple(switch.name for switch in vocabulary.switches if choose.chance(switch.share))
    options = Options(symbolic, switches=switches)
    count = _call_count(choose, vocabulary, limits, large)
    calls = draw_calls(choose, drawer, vocabulary, options.symbolic_sizes, count)
    case = Case(case.program, tuple(calls[: limits.max_calls]), options)
    return _stressed(choose, vocabulary, case, drawer, large) if limits.slow else case


def _call_count(choose: Choices, vocabulary: Vocabulary, limits: Limits, large: bool) -> int:
    if limits.max_calls is not None:
        return choose.integer(1, limits.max_calls)
    if large:
        return _COSTLY_CALLS
    return choose.integer(1, _COSTLY_CALLS) if vocabulary.recompiles_for_layouts else _CHEAP_CALLS


def _draw_single_call(
    choose: Choices, vocabulary: Vocabulary, limits: Limits
) -> tuple[SwarmConfig, Case]:
    for _ in range(_MAX_SWARMS):
        swarm = draw_swarm(choose, vocabulary, limits.slow)
        b = Builder(choose, swarm, limits.max_ops)
        _grow(b, limits)
        # Seldom cuts anything, but lets Hypothesis shrink into the middle of a motif.
        b.truncate(limits.min_ops + choose.integer(0, max(_LONGEST_CUT, limits.max_ops)))
        inputs, arguments = [pair[0] for pair in b.inputs], [pair[1] for pair in b.inputs]
        program = Program(tuple(inputs), tuple(b.nodes), _draw_outputs(b))
        case = pruned(Case(program, (unshared_call(arguments),)))
        if len(case.program.nodes) >= limits.min_ops:
            return swarm, case
    raise UsageError(
        "no program could be built from the allowed ops, dtypes and layouts. Allow more of them: "
        "masks need bool, and indices need int64."
    )


def _grow(b: Builder, limits: Limits) -> None:
    choose = b.choose
    writes = any(OPS[name].writes for name in b.swarm.ops)
    motifs = {**READ_MOTIFS, **{m: 2 * weight for m, weight in WRITE_MOTIFS.items() if writes}}
    motifs |= SLOW_MOTIFS if limits.slow else {}
    # A coin for each step, not a count up front, lets Hypothesis delete one step at a time.
    go_on = 1 - 2.5 / (limits.max_ops - limits.min_ops + 4)
    dead_ends = 0
    while len(b.nodes) < limits.max_ops and dead_ends < _MAX_DEAD_ENDS:
        before = len(b.nodes)
        if before >= limits.min_ops and not choose.chance(go_on):
            return
        earlier = {value.name for value in b.values}
        with b.attempt():
            if choose.chance(0.2):
                choose.weighted(motifs)(b)
            else:
                add_op(b, b.swarm.ops)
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
    if not (sizes := changeable_sizes(case.program, case.calls[0])):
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
    """The case with one input transposed, since compilers have kernels just for that."""
    call = CallDrawer(choose, vocabulary, case.program, case.calls[0]).transposed()
    return replace(case, calls=(call,)) if call else case


def _stressed(
    choose: Choices, vocabulary: Vocabulary, case: Case, drawer: CallDrawer, large: bool
) -> Case:
    """Now and then add one of the costly features."""
    rare = [switch.name for switch in vocabulary.switches if not switch.share]
    if rare and choose.chance(0.3 if large else 0.05):
        switches = (*case.options.switches, choose.pick(rare))
        case = replace(case, options=replace(case.options, switches=switches))
    resizes = case.options.symbolic_sizes and not vocabulary.recompiles_for_layouts
    spreads = "gapped" in vocabulary.layouts and not large
    feature = choose.weighted(
        {
            "none": 88,
            "eviction": 3 * (vocabulary.input_cache_size > 0 and spreads),
            "threads": 4 * vocabulary.thread_safe,
            "far": 5 * spreads,
            "resizing": 20 * (resizes and not large),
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
