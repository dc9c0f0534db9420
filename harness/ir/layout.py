"""Where a tensor's elements lie in its storage."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

# nvFuser switches to 64-bit indexing when an element offset reaches this.
FAR_OFFSET = 2**30
# The traits that strides and offset alone decide. Dropping any can bring the last one back.
STRIDE_TRAITS = ("expanded", "overlapping", "gapped", "permuted", "offset", "odd-size-1-stride")
TRAITS = (*STRIDE_TRAITS, "empty", "0-dim", "size-1", "far")


@dataclass(frozen=True)
class Layout:
    """Sizes, strides and storage offset in elements, as `Tensor.as_strided` takes them."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def numel(self) -> int:
        return math.prod(self.sizes)

    @property
    def extent(self) -> int:
        """The length of the shortest storage that holds this layout."""
        if self.numel == 0:
            return self.offset
        steps = zip(self.sizes, self.strides, strict=True)
        return self.offset + 1 + sum((size - 1) * stride for size, stride in steps)


def dense_layout(sizes: Sequence[int], order: Sequence[int] | None = None) -> Layout:
    """Pack the axes without gaps. `order` lists them outermost first."""
    strides = [0] * len(sizes)
    step = 1
    for axis in reversed(range(len(sizes)) if order is None else order):
        strides[axis] = step
        step *= max(sizes[axis], 1)
    return Layout(tuple(sizes), tuple(strides))


def memory_order(layout: Layout) -> list[int]:
    """The axes that step through memory, outermost first."""
    moving = [axis for axis, size in enumerate(layout.sizes) if size > 1 and layout.strides[axis]]
    return sorted(moving, key=lambda axis: -layout.strides[axis])


def expanded_axes(layout: Layout) -> list[int]:
    return [axis for axis, size in enumerate(layout.sizes) if size > 1 and not layout.strides[axis]]


@functools.lru_cache(maxsize=1024)
def layout_traits(layout: Layout) -> frozenset[str]:
    """Every way in which `layout` differs from a fresh contiguous tensor with no size-1 axis."""
    if layout.numel == 0:
        return frozenset({"empty"})
    order = memory_order(layout)
    packed = dense_layout(layout.sizes).strides
    traits = {
        "0-dim": not layout.sizes,
        "size-1": 1 in layout.sizes,
        "offset": layout.offset > 0,
        "expanded": bool(expanded_axes(layout)),
        "permuted": order != sorted(order),
        "far": layout.extent > FAR_OFFSET,
        "odd-size-1-stride": any(
            size == 1 and stride != usual
            for size, stride, usual in zip(layout.sizes, layout.strides, packed, strict=True)
        ),
    }
    found = {name for name, present in traits.items() if present}
    span = 1
    for axis in reversed(order):
        stride = layout.strides[axis]
        if stride != span:
            found.add("gapped" if stride > span else "overlapping")
        span += (layout.sizes[axis] - 1) * stride
    return frozenset(found)


def may_self_overlap(layout: Layout) -> bool:
    return not layout_traits(layout).isdisjoint({"expanded", "overlapping"})


def resized_layout(layout: Layout, sizes: Sequence[int], drop: str = "") -> Layout:
    """A layout of `sizes` with the traits of `layout`, less the one named by `drop`."""
    if layout.numel == 0:
        return dense_layout(sizes)
    zero = [] if drop == "expanded" else expanded_axes(layout)
    moving = memory_order(layout)
    # Axes that did not move keep their place; the others fill the rest in memory order.
    ranked = iter(sorted(moving) if drop == "permuted" else moving)
    order = [next(ranked) if axis in moving else axis for axis in range(len(sizes))]
    slack = _slack(layout, moving)
    strides = [0] * len(sizes)
    step = 1
    for axis in reversed(order):
        extra = slack.get(axis, 0)
        if axis in zero:
            continue
        if (extra > 0 and drop != "gapped") or (extra < 0 and drop != "overlapping"):
            step = max(step + extra, 1)
        strides[axis] = step
        step *= max(sizes[axis], 1)
    if drop != "odd-size-1-stride":
        packed = dense_layout(layout.sizes).strides
        for axis, size in enumerate(layout.sizes):
            if size == sizes[axis] == 1 and layout.strides[axis] != packed[axis]:
                strides[axis] = layout.strides[axis]
    return Layout(tuple(sizes), tuple(strides), 0 if drop == "offset" else layout.offset)


def _slack(layout: Layout, moving: list[int]) -> dict[int, int]:
    """How far each axis's stride exceeds what the next inner axis needs."""
    slack = {}
    needed = 1
    for axis in reversed(moving):
        slack[axis] = layout.strides[axis] - needed
        needed = layout.strides[axis] * layout.sizes[axis]
    return slack
