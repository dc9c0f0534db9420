"""Declaring an input tensor so that one definition admits the layouts of several calls."""

from collections.abc import Sequence

from fusecheck.backends.nvfuser.definition import data_type
from fusecheck.ir.case import Input, Options
from fusecheck.ir.layout import Layout, dense_layout, expanded_axes

# The switch that declares an axis of stride 0 as an ordinary one, and not as a broadcast.
ORDINARY_STRIDE_0 = "ordinary-stride-0"


def broadcast_axes(layout: Layout, options: Options) -> list[int]:
    """The axes declared with contiguity None: size 1, and stride 0 unless it is to be ordinary."""
    ordinary = ORDINARY_STRIDE_0 in options.switches or not layout.numel
    expanded = [] if ordinary else expanded_axes(layout)
    return [axis for axis, size in enumerate(layout.sizes) if size == 1 or axis in expanded]


def tensor_declaration(parameter: Input, layouts: Sequence[Layout], options: Options) -> str:
    """A define_tensor call for layouts that agree in broadcast axes and in the others' order."""
    layouts = [layout if layout.numel else dense_layout(layout.sizes) for layout in layouts]
    first = layouts[0]
    order = _allocation_order(first)
    broadcast = broadcast_axes(first, options)
    walked = [axis for axis in order if axis not in broadcast]
    contiguity: list[bool | None] = []
    for axis in order:
        inner = walked[walked.index(axis) + 1 :][:1] if axis in walked else None
        contiguity.append(
            None if inner is None else all(_follows(layout, axis, inner) for layout in layouts)
        )
    shape = [-1 if options.symbolic_sizes and size != 1 else size for size in first.sizes]
    ranks = [len(order) - 1 - order.index(axis) for axis in range(len(order))]
    return (
        f"fd.define_tensor(shape={shape}, contiguity={contiguity}, "
        f"dtype={data_type(parameter.dtype)}, is_cpu={parameter.kind == 'cpu_scalar'}"
        + (f", stride_order={ranks})" if ranks else ")")
    )


def _allocation_order(layout: Layout) -> list[int]:
    """Outermost first, as from_pytorch has it: by stride, with stride-0 axes left in place."""
    strides = layout.strides
    ranked = iter(sorted((a for a, s in enumerate(strides) if s), key=lambda a: -strides[a]))
    return [next(ranked) if stride else axis for axis, stride in enumerate(strides)]


def _follows(layout: Layout, axis: int, inner: list[int]) -> bool:
    """Whether `axis` steps over exactly the next inner axis, or one element if there is none."""
    expected = layout.strides[inner[0]] * layout.sizes[inner[0]] if inner else 1
    return layout.strides[axis] == expected != 0
