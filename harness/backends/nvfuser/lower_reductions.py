"""Lowerings of reductions, scans, sorts and matrix products."""

from dataclasses import replace
from functools import partial

from fusecheck.backends.nvfuser.definition import Definition, Handle, Site, working
from fusecheck.backends.nvfuser.lower_pointwise import Lowering
from fusecheck.ops.reductions import reduced_axes


def _dims(site: Site) -> list[int]:
    return list(reduced_axes(site.attrs))


def _widened(d: Definition, site: Site) -> Handle:
    """The operand in its working dtype, since nvFuser adds no wider accumulator of its own."""
    return d.cast(site.tensor(), working(site.dtype))


def _reduced(
    d: Definition, op: str, x: Handle, dims: list[int], keepdim: bool, **more: int
) -> Handle:
    if not x.shape:
        return x
    shape = [1 if axis in dims else size for axis, size in enumerate(x.shape)]
    shape = [size for axis, size in enumerate(shape) if keepdim or axis not in dims]
    result = d.tensor(op, shape, x.dtype, x, dims=dims, **more, keepdim=keepdim)
    return replace(result, reduced=not keepdim)


def _reduction(op: str) -> Lowering:
    return lambda d, site: _reduced(d, op, _widened(d, site), _dims(site), site.attrs["keepdim"])


def _variance(op: str) -> Lowering:
    def lower(d: Definition, site: Site) -> Handle:
        x, attrs = _widened(d, site), site.attrs
        if not x.shape:
            row = d.tensor("broadcast", (1,), x.dtype, x, is_broadcast_dim=[True])
            return _reduced(d, op, row, [0], keepdim=False, correction=attrs["correction"])
        return _reduced(d, op, x, _dims(site), attrs["keepdim"], correction=attrs["correction"])

    return lower


def _mean(d: Definition, site: Site) -> Handle:
    total = _reduction("sum")(d, site)
    count = d.product([d.size(site.tensor(), axis) for axis in _dims(site) if site.tensor().shape])
    return d.like(
        "truediv", total, d.constant(count, total.dtype) if isinstance(count, int) else count
    )


def _softmax(d: Definition, site: Site, *, log: bool = False) -> Handle:
    x, dims = _widened(d, site), _dims(site)
    shifted = d.like("sub", x, _reduced(d, "max", x, dims, keepdim=True))
    weights = d.like("exp", shifted)
    total = _reduced(d, "sum", weights, dims, keepdim=True)
    if not log:
        return d.like("truediv", weights, total)
    return d.like("sub", shifted, d.like("log", total))


def _scan(d: Definition, site: Site) -> Handle:
    return d.like(site.op, d.without_reduced_axes(_widened(d, site)), dim=site.attrs["dim"])


def _topk(d: Definition, site: Site) -> Handle:
    x, attrs = d.without_reduced_axes(site.tensor()), site.attrs
    k = d.constant(attrs["k"], "int64")
    return d.tensor("topk[0]", site.shape, x.dtype, x, k, attrs["dim"], attrs["largest"], True)


def _argsort(d: Definition, site: Site) -> Handle:
    x = d.without_reduced_axes(site.tensor())
    return d.tensor("argsort", site.shape, "int64", x, **site.attrs, stable=True)


def _sorted(d: Definition, site: Site) -> Handle:
    x, order = d.without_reduced_axes(site.tensor()), _argsort(d, site)
    return d.like("take_along_axis", x, order, dim=site.attrs["dim"])


def _product(d: Definition, site: Site) -> Handle:
    return replace(d.tensor(site.op, site.shape, site.dtype, *site.operands), reduced=True)


LOWERINGS: dict[str, Lowering] = {
    "sum": _reduction("sum"),
    "prod": _reduction("prod"),
    "amax": _reduction("max"),
    "amin": _reduction("min"),
    "any": _reduction("max"),
    "all": _reduction("min"),
    "mean": _mean,
    "var": _variance("var"),
    "var_mean_var": _variance("var_mean[0]"),
    "var_mean_mean": _variance("var_mean[1]"),
    "softmax": _softmax,
    "log_softmax": partial(_softmax, log=True),
    **dict.fromkeys(("cumsum", "cumprod", "cummax", "cummin"), _scan),
    "topk": _topk,
    "argsort": _argsort,
    "sorted": _sorted,
    "matmul": _product,
    "linear": _product,
}
