"""Drawing shapes, and layouts for a shape."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from fusecheck.ir.layout import Layout, dense_layout
from fusecheck.strategies.choices import Choices

# Around vector widths, then around warp and block sizes.
SMALL_SIZES = (2, 3, 4, 5, 6, 7, 8, 9)
BOUNDARY_SIZES = (12, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 1024, 1025)
# Keeps the reference run far cheaper than a compile. A shape may pass it to reach its rank.
MAX_INPUT_ELEMENTS = 4096

_RANK_WEIGHTS = {1: 2.0, 2: 5.0, 3: 3.0, 4: 1.5, 5: 0.2, 0: 0.5}


def draw_palette(choose: Choices, kinds: Collection[str]) -> list[int]:
    """The few sizes that one case reuses, so that its tensors fit together."""
    sizes = [choose.pick(SMALL_SIZES) for _ in range(choose.integer(1, 3))]
    if choose.chance(0.5):
        sizes.append(choose.pick(BOUNDARY_SIZES))
    if "empty" in kinds:
        sizes.append(0)
    return sizes


def draw_shape(
    choose: Choices, palette: Sequence[int], kinds: Collection[str], min_rank: int = 0
) -> tuple[int, ...]:
    least = max(min_rank, 0 if "0-dim" in kinds else 1)
    weights = {rank: weight for rank, weight in _RANK_WEIGHTS.items() if rank >= least}
    if "channels-last" in kinds:
        weights[4] = 6
    shape: list[int] = []
    for _ in range(choose.weighted(weights)):
        room = MAX_INPUT_ELEMENTS // max(math.prod(shape), 1)
        fitting = [size for size in palette if size <= room] or [2]
        shape.append(1 if "size-1" in kinds and choose.chance(0.2) else choose.pick(fitting))
    return tuple(shape)


def draw_layout(
    choose: Choices, shape: Sequence[int], kinds: Collection[str], *, writable: bool = False
) -> Layout:
    """Each kind in `kinds` may show. Without "contiguous", one that suits the shape always does."""
    rank = len(shape)
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    suits = {
        "permuted": len(long_axes) > 1,
        "channels-last": rank in (4, 5),
        "gapped": bool(long_axes),
        "offset": True,
        "expanded": bool(long_axes) and not writable,
        "overlapping": len(long_axes) > 1 and not writable,
        "size-1": 1 in shape,
    }
    possible = [kind for kind, suitable in suits.items() if suitable and kind in kinds]
    shown = {kind for kind in possible if choose.chance(0.6 if kind == "expanded" else 0.45)}
    if possible and not shown and "contiguous" not in kinds:
        shown = {choose.pick(possible)}
    order = list(range(rank))
    if "channels-last" in shown:
        order = [0, *range(2, rank), 1]
    elif "permuted" in shown:
        order = choose.shuffled(order)
        order = order[::-1] if order == sorted(order) else order
    zero = _some(choose, long_axes) if "expanded" in shown else []
    gapped = _some(choose, long_axes) if "gapped" in shown else []
    strides = [0] * rank
    step = 1
    for axis in reversed(order):
        if axis in zero:
            continue
        if axis in gapped:
            step = choose.pick((2 * step, step + 1, step + 4, step + 8))
        elif "overlapping" in shown and step > 1:
            step = choose.integer(1, step - 1)
        strides[axis] = step
        step *= max(shape[axis], 1)
    if "size-1" in shown:
        for axis in (axis for axis, size in enumerate(shape) if size == 1):
            strides[axis] = choose.pick((strides[axis], 0, 1, 7, step, 2 * step))
    layout = Layout(tuple(shape), tuple(strides)) if shown else dense_layout(shape)
    return replace(layout, offset=draw_offset(choose)) if "offset" in shown else layout


def draw_offset(choose: Choices) -> int:
    return choose.pick((1, 2, 3, 4, 8, 16))


def _some(choose: Choices, axes: list[int]) -> list[int]:
    first = choose.pick(axes)
    return [axis for axis in axes if axis == first or choose.chance(0.25)]
