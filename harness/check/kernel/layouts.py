"""The layouts that a kernel's inputs are given."""

from collections.abc import Sequence

from fusecheck.ir.layout import Layout, dense_layout

# Each with the least number of axes that it needs.
LAYOUTS = {
    "contiguous": 1,
    "transposed": 2,
    "padded": 2,
    "strided": 1,
    "offset": 0,
    "expanded": 1,
    "expanded in its last axis": 2,
    "permuted": 3,
    "channels-last": 3,
    "sliced in its first axis": 3,
    "overlapping": 2,
}
SELF_OVERLAPPING = ("expanded", "expanded in its last axis", "overlapping")
GRADIENT_LAYOUTS = ("expanded", "permuted", "strided")


def layout_named(name: str, sizes: Sequence[int]) -> Layout:
    """As in a real view, an axis of size 1 keeps the stride that the layout gives it."""
    axes, outer, offset = list(range(len(sizes))), list(sizes), 0
    order = {
        "transposed": [*axes[:-2], *axes[:-3:-1]],
        "permuted": [*axes[1::-1], *axes[2:]],
        "channels-last": [*axes[:1], *axes[2:], *axes[1:2]],
    }.get(name)
    match name:
        case "padded":
            outer[-1] += 16 - outer[-1] % 16
        case "expanded":
            outer[0] = 1
        case "expanded in its last axis":
            outer[-1] = 1
    strides = list(dense_layout(outer, order).strides)
    match name:
        case "strided":
            strides = [2 * stride for stride in strides]
        case "offset":
            offset = 1
        case "expanded":
            strides[0] = 0
        case "expanded in its last axis":
            strides[-1] = 0
        case "sliced in its first axis":
            strides[0] *= 2
        case "overlapping":
            strides[-2] = max(strides[-2] // 2, 1)
    return Layout(tuple(sizes), tuple(strides), offset)
