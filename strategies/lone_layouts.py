"""Layouts of a tensor that is in no program: first the kind, then a shape that suits it."""

import math
from collections.abc import Collection, Sequence

from fusecheck.ir.layout import Layout, dense_layout, layout_traits
from fusecheck.ops.vocabulary import LAYOUTS
from fusecheck.strategies.choices import Choices
from fusecheck.strategies.memory_layouts import (
    MAX_INPUT_ELEMENTS,
    draw_layout,
    draw_palette,
    draw_shape,
)

# How many axes of a size above 1 each kind needs.
_LONG_AXES = {"permuted": 2, "overlapping": 2, "gapped": 1, "expanded": 1}
_CHANNELS_LAST_RANKS = (4, 5)


def possible_kinds(shape: Sequence[int] | None, writable: bool) -> set[str]:
    """A lone tensor has nothing to share a storage with. None stands for any shape."""
    impossible = {"shared", "expanded", "overlapping"} if writable else {"shared"}
    if shape is not None:
        long_axes = sum(size > 1 for size in shape)
        suits = {kind: long_axes >= needed for kind, needed in _LONG_AXES.items()} | {
            "channels-last": len(shape) in _CHANNELS_LAST_RANKS,
            "size-1": 1 in shape,
            "empty": 0 in shape,
            "0-dim": not shape,
        }
        impossible |= {kind for kind, suitable in suits.items() if not suitable}
    return set(LAYOUTS) - impossible


def draw_any_shape(choose: Choices) -> tuple[int, ...]:
    kinds = set(LAYOUTS) if choose.chance(0.1) else set(LAYOUTS) - {"empty"}
    return tuple(_within_limit(draw_shape(choose, draw_palette(choose, kinds), kinds)))


def draw_lone_layout(
    choose: Choices, shape: Sequence[int] | None, kinds: Collection[str], writable: bool
) -> Layout:
    """One of `kinds` always shows, and the others may. At least one must be possible."""
    possible = possible_kinds(shape, writable)
    kind = choose.pick([kind for kind in LAYOUTS if kind in kinds and kind in possible])
    if shape is None:
        shape = _draw_shape_for(choose, kind, kinds)
    if kind == "contiguous":
        return dense_layout(shape)
    mixed = draw_layout(choose, shape, kinds, writable=writable)
    # One kind can undo another, as expanding one of two permuted axes does.
    return mixed if kind in layout_traits(mixed) else draw_layout(choose, shape, {kind})


def _draw_shape_for(choose: Choices, kind: str, kinds: Collection[str]) -> Sequence[int]:
    if kind == "0-dim":
        return ()
    needed = _LONG_AXES.get(kind, 0)
    min_rank = min(_CHANNELS_LAST_RANKS) if kind == "channels-last" else needed
    shape = _within_limit(draw_shape(choose, draw_palette(choose, ()), (), min_rank))
    spare = choose.shuffled(range(len(shape)))[needed:]
    if kind in ("size-1", "empty"):
        shape[spare.pop()] = 1 if kind == "size-1" else 0
    for axis in spare:
        if "size-1" in kinds and choose.chance(0.2):
            shape[axis] = 1
    return shape


def _within_limit(shape: Sequence[int]) -> list[int]:
    sizes = list(shape)
    while math.prod(sizes) > MAX_INPUT_ELEMENTS:
        sizes[sizes.index(max(sizes))] //= 2
    return sizes
