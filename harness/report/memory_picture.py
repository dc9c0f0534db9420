"""Storages and outputs as grids of elements. templates/pictures.html draws them.

A large tensor is shown by its telling rows, never averaged, so every cell is one real element.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy

from fusecheck.ir.case import Case, View
from fusecheck.ir.layout import Layout, expanded_axes, memory_order
from fusecheck.ir.verdict import Failure

MAX_STORAGES = 6
MAX_VIEWS = 4
MAX_ROWS = 8
# Enough to show the layout of a storage that holds nothing wrong.
SOUND_ROWS = 4
MAX_COLUMNS = 24
USUAL_COLUMNS = 16
# A cell has room for three characters.
MAX_COUNT = 99
MAX_NUMBER = 999
WRONG_MARK = "\N{MULTIPLICATION X}"


@dataclass(frozen=True)
class Cell:
    position: int
    # viewed, repeated, gap, guard or element.
    role: str
    text: str = ""
    wrong: bool = False


@dataclass(frozen=True)
class Row:
    """Consecutive elements, with one band of cells for each input that views the storage."""

    label: str
    bands: tuple[tuple[Cell, ...], ...]
    # Elements left out between the row above and this one.
    skipped: int = 0


@dataclass(frozen=True)
class Grid:
    caption: str
    rows: tuple[Row, ...]
    # The input that each band stands for.
    names: tuple[str, ...] = ()

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows for band in row.bands for cell in band]

    @property
    def columns(self) -> int:
        return max((len(row.bands[0]) for row in self.rows), default=0)


class _Marks:
    def __init__(self, failure: Failure | None) -> None:
        self.positions = sorted(failure.positions) if failure else []
        self._wrong = set(self.positions)
        self._cut = failure is not None and failure.wrong > len(self.positions) > 0
        self.remark = f"; {failure.wrong:,} wrong" if failure and failure.wrong else ""
        if self._cut:
            self.remark += f", the first {len(self.positions):,} recorded"

    def cell(self, position: int, role: str, text: str = "") -> Cell:
        if position in self._wrong:
            return Cell(position, role, WRONG_MARK, wrong=True)
        return Cell(position, role, "?" if self._cut and position > self.positions[-1] else text)


def storage_grids(case: Case, failure: Failure) -> list[Grid]:
    """The storages of the failing call, the one at fault first."""
    call = case.calls[failure.call]
    order = sorted(range(len(call.storages)), key=lambda index: index != failure.storage)
    grids = []
    for index in order[:MAX_STORAGES]:
        storage = call.storages[index]
        views = {
            given.name: arg.layout
            for given, arg in zip(case.program.inputs, call.args, strict=True)
            if isinstance(arg, View) and arg.storage == index
        }
        marks = _Marks(failure if (failure.kind, failure.storage) == ("mutation", index) else None)
        shown = dict(islice(views.items(), MAX_VIEWS))
        owners = " and ".join(shown) or "no input"
        if len(views) > len(shown):
            owners += f" and {len(views) - len(shown)} more"
        caption = f"Storage of {owners}: length {storage.length:,}{marks.remark}"
        rows = _storage_rows(storage.length, list(shown.values()), marks)
        grids.append(Grid(caption, rows, tuple(shown) if len(shown) > 1 else ()))
    return grids


def output_grid(failure: Failure) -> Grid | None:
    """The wrong output in row-major order, each row labelled with its first element's index."""
    total = math.prod(failure.shape)
    if failure.kind != "value" or not failure.positions or not total:
        return None
    marks = _Marks(failure)
    line = failure.shape[-1] if failure.shape else 1
    columns = line if line <= MAX_COLUMNS else USUAL_COLUMNS

    def row_at(position: int) -> range:
        start = position - position % line % columns
        return range(start, min(start + columns, position - position % line + line))

    spans = _telling_rows(row_at, [0, total - 1], marks.positions)
    rows = tuple(
        Row(
            str(list(map(int, numpy.unravel_index(span.start, failure.shape)))),
            (tuple(marks.cell(position, "element") for position in span),),
            skipped,
        )
        for span, skipped in _with_skips(spans)
    )
    name = f"Output {failure.value}".strip()
    return Grid(f"{name}: shape {list(failure.shape)}{marks.remark}", rows)


