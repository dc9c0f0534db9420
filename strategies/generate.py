"""Drawing whole cases."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from fusecheck.eager.trace import has_constructs, is_small, largest_value, runs_in_eager, trace
from fusecheck.errors import InvalidCase, UsageError
from fusecheck.ir.case import Call, Case, Options, Program, View, unshared_call
from fusecheck.ir.dtypes import ITEM_SIZES
from fusecheck.ir.layout import FAR_OFFSET, memory_order
from fusecheck.ops import OPS
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.oracle.draws import has_draws
from fusecheck.rewrite import edits
from fusecheck.rewrite.candidate import valid_case
from fusecheck.rewrite.prune import pruned
from fusecheck.rewrite.resize import resized_case
from fusecheck.strategies import constructs
from fusecheck.strategies.autocast import perhaps_under_autocast
from fusecheck.strategies.backward import with_backward
from fusecheck.strategies.builder import Builder, DeadEnd
from fusecheck.strategies.calls import CallDrawer, changeable_sizes, draw_calls, spread
from fusecheck.strategies.choices import Details, Drawn
from fusecheck.strategies.embedding import embed
from fusecheck.strategies.forms import add_op
from fusecheck.strategies.gradients import with_gradients
from fusecheck.strategies.kernel_motifs import KERNEL_MOTIFS
from fusecheck.strategies.motifs import READ_MOTIFS, WRITE_MOTIFS
from fusecheck.strategies.rewritable import REWRITABLE_MOTIFS
from fusecheck.strategies.swarm import draw_swarm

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
_OPS_AFTER_A_KERNEL = 3
# A campaign's calls for each case: where new layouts cost little, and where they or the data cost.
_CHEAP_CALLS = 12
_COSTLY_CALLS = 3
# Of a slow run's cases, for a backend that takes regions and their like.
_CONSTRUCT_SHARE = 0.2


@dataclass(frozen=True)
class Limits:
    """How long a drawn case may be, and whether it may have the costly features of slow runs."""

    min_ops: int = 1
    max_ops: int = USUAL_MAX_OPS
    # None leaves the number of calls to what they cost the backend.
    max_calls: int | None = None
    slow: bool = False


def draw_campaign_case(choose: Drawn, vocabulary: Vocabulary, slow: bool) -> Case:
    if slow and vocabulary.constructs and choose.chance(_CONSTRUCT_SHARE):
        vocabulary = (
            constructs.with_constructs(choose, vocabulary) if not vocabulary.ops else vocabulary
        )
        limits = Limits(slow=True)
    elif slow and choose.chance(0.15):
        limits = Limits(USUAL_MAX_OPS, SLOW_MAX_OPS, slow=True)
    else:
        longest = USUAL_MAX_OPS if slow else vocabulary.quick_max_ops
        limits = Limits(3 if choose.chance(0.9) else 1, longest, slow=slow)
    case = draw_case(choose, vocabulary, limits)
    case = perhaps_under_autocast(choose, vocabulary, case) if slow else case
    return constructs.without_idle_checkpoints(perhaps_with_gradients(choose, vocabulary, case))


def perhaps_with_gradients(choose: Drawn, vocabulary: Vocabulary, case: Case) -> Case:
    if not choose.chance(constructs.gradient_share(vocabulary, case.program)):
        return case
    if vocabulary.autograd:
        return with_gradients(choose.step(), case)
    return with_backward(choose.step(), vocabulary, case)


def draw_case(
    choose: Drawn, vocabulary: Vocabulary, limits: Limits, around: Case | None = None
) -> Case:
    """A program and its calls. `limits` count only the ops that are added `around` a given one."""
    b, case = _draw_single_call(choose, vocabulary, limits, around)
    may_grow = limits.slow and not has_constructs(case.program)
    if may_grow and (b.sizes_to_enlarge or choose.chance(0.17)):
        case = _enlarged(choose.step(), case, b.sizes_to_enlarge)
        if "permuted" in vocabulary.layouts and not b.sizes_to_enlarge and choose.chance(0.4):
            case = _with_transposed_input(choose.step(), vocabulary, case)
    return with_calls(choose, vocabulary, limits, case, b.swarm.layouts)


def with_calls(
    choose: Drawn,
    vocabulary: Vocabulary,
    limits: Limits,
    case: Case,
    layouts: Collection[str] = (),
) -> Case:
    """The case with drawn options, and with drawn calls after its first."""
    details, large = choose.step(), not is_small(case.calls[0])
    drawer = CallDrawer(details, vocabulary, case.program, case.calls[0])
    if "shared" in layouts and (shared := drawer.shared()) and _runs(vocabulary, case, shared):
        drawer = CallDrawer(details, vocabulary, case.program, shared)
    symbolic = "symbolic-sizes" in vocabulary.features
    symbolic = symbolic and choose.chance(vocabulary.symbolic_share)
    families = {"", *(OPS[node.op].family for node in case.program.nodes)}
    fitting = (switch for switch in vocabulary.switches if switch.needs_family in families)
    switches = tuple(switch.name for switch in fitting if choose.chance(switch.share))
    options = Options(symbolic, switches=switches)
    count = _call_count(choose, vocabulary, limits, large)
    calls = draw_calls(details, drawer, vocabulary, options.symbolic_sizes, count)
    # Variations may add calls beyond the count, which only a campaign allows.
    case = Case(case.program, tuple(calls if limits.max_calls is None else calls[:count]), options)
    if has_constructs(case.program):
        case = _with_more_data(details, vocabulary, limits, case, drawer)
    if vocabulary.weight("no_grad") and len(case.calls) > 1 and details.chance(0.8):
        case = constructs.in_steps(details, case)
    return _stressed(choose, vocabulary, case, drawer, large) if limits.slow else case


def _runs(vocabulary: Vocabulary, case: Case, call: Call) -> bool:
    try:
        constructs.checkable(vocabulary, replace(case, calls=(call,)))
    except InvalidCase:
        return False
    return True


def _with_more_data(
    choose: Details, vocabulary: Vocabulary, limits: Limits, case: Case, drawer: CallDrawer
) -> Case:
    """Other data takes other branches and gives other sizes, and costs no compile."""
    more = [drawer.new_values() for _ in range(_COSTLY_CALLS * (limits.max_calls is None))]
    calls = (call for call in (*case.calls[1:], *more) if _runs(vocabulary, case, call))
    case = replace(case, calls=(case.calls[0], *calls))
    if vocabulary.eager_stream and has_draws(case.program) and choose.chance(0.25):
        return constructs.with_eager_stream(case)
    return case if constructs.shows_draws(case) else constructs.with_eager_stream(case)


def _call_count(choose: Drawn, vocabulary: Vocabulary, limits: Limits, large: bool) -> int:
    if limits.max_calls is not None:
        return choose.integer(1, limits.max_calls)
    if large:
        return _COSTLY_CALLS
    return choose.integer(1, _COSTLY_CALLS) if vocabulary.recompiles_for_layouts else _CHEAP_CALLS


def _draw_single_call(
    choose: Drawn, vocabulary: Vocabulary, limits: Limits, around: Case | None
) -> tuple[Builder, Case]:
    for _ in range(_MAX_SWARMS):
        details = choose.step()
        b = Builder(details, draw_swarm(choose, details, vocabulary, limits.slow), limits.max_ops)
        given = len(around.program.nodes) if around else 0
        if around:
            with b.attempt():
                embed(b, around)
        if len(b.nodes) < given:
            continue
        if limits.slow and not around and choose.chance(vocabulary.kernel_share):
            with b.attempt():
                details.weighted(KERNEL_MOTIFS)(b)
                # A long tail mostly draws it into another kind of kernel.
                longest = max(len(b.nodes) + _OPS_AFTER_A_KERNEL, limits.min_ops)
                b.max_ops = min(b.max_ops, longest) if details.chance(0.7) else b.max_ops
        _grow(choose, b, limits, given)
        try:
            case = _finished(details, b)
            constructs.checkable(vocabulary, case)
        except InvalidCase:
            # A region has made its writes twice while it was drawn, so its data was another.
            continue
        if len(case.program.nodes) >= limits.min_ops + given:
            is_fixed = around or has_constructs(case.program)
            return b, case if is_fixed else _thinned(choose, case, limits, vocabulary)
    raise UsageError(
        "no program could be built from the allowed ops, dtypes and layouts. Allow more of them: "
        "masks need bool, and indices need int64."
    )


def _thinned(choose: Drawn, case: Case, limits: Limits, vocabulary: Vocabulary) -> Case:
    """The case without some of its ops. This is rare, but lets Hypothesis shrink into a step."""
    dropped = [i for i in range(len(case.program.nodes)) if not choose.chance(0.99)]
    positions = dropped[::-1][: len(case.program.nodes) - limits.min_ops]
    fewer = valid_case(partial(edits.excised, case, positions)) if positions else None
    if fewer is None or len(fewer.program.nodes) < limits.min_ops:
        return case
    has_axes = all(view.layout.sizes for view in fewer.calls[0].views)
    return edits.canonically_named(fewer) if has_axes or "0-dim" in vocabulary.layouts else case


def _finished(choose: Details, b: Builder) -> Case:
    """The builder's program, with no dead code but what was meant."""
    inputs, arguments = [pair[0] for pair in b.inputs], [pair[1] for pair in b.inputs]
    outputs = _draw_outputs(choose, b)
    case = pruned(
        Case(Program(tuple(inputs), tuple(b.nodes), outputs), (unshared_call(arguments),))
    )
    dead = {value.name for value in b.dead if value in b.values}
    live = tuple(name for name in outputs if name not in dead)
    return edits.with_program(case, outputs=live) if live else case


