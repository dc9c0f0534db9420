"""Lowerings of views, joins, indexing and factories."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fusecheck.backends.nvfuser.definition import Definition, Handle, Site, Size, data_type
from fusecheck.backends.nvfuser.lower_pointwise import Lowering
from fusecheck.errors import Unsupported


def _on_first(op: str, **renamed: str) -> Lowering:
    """An op on one tensor whose keywords are our attributes under other names."""

    def lower(d: Definition, site: Site) -> Handle:
        keywords = {theirs: site.attrs[ours] for theirs, ours in renamed.items()}
        return d.tensor(op, site.shape, site.dtype, site.tensor(), **keywords)

    return lower


def _transpose(d: Definition, site: Site) -> Handle:
    dims, first, second = list(range(len(site.shape))), site.attrs["dim0"], site.attrs["dim1"]
    dims[first], dims[second] = second, first
    return d.tensor("permute", site.shape, site.dtype, site.tensor(), dims=dims)


def _reshaped(d: Definition, site: Site, sizes: Sequence[Size]) -> Handle:
    return d.tensor("reshape", site.shape, site.dtype, site.tensor(), new_shape=sizes)


def _flatten(d: Definition, site: Site) -> Handle:
    sizes, start, end = d.sizes(site.tensor()), site.attrs["start"], site.attrs["end"]
    end = end % max(len(sizes), 1) + 1
    return _reshaped(d, site, [*sizes[:start], d.product(sizes[start:end]), *sizes[end:]])


def _unflatten(d: Definition, site: Site) -> Handle:
    sizes, dim, parts = d.sizes(site.tensor()), site.attrs["dim"], site.attrs["shape"]
    parts = parts if d.symbolic and 0 not in site.shape else site.shape[dim : dim + len(parts)]
    return _reshaped(d, site, [*sizes[:dim], *parts, *sizes[dim + 1 :]])


def _expand(d: Definition, site: Site) -> Handle:
    x = site.tensor()
    added = len(site.shape) - len(x.shape)
    sizes = [
        d.size(x, axis - added) if size == -1 else size
        for axis, size in enumerate(site.attrs["shape"])
    ]
    return replace(d.tensor("expand", site.shape, x.dtype, x, shape=sizes), expanded=True)


def _unsqueezed(d: Definition, x: Handle, dim: int) -> Handle:
    shape = (*x.shape[:dim], 1, *x.shape[dim:])
    flags = [axis == dim for axis in range(len(shape))]
    return d.tensor("broadcast", shape, x.dtype, x, is_broadcast_dim=flags)


def _squeeze(d: Definition, site: Site) -> Handle:
    x = site.tensor()
    if x.shape == site.shape:
        return d.like("set", x)
    return d.tensor("squeeze", site.shape, x.dtype, x, dims=[site.attrs["dim"]])


def _position(d: Definition, x: Handle, dim: int, position: int | None) -> tuple[int, Size]:
    """A Python slice bound in this call, and how the definition spells it."""
    size = x.shape[dim]
    if position is None:
        return size, d.size(x, dim)
    if position >= 0:
        return min(position, size), min(position, size)
    if d.symbolic and size + position > 0:
        return size + position, d.scalar_op("sub", d.size(x, dim), -position)
    return max(size + position, 0), max(size + position, 0)


def _sliced(d: Definition, x: Handle, dim: int, start: int, stop: int | None) -> Handle:
    first, begin = _position(d, x, dim, start)
    last, end = _position(d, x, dim, stop)
    starts: list[Size] = [0] * len(x.shape)
    ends = d.sizes(x)
    starts[dim], ends[dim] = begin, end if last >= first else begin
    shape = (*x.shape[:dim], max(last - first, 0), *x.shape[dim + 1 :])
    return d.tensor("slice", shape, x.dtype, x, start_indices=starts, end_indices=ends)


def _window(attrs: dict[str, Any]) -> tuple[int, int, int | None]:
    if attrs["step"] != 1:
        raise Unsupported("a slice with a step")
    return attrs["dim"], attrs["start"], attrs["stop"]


def _select(d: Definition, site: Site) -> Handle:
    x, dim = site.tensor(), site.attrs["dim"]
    _, index = _position(d, x, dim, site.attrs["index"])
    index = d.constant(index, "int64") if isinstance(index, int) else index
    return d.tensor("select", site.shape, x.dtype, x, index, dim=dim)


def _spliced(
    d: Definition, x: Handle, part: Handle, dim: int, start: int, stop: int | None
) -> Handle:
    """`x` with `part` in place of a slice: nvFuser has no store into part of a tensor."""
    if not part.shape[dim]:
        return x
    pieces = [_sliced(d, x, dim, 0, start), d.cast(part, x.dtype)]
    pieces += [] if stop is None else [_sliced(d, x, dim, stop, None)]
    pieces = [piece for piece in pieces if piece.shape[dim]]
    return d.tensor("cat", x.shape, x.dtype, pieces, dim=dim) if len(pieces) > 1 else pieces[0]


def _slice_assigned(d: Definition, site: Site) -> Handle:
    x, window = site.tensor(), _window(site.attrs)
    part = d.broadcast_to(d.cast(site.tensor(1), x.dtype), _sliced(d, x, *window))
    return _spliced(d, x, part, *window)


def _select_scatter(d: Definition, site: Site) -> Handle:
    dim, index = site.attrs["dim"], site.attrs["index"]
    part = _unsqueezed(d, site.tensor(1), dim)
    return _spliced(d, site.tensor(), part, dim, index, index + 1 or None)


def _parts(d: Definition, site: Site) -> list[Handle]:
    return [d.cast(site.tensor(position), site.dtype) for position in range(len(site.operands))]


def _stack(d: Definition, site: Site) -> Handle:
    parts = [_unsqueezed(d, part, site.attrs["dim"]) for part in _parts(d, site)]
    return d.tensor("cat", site.shape, site.dtype, parts, **site.attrs)


def _pad(d: Definition, site: Site) -> Handle:
    x, value = site.tensor(), d.operand(site.operands[1], site.dtype)

    def padded(inner: Handle, outer: object) -> Handle:
        return d.tensor("pad", site.shape, inner.dtype, inner, site.attrs["widths"], outer)

    if not isinstance(value, Handle):
        return padded(x, value)
    # nvFuser pads with a scalar only.
    true, false = (d.constant(flag, "bool") for flag in (True, False))
    inside = d.tensor("full", x.shape, "bool", d.sizes(x), true, dtype=data_type("bool"))
    return d.tensor(
        "where",
        site.shape,
        x.dtype,
        padded(inside, false),
        padded(x, d.constant(0, x.dtype)),
        value,
    )


def _indexed(op: str) -> Lowering:
    def lower(d: Definition, site: Site) -> Handle:
        operands = [d.without_reduced_axes(site.tensor(i)) for i in range(len(site.operands))]
        return d.tensor(op, site.shape, site.dtype, *operands, **site.attrs)

    return lower


def _scatter_rows(d: Definition, site: Site) -> Handle:
    """index_copy and index_put, as a scatter whose index is broadcast along the other axes."""
    x, index, source = (d.without_reduced_axes(site.tensor(i)) for i in range(3))
    dim = site.attrs.get("dim", 0)
    if len(index.shape) != 1 or source.shape != (*x.shape[:dim], *index.shape, *x.shape[dim + 1 :]):
        raise Unsupported(f"{site.op} that broadcasts")
    if len(x.shape) > 1:
        sizes = d.sizes(source)
        index = d.tensor(
            "broadcast_in_dim", source.shape, index.dtype, index, shape=sizes, broadcast_dims=[dim]
        )
    return d.like("scatter", x, index, source, dim=dim)


def _full(d: Definition, site: Site) -> Handle:
    value = d.operand(site.operands[0], site.dtype)
    if isinstance(value, Handle):
        return d.grown(value, site.shape, list(site.shape))
    return d.tensor("full", site.shape, site.dtype, site.shape, value, dtype=data_type(site.dtype))


def _arange(d: Definition, site: Site) -> Handle:
    length = d.constant(site.shape[0], "int64")
    start, step = (d.constant(site.attrs[key], site.dtype) for key in ("start", "step"))
    return d.tensor(
        "iota", site.shape, site.dtype, length, start, step, dtype=data_type(site.dtype)
    )


LOWERINGS: dict[str, Lowering] = {
    "permute": _on_first("permute", dims="dims"),
    "transpose": _transpose,
    "reshape": lambda d, site: _reshaped(
        d, site, site.attrs["shape"] if d.symbolic else site.shape
    ),
    "reshape_as": lambda d, site: _reshaped(d, site, d.sizes(site.tensor(1))),
    "flatten": _flatten,
    "unflatten": _unflatten,
    "slice": lambda d, site: _sliced(d, site.tensor(), *_window(site.attrs)),
    "select": _select,
    "expand": _expand,
    "expand_as": lambda d, site: d.broadcast_to(site.tensor(), site.tensor(1)),
    "squeeze": _squeeze,
    "unsqueeze": lambda d, site: _unsqueezed(d, site.tensor(), site.attrs["dim"]),
    "cat": lambda d, site: d.tensor("cat", site.shape, site.dtype, _parts(d, site), **site.attrs),
    "stack": _stack,
    "pad": _pad,
    "triu": _on_first("triu", diagonal="diagonal"),
    "slice_scatter": _slice_assigned,
    "slice_assigned": _slice_assigned,
    "select_scatter": _select_scatter,
    "index_select": _indexed("index_select"),
    "take_along_dim": _indexed("take_along_axis"),
    "gather": _indexed("gather"),
    "scatter": _indexed("scatter"),
    "index_copy": _scatter_rows,
    "index_put": _scatter_rows,
    "embedding": lambda d, site: d.tensor(
        "embedding_fwd", site.shape, site.dtype, *site.operands[::-1]
    ),
    "full": _full,
    "arange": _arange,
}
