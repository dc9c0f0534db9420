"""Further calls against one compile, each aimed at a path through a compiler's cache."""

from collections.abc import Callable
from dataclasses import replace

from fusecheck.eager.arguments import cpu_storages
from fusecheck.eager.trace import (
    Trace,
    is_small,
    largest_value,
    runs_in_eager,
    trace,
    written_inputs,
)
from fusecheck.errors import InvalidCase
from fusecheck.ir.case import Call, Program, View, fitted_call
from fusecheck.ir.layout import Layout, dense_layout, expanded_axes, memory_order
from fusecheck.ops import OPS
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.rewrite.resize import index_inputs, resized_call
from fusecheck.strategies.builder import MAX_VALUE_ELEMENTS
from fusecheck.strategies.choices import Choices, Details
from fusecheck.strategies.memory_layouts import draw_offset

# Distinct sets of inputs beyond those that a backend's cache holds.
_BEYOND_CACHE = 4


class CallDrawer:
    """Variations of `first`. Each returns None if the program does not admit it."""

    def __init__(
        self, choose: Details, vocabulary: Vocabulary, program: Program, first: Call
    ) -> None:
        self._choose, self._vocabulary, self._program = choose, vocabulary, program
        self.first = first
        self._infos = trace(program, first)
        self._written = written_inputs(program, self._infos)
        self.writes_inputs = bool(self._written)
        # as_strided reads an input's storage, and distinct indices depend on their layout.
        pinned = {node.reads[0] for node in program.nodes if OPS[node.op].reads_storage}
        pinned |= index_inputs(program)
        on_cpu = cpu_storages(program, first)
        self.movable = {
            position: arg
            for position, arg in enumerate(first.args)
            if isinstance(arg, View)
            and program.inputs[position].name not in pinned
            and arg.storage not in on_cpu
            and arg.layout.numel
        }

    def new_values(self) -> Call:
        seed = self._choose.seed()
        storages = tuple(
            replace(storage, values=replace(storage.values, seed=seed + index))
            for index, storage in enumerate(self.first.storages)
        )
        return replace(self.first, storages=storages)

    def new_numbers(self) -> Call | None:
        call = self.new_values()
        args = tuple(
            arg if isinstance(arg, View) else type(arg)(self._choose.integer(0, 5))
            for arg in call.args
        )
        return replace(call, args=args) if args != call.args else None

    def new_sizes(self) -> Call | None:
        choose = self._choose
        for old in choose.shuffled(changeable_sizes(self._program, self.first)):
            # Multiples of 8 more keep vectorisation, and so often the kernel; the others do not.
            new = choose.pick((old + 8, 2 * old, old + 1, old + 16, 8 * old + 1))
            call = resized_call(self._program, self.new_values(), lambda n: {old: new}.get(n, n))  # noqa: B023
            if self._is_valid(call):
                return call
        return None

    def new_alignment(self) -> Call | None:
        offset = draw_offset(self._choose)
        return self._relaid(lambda layout: replace(layout, offset=layout.offset + offset))

    def new_strides(self) -> Call | None:
        extra = self._choose.pick((8, 1, 4))
        return self._relaid(lambda layout: spread(layout, extra))

    def transposed(self) -> Call | None:
        """One input is laid out with its axes in the opposite order."""
        return self._relaid(
            lambda layout: dense_layout(layout.sizes, range(len(layout.sizes))[::-1])
        )

    def evicting(self) -> list[Call]:
        """More distinct layouts than a cache holds, and then the first again."""
        positions = self.read_only(lambda view: len(memory_order(view.layout)) > 0)
        if not positions:
            return []
        view = self.movable[positions[0]]
        count = self._vocabulary.input_cache_size + _BEYOND_CACHE
        layouts = [spread(view.layout, 8 * step) for step in range(1, count)]
        calls = [self.with_view(positions[0], View(view.storage, layout)) for layout in layouts]
        return [*calls, self.first] if self._is_valid(calls[0]) else []

    def shared(self) -> Call | None:
        """Two inputs move into one storage, where they may overlap."""
        storages, inputs = self.first.storages, self._program.inputs
        free = "shared-writes" in self._vocabulary.features
        positions = [p for p in self.movable if free or inputs[p].name not in self._written]
        kinds = {
            p: (inputs[p].dtype, replace(storages[self.movable[p].storage].values, seed=0))
            for p in positions
        }
        pairs = [(p, q) for p in positions for q in positions if p != q and kinds[p] == kinds[q]]
        if not pairs:
            return None
        # Sharing changes what a program computes only where one of the two is written.
        host, guest = self._choose.weighted(
            {pair: 1 + 7 * any(inputs[p].name in self._written for p in pair) for pair in pairs}
        )
        there, layout = self.movable[host], self.movable[guest].layout
        extent = there.layout.extent
        for offset in self._choose.shuffled((there.layout.offset, 1, extent // 2, extent)):
            call = self.with_view(guest, View(there.storage, replace(layout, offset=offset)))
            if self._is_valid(call):
                return call
        return None

    def read_only(self, accept: Callable[[View], bool]) -> list[int]:
        return [
            position
            for position, view in self.movable.items()
            if self._program.inputs[position].name not in self._written and accept(view)
        ]

    def with_view(self, position: int, view: View) -> Call:
        call = self.new_values()
        return fitted_call([*call.args[:position], view, *call.args[position + 1 :]], call.storages)

    def _relaid(self, change: Callable[[Layout], Layout]) -> Call | None:
        if not self.movable:
            return None
        position = self._choose.pick(list(self.movable))
        view = self.movable[position]
        call = self.with_view(position, replace(view, layout=change(view.layout)))
        return call if self._is_valid(call) else None

    def _is_valid(self, call: Call) -> bool:
        limit = max(4 * MAX_VALUE_ELEMENTS, 2 * largest_value(self._infos))
        # Before tracing, since the first large trace imports torch._dynamo, which takes seconds.
        if any(view.layout.numel > limit for view in call.views):
            return False
        try:
            infos = trace(self._program, call)
        except InvalidCase:
            return False
        if largest_value(infos) > limit or _outline(infos) != _outline(self._infos):
            return False
        return is_small(call) or runs_in_eager(self._program, call)


def changeable_sizes(program: Program, call: Call) -> list[int]:
    """The sizes above 1 of the call's tensors, or none if the program reads a storage itself."""
    if any(OPS[node.op].reads_storage for node in program.nodes):
        return []
    return sorted({size for view in call.views for size in view.layout.sizes} - {0, 1})


def spread(layout: Layout, extra: int) -> Layout:
    """`layout` with `extra` more elements between the steps of its outermost axis."""
    outermost = memory_order(layout)[:1]
    strides = tuple(s + extra * (axis in outermost) for axis, s in enumerate(layout.strides))
    return replace(layout, strides=strides)


def _outline(infos: Trace) -> list[object]:
    """What must stay the same for two calls to mean the same program."""
    return [
        (info.dtype, [min(size, 2) for size in info.shape], expanded_axes(info.layout))
        for info in infos.values()
    ]


def draw_calls(
    choose: Choices, drawer: CallDrawer, vocabulary: Vocabulary, symbolic: bool, count: int
) -> list[Call]:
    """About `count` calls. Most change only the data, which costs no compile."""
    cheap, layouts = not vocabulary.recompiles_for_layouts, vocabulary.layouts
    shares_writes = drawer.writes_inputs and "shared-writes" in vocabulary.features
    variations: dict[Callable[[], Call | None], float] = {
        drawer.new_sizes: 5 if symbolic else 2 * (not cheap),
        drawer.new_alignment: 1.5 * ("offset" in layouts),
        drawer.new_strides: 1.5 * ("gapped" in layouts),
        drawer.shared: (8 if shares_writes else 2) * ("shared" in layouts),
        drawer.new_numbers: 0.01 + 3 * (len(drawer.first.views) < len(drawer.first.args)),
    }
    calls = [drawer.first]
    varied = choose.weighted(
        {0: 4, 1: 2, 2: 1.5, 3: 0.5} if cheap else {0: 5, 1: 1 + shares_writes}
    )
    for _ in range(varied):
        if call := choose.weighted(variations)():
            calls.append(call)
    if count > 2 or choose.chance(0.3):
        calls.append(drawer.first)
    return calls + [drawer.new_values() for _ in range(count - len(calls))]