def _grow(choose: Drawn, b: Builder, limits: Limits, given: int) -> None:
    writes = any(OPS[name].writes for name in b.swarm.ops)
    motifs = {**READ_MOTIFS, **{m: 2 * weight for m, weight in WRITE_MOTIFS.items() if writes}}
    # A coin for each step, not a count up front, lets Hypothesis delete one step at a time.
    go_on = 1 - 2.5 / (limits.max_ops - limits.min_ops + 4)
    dead_ends, rewritable = 0, 0.3 * b.choose.chance(0.3)
    wanted = {name: weight for name, weight in b.swarm.ops.items() if OPS[name].is_construct}
    while len(b.nodes) < b.max_ops and dead_ends < _MAX_DEAD_ENDS:
        before = len(b.nodes)
        is_lacking = wanted and not any(node.op in wanted for node in b.nodes)
        may_end = before >= limits.min_ops + given and not choose.chance(go_on)
        if may_end and not is_lacking:
            return
        b.choose = choose.step()
        earlier = {value.name for value in b.values}
        with b.attempt():
            route = b.choose.weighted(
                {"op": 0.8 - rewritable, "motif": 0.2, "rewritable": rewritable}
            )
            if is_lacking and (may_end or before > 3):
                add_op(b, wanted)
            elif route != "op":
                b.choose.weighted(motifs if route == "motif" else REWRITABLE_MOTIFS)(b)
            else:
                add_op(b, b.swarm.ops)
            reads = {name for node in b.nodes[before:] for name in node.reads}
            # Separate graphs cannot fuse, and each costs a kernel of its own.
            if earlier and reads and earlier.isdisjoint(reads) and not b.choose.chance(0.1):
                raise DeadEnd
        dead_ends += len(b.nodes) == before


