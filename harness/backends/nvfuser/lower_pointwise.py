"""Lowerings of pointwise ops. nvFuser promotes unlike eager, so every operand is cast first."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from fusecheck.backends.nvfuser.definition import Definition, Handle, Site, data_type, working
from fusecheck.errors import Unsupported
from fusecheck.ir.dtypes import FLOAT

Lowering = Callable[[Definition, Site], Handle]

_SAME_NAME = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not
    bitwise_or bitwise_right_shift bitwise_xor ceil cos cosh eq erf erfc erfinv exp exp2
    expm1 floor fmod frac gcd ge gt imag isfinite isinf isnan isneginf isposinf isreal le lerp
    lgamma log log10 log1p log2 lt maximum minimum mul ne neg nextafter pow real reciprocal relu
    remainder round rsqrt sigmoid sign signbit silu sin sinh sqrt sub tan tanh trunc
"""
_ON_BOOLS = {
    "add": "logical_or",
    "mul": "logical_and",
    "maximum": "logical_or",
    "minimum": "logical_and",
}


def pointwise(d: Definition, site: Site, op: str, dtype: str = "") -> Handle:
    """`op` on the operands cast to `dtype`, by default the one that eager computes in."""
    dtype = dtype or working(site.common)
    operands = [d.operand(term, dtype) for term in site.operands]
    op = _ON_BOOLS.get(op, op) if dtype == "bool" else op
    return _settled(d.tensor(op, site.shape, working(site.dtype), *operands), operands)


def _settled(result: Handle, operands: Sequence[object]) -> Handle:
    """The result, with no expanded axis if an operand of its full shape has none."""
    handles = [operand for operand in operands if isinstance(operand, Handle)]
    dense = any(x.shape == result.shape and not x.expanded for x in handles)
    return replace(result, expanded=False) if dense else result


def named(op: str, dtype: str = "") -> Lowering:
    return lambda d, site: pointwise(d, site, op, dtype)


def _has_tensor_bounds(site: Site) -> bool:
    """nvFuser's own clamp and threshold take scalars only."""
    return any(isinstance(bound, Handle) for bound in site.operands[1:])


def _clamp(d: Definition, site: Site) -> Handle:
    if not _has_tensor_bounds(site):
        return pointwise(d, site, "clamp")
    x, low, high = site.operands
    raised = pointwise(d, replace(site, operands=[x, low]), "maximum")
    return pointwise(d, replace(site, operands=[raised, high]), "minimum")


def _threshold(d: Definition, site: Site) -> Handle:
    if not _has_tensor_bounds(site):
        return pointwise(d, site, "threshold")
    x, limit, value = site.operands
    is_low = pointwise(d, replace(site, operands=[x, limit], dtype="bool"), "le")
    return _select(d, replace(site, operands=[is_low, value, x]), (0, 1, 2))


def _square(d: Definition, site: Site) -> Handle:
    x = d.cast(site.tensor(), working(site.dtype))
    return d.like("mul", x, x)


def _addcmul(d: Definition, site: Site) -> Handle:
    return pointwise(d, replace(site, operands=[*site.operands, 1]), "addcmul")


def _complex(d: Definition, site: Site) -> Handle:
    """complex of operands grown to full shape, since it alone does not broadcast."""
    parts, rank = [site.tensor(0), site.tensor(1)], len(site.shape)
    sizes = [
        next(
            d.size(x, len(x.shape) - back)
            for x in parts
            if x.shape[-back:][:1] == (size,) and len(x.shape) >= back
        )
        for back, size in zip(range(rank, 0, -1), site.shape, strict=True)
    ]
    return d.tensor(
        "complex", site.shape, site.dtype, *(d.grown(x, site.shape, sizes) for x in parts)
    )


def _gelu(d: Definition, site: Site) -> Handle:
    x = d.cast(site.tensor(), working(site.dtype))
    gate = d.like("erf", d.like("mul", x, d.constant(math.sqrt(0.5), x.dtype)))
    gate = d.like("add", gate, d.constant(1, x.dtype))
    return d.like("mul", d.like("mul", x, d.constant(0.5, x.dtype)), gate)


def _floor_divide(d: Definition, site: Site) -> Handle:
    if site.dtype in FLOAT:
        raise Unsupported("floor division of floats")
    truncated = pointwise(d, site, "div")
    remainders = pointwise(d, site, "mod"), pointwise(d, site, "remainder")
    rounded_up = d.tensor("ne", site.shape, "bool", *remainders)
    return d.like("sub", truncated, d.cast(rounded_up, truncated.dtype))


def _div_trunc(d: Definition, site: Site) -> Handle:
    quotient = pointwise(d, site, "div")
    return d.like("trunc", quotient) if site.dtype in FLOAT else quotient


def _select(d: Definition, site: Site, positions: tuple[int, int, int]) -> Handle:
    condition, *branches = (site.operands[position] for position in positions)
    operands = [condition, *(d.operand(branch, site.dtype) for branch in branches)]
    chosen = _settled(d.tensor("where", site.shape, site.dtype, *operands), operands)
    if any(isinstance(branch, Handle) for branch in branches):
        return chosen
    # Two numbers give a Double or an Int whatever eager gives.
    return d.like("cast", chosen, dtype=data_type(site.dtype))


def _copy(d: Definition, site: Site) -> Handle:
    if not isinstance(site.operands[1], Handle):
        return _full_like(d, site)
    return d.broadcast_to(d.cast(site.tensor(1), site.dtype), site.tensor())


def _full_like(d: Definition, site: Site) -> Handle:
    value = d.operand(site.operands[1], site.dtype)
    if isinstance(value, Handle):
        return d.broadcast_to(value, site.tensor())
    sizes = d.sizes(site.tensor())
    return d.tensor("full", site.shape, site.dtype, sizes, value, dtype=data_type(site.dtype))


def _stride_order(d: Definition, site: Site) -> Handle:
    x, dims = site.tensor(), site.attrs["dims"]
    rank = len(dims)
    if list(dims) != sorted(dims):
        x = d.tensor("permute", site.shape, x.dtype, x, dims=dims)
    return d.like("stride_order", x, stride_order=[rank - 1 - axis for axis in dims])


LOWERINGS: dict[str, Lowering] = {
    **{name: named(name) for name in _SAME_NAME.split()},
    **{name: named(name, "bool") for name in ("logical_and", "logical_or", "logical_not")},
    "div": named("truediv"),
    "div_trunc": _div_trunc,
    "floor_divide": _floor_divide,
    "square": _square,
    "addcmul": _addcmul,
    "clamp": _clamp,
    "threshold": _threshold,
    "complex": _complex,
    "gelu": _gelu,
    "where": lambda d, site: _select(d, site, (0, 1, 2)),
    "masked_fill": lambda d, site: _select(d, site, (1, 2, 0)),
    "to": lambda d, site: d.like(
        "cast", replace(site.tensor(), dtype=site.dtype), dtype=data_type(site.dtype)
    ),
    "clone": lambda d, site: d.like("set", site.tensor()),
    "contiguous": lambda d, site: d.like("set", site.tensor()),
    "segment_set": lambda d, site: d.like("segment_set", site.tensor()),
    "stride_order": _stride_order,
    "copy": _copy,
    "full_like": _full_like,
}
