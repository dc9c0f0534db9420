"""A program laid out as a layered graph. templates/pictures.html draws it."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from fusecheck.ir.case import Program
from fusecheck.ops import OPS
from fusecheck.ops.source import statement_source

# More than this is no longer read as a picture, and the source beside it is complete.
MAX_BOXES = 32
MAX_LABEL = 26
BOX_HEIGHT = 24
_LAYER_PITCH = 50
_CHARACTER_WIDTH = 7.3
_GAP = 14
_MARGIN = 8


@dataclass
class Box:
    label: str
    role: str
    detail: str
    # The value that the box defines or writes.
    value: str
    reads: list[int] = field(default_factory=list)
    writes: int | None = None
    layer: int = 0
    output: bool = False
    failing: bool = False
    # The middle of the top side.
    x: int = 0
    y: int = 0

    @property
    def width(self) -> int:
        return round((len(self.label) + 2 * self.failing) * _CHARACTER_WIDTH / 2) * 2 + 18


@dataclass(frozen=True)
class Edge:
    start: int
    end: int
    write: bool
    path: str


@dataclass(frozen=True)
class GraphPicture:
    boxes: dict[int, Box]
    edges: tuple[Edge, ...]
    width: int
    height: int
    omitted: int


# A place in a layer: the box it belongs to, the layer, and whether it carries writes to that box.
# In the layers below its box, a slot is a lane that keeps long edges clear of other boxes.
_Slot = tuple[int, int, bool]


def graph_picture(program: Program, failing: str = "") -> GraphPicture:
    every = _boxes(program, failing)
    boxes = {index: every[index] for index in _nearest_to_failure(every)}
    ranks = {layer: rank for rank, layer in enumerate(sorted({b.layer for b in boxes.values()}))}
    for box in boxes.values():
        box.layer = ranks[box.layer]
    routes: list[tuple[list[_Slot], bool]] = []
    for index, box in boxes.items():
        for source, write in (*((read, False) for read in box.reads), (box.writes, True)):
            if source is not None and source in boxes:
                top = boxes[source].layer
                lanes = [(source, layer, write) for layer in range(top + 1, box.layer)]
                routes.append(([(source, top, False), *lanes, (index, box.layer, False)], write))
    middles, width = _place(boxes, [route for route, _ in routes])
    for index, box in boxes.items():
        box.x, box.y = middles[index, box.layer, False], _top(box.layer)
    edges = tuple(_edge(route, write, middles, boxes) for route, write in routes)
    height = _top(max(len(ranks) - 1, 0)) + BOX_HEIGHT + _MARGIN
    return GraphPicture(boxes, edges, width, height, len(every) - len(boxes))


def _boxes(program: Program, failing: str) -> list[Box]:
    boxes = [
        Box(_short(f"{given.name}: {given.dtype}"), "input", f"{given.kind} input", given.name)
        for given in program.inputs
    ]
    defined = {box.value: index for index, box in enumerate(boxes)}
    latest = dict(defined)
    base = {name: name for name in defined}
    # A write goes below every earlier use of its memory, and later uses go below the write.
    used: dict[str, int] = defaultdict(int)
    written: dict[str, int] = defaultdict(int)
    for node in program.nodes:
        label = (
            f"{', '.join(node.results)} = {node.op}"
            if node.results
            else f"{', '.join(node.written)}.{node.op}"
        )
        box = Box(
            _short(label), "write" if node.written else "op", statement_source(node), node.target
        )
        reads = [latest[name] for name in node.reads]
        above = [*(boxes[read].layer for read in reads), *(written[base[n]] for n in node.reads)]
        for name in node.results:
            box.layer = 1 + max(above, default=0)
            defined[name] = len(boxes)
            base[name] = base[node.reads[0]] if OPS[node.op].is_view else name
        if node.written:
            bases = [base[name] for name in node.written]
            box.layer = 1 + max(*above, *(used[name] for name in bases))
            written.update(dict.fromkeys(bases, box.layer))
            box.writes = defined[node.written[0]]
            if reads[0] == box.writes:
                del reads[0]  # The edge back says it already.
        for name in node.reads:
            used[base[name]] = max(used[base[name]], box.layer)
        box.reads = list(dict.fromkeys(reads))
        latest.update(dict.fromkeys((*node.results, *node.written), len(boxes)))
        boxes.append(box)
    for name in program.outputs:
        boxes[defined[name]].output = True
    if failing in defined:
        boxes[defined[failing]].failing = True
    return boxes


def _short(label: str) -> str:
    return label if len(label) <= MAX_LABEL else label[: MAX_LABEL - 1] + "…"


def _nearest_to_failure(boxes: list[Box]) -> list[int]:
    neighbours: dict[int, list[int]] = defaultdict(list)
    for index, box in enumerate(boxes):
        for other in box.reads if box.writes is None else (*box.reads, box.writes):
            neighbours[index].append(other)
            neighbours[other].append(index)
    kept: set[int] = set()
    for start in sorted(range(len(boxes)), key=lambda index: (not boxes[index].failing, -index)):
        waiting = deque([start])
        while waiting and len(kept) < MAX_BOXES:
            if (index := waiting.popleft()) not in kept:
                kept.add(index)
                waiting += neighbours[index]
    return sorted(kept)


def _place(boxes: dict[int, Box], routes: list[list[_Slot]]) -> tuple[dict[_Slot, int], int]:
    """The middle of every slot, as near below what feeds it as there is room, and the width."""
    widths = {(index, box.layer, False): box.width for index, box in boxes.items()}
    feeds: dict[_Slot, list[_Slot]] = defaultdict(list)
    for route in routes:
        for upper, lower in pairwise(route):
            feeds[lower].append(upper)
            widths.setdefault(lower, 0)
    layers: dict[int, list[_Slot]] = defaultdict(list)
    for slot in widths:
        layers[slot[1]].append(slot)
    middles: dict[_Slot, float] = {}
    for _, slots in sorted(layers.items()):
        wanted = {slot: fmean([middles[upper] for upper in feeds[slot]] or [0]) for slot in slots}
        free = float("-inf")
        for slot in sorted(slots, key=wanted.__getitem__):
            middles[slot] = max(wanted[slot], free + widths[slot] / 2)
            free = middles[slot] + widths[slot] / 2 + _GAP
        drift = fmean(middles[slot] - wanted[slot] for slot in slots)
        for slot in slots:
            middles[slot] -= drift
    left = min((middles[slot] - widths[slot] / 2 for slot in widths), default=0) - _MARGIN
    right = max((middles[slot] + widths[slot] / 2 for slot in widths), default=0) + _MARGIN
    return {slot: round(middle - left) for slot, middle in middles.items()}, round(right - left)


def _top(layer: int) -> int:
    return _MARGIN + layer * _LAYER_PITCH


def _edge(
    route: list[_Slot], write: bool, middles: dict[_Slot, int], boxes: dict[int, Box]
) -> Edge:
    """The edge along `route`. Its path runs downwards, so a write's head is at its start."""
    upper, lower = route[0][0], route[-1][0]
    xs = [middles[slot] for slot in route]
    for end, toward, box in ((0, xs[1], boxes[upper]), (-1, xs[-2], boxes[lower])):
        # Spread the ends along the box, and keep a write apart from a read of the same value.
        reach = box.width // 2 - 18
        xs[end] += max(-reach, min(reach, (toward - xs[end]) // 3)) + 12 * write
    steps: list[str] = []
    for (before, x), (_, layer, _) in zip(pairwise(xs), route[1:], strict=True):
        leaves, arrives = _top(layer - 1) + BOX_HEIGHT, _top(layer)
        half = (leaves + arrives) // 2
        steps.append(f"V{leaves}" if steps else f"M{before} {leaves}")
        steps.append(f"C{before} {half} {x} {half - 4} {x} {arrives}")
    start, end = (lower, upper) if write else (upper, lower)
    return Edge(start, end, write, "".join(steps))