def _draw_outputs(choose: Details, b: Builder) -> tuple[str, ...]:
    outputs = list(dict.fromkeys([*b.unread(), *(v for v in b.returned if v in b.values)]))
    # Shared values, forwarded inputs and repeats.
    while b.values and len(outputs) < 8 and choose.chance(0.25):
        outputs.append(choose.pick(b.values))
    return tuple(value.name for value in outputs)


def _enlarged(choose: Details, case: Case, wanted: Sequence[int]) -> Case:
    if not (sizes := changeable_sizes(case.program, case.calls[0])):
        return case
    grown = wanted or choose.shuffled(sizes)[: choose.integer(1, 2)]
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


def _with_transposed_input(choose: Details, vocabulary: Vocabulary, case: Case) -> Case:
    """The case with one input transposed, since compilers have kernels just for that."""
    call = CallDrawer(choose, vocabulary, case.program, case.calls[0]).transposed()
    return replace(case, calls=(call,)) if call else case


def _stressed(
    choose: Drawn, vocabulary: Vocabulary, case: Case, drawer: CallDrawer, large: bool
) -> Case:
    """Now and then add one of the costly features."""
    rare = [switch.name for switch in vocabulary.switches if switch.drawn and not switch.share]
    if rare and choose.chance(0.3 if large else 0.05):
        switches = (*case.options.switches, choose.pick(rare))
        case = replace(case, options=replace(case.options, switches=switches))
    resizes = case.options.symbolic_sizes and not vocabulary.recompiles_for_layouts
    spreads = "gapped" in vocabulary.layouts and not large and not has_constructs(case.program)
    feature = choose.weighted(
        {
            "none": 88,
            "eviction": 3 * (vocabulary.input_cache_size > 0 and spreads),
            "threads": 4 * (vocabulary.thread_safe and not has_constructs(case.program)),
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