def _storage_rows(length: int, layouts: list[Layout], marks: _Marks) -> tuple[Row, ...]:
    steps = [layout.strides[axis] for layout in layouts for axis in memory_order(layout)]
    # With a whole number of strides to a row, gaps line up as columns.
    period = max((step for step in steps if step <= MAX_COLUMNS), default=1)
    columns = period * round(USUAL_COLUMNS / period)
    end = max([length, *(position + 1 for position in marks.positions)])

    def row_at(position: int) -> range:
        start = position - position % columns
        return range(start, min(start + columns, end))

    filled = [layout for layout in layouts if layout.numel]
    landmarks = [
        *([0, length - 1] if length else []),
        *(layout.offset for layout in filled),
        *(layout.extent - 1 for layout in filled),
        *(view.offset + view.strides[axis] for view in filled for axis in memory_order(view)),
    ]
    spans = _telling_rows(row_at, landmarks, marks.positions)
    viewers: Sequence[Layout | None] = layouts or [None]
    return tuple(
        Row(
            f"{span.start:,}",
            tuple(
                tuple(marks.cell(place, *_coverage(layout, place, length)) for place in span)
                for layout in viewers
            ),
            skipped,
        )
        for span, skipped in _with_skips(spans)
    )


def _telling_rows(
    row_at: Callable[[int], range], landmarks: list[int], wrong: list[int]
) -> list[range]:
    """Rows with wrong elements and landmarks, then as many between them as there is room for."""
    faulty = list(dict.fromkeys(map(row_at, wrong)))
    wanted = [*faulty[: MAX_ROWS // 2], *faulty[-1:], *map(row_at, landmarks), *faulty]
    room = MAX_ROWS if wrong else SOUND_ROWS
    spans = sorted(islice(dict.fromkeys(wanted), room), key=lambda span: span.start)
    while len(spans) < room and (hole := _first_hole(spans)) is not None:
        spans = sorted([*spans, row_at(hole)], key=lambda span: span.start)
    return spans


def _with_skips(spans: list[range]) -> Iterator[tuple[range, int]]:
    for index, span in enumerate(spans):
        yield span, span.start - spans[index - 1].stop if index else 0


def _first_hole(spans: list[range]) -> int | None:
    return next((span.start - skipped for span, skipped in _with_skips(spans) if skipped), None)


def _coverage(layout: Layout | None, position: int, length: int) -> tuple[str, str]:
    if not 0 <= position < length:
        return "guard", ""
    if layout is None or not layout.numel:
        return "gap", ""
    found = _elements_at(layout, memory_order(layout), position - layout.offset)
    numbers = list(islice(found, MAX_COUNT + 1))
    count = len(numbers) * math.prod(layout.sizes[axis] for axis in expanded_axes(layout))
    if count > 1:
        return "repeated", f"{count}x" if count <= MAX_COUNT else f">{MAX_COUNT}"
    if count:
        return "viewed", str(numbers[0]) if layout.numel <= MAX_NUMBER + 1 else "•"
    return "gap", ""


def _elements_at(layout: Layout, axes: list[int], distance: int) -> Iterator[int]:
    """The row-major numbers of the elements that lie `distance` past the first, along `axes`."""
    if not axes:
        if distance == 0:
            yield 0
        return
    if distance % math.gcd(*(layout.strides[axis] for axis in axes)):
        return
    outer, *inner = axes
    stride, weight = layout.strides[outer], math.prod(layout.sizes[outer + 1 :])
    reach = sum((layout.sizes[axis] - 1) * layout.strides[axis] for axis in inner)
    first = max(0, -((reach - distance) // stride))
    for step in range(first, min(layout.sizes[outer], distance // stride + 1)):
        for number in _elements_at(layout, inner, distance - step * stride):
            yield step * weight + number
