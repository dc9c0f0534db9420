"""Ops that are defined by a decomposition into other ops, apart from the layers."""

import math
from functools import partial
from typing import Any

from fusecheck.ir.case import Number
from fusecheck.ir.dtypes import FLOAT, HALF, ORDERED, REAL
from fusecheck.ops.pointwise import LIBM_ULPS, STAND_INS
from fusecheck.ops.record import Described, Emit, Family, Op


def widened(emit: Emit, x: Described) -> str:
    """`x` in the type that it is computed in: float32 for a half type."""
    return emit("to", x.name, dtype="float32") if x.dtype in HALF else x.name


def narrowed(emit: Emit, value: str, like: Described) -> str:
    """A value that was computed from `like` widened, back in that dtype."""
    return emit("to", value, dtype=like.dtype) if like.dtype in HALF else value


def var_mean(emit: Emit, x: str, **attrs: Any) -> tuple[str, ...]:
    return emit("var_mean_var", x, **attrs), emit("var_mean_mean", x, **attrs)


def _sort(emit: Emit, x: Described, **attrs: Any) -> tuple[str, ...]:
    return emit("sorted", x.name, **attrs), emit("argsort", x.name, **attrs)


def _copysign(emit: Emit, x: Described, sign: Described) -> tuple[str, ...]:
    dtype = sign.dtype if sign.dtype in FLOAT else "float32"
    size = emit("abs", x.name if x.dtype in FLOAT else emit("to", x.name, dtype=dtype))
    return (emit("where", emit("signbit", sign.name), emit("neg", size), size),)


def _softplus(emit: Emit, x: Described, beta: float, threshold: float) -> tuple[str, ...]:
    wide = widened(emit, x)
    scaled = emit("mul", wide, beta)
    curve = emit("div", emit("log1p", emit("exp", scaled)), beta)
    return (narrowed(emit, emit("where", emit("gt", scaled, threshold), wide, curve), x),)


def _xlogy(emit: Emit, x: Described, y: Described) -> tuple[str, ...]:
    product = emit("where", emit("eq", x.name, 0), 0, emit("mul", x.name, emit("log", y.name)))
    return (emit("where", emit("isnan", y.name), math.nan, product),)


def _repeat_interleave(emit: Emit, x: Described, repeats: int, dim: int) -> tuple[str, ...]:
    shape = tuple(repeats if axis == dim + 1 else -1 for axis in range(x.rank + 1))
    repeated = emit("expand", emit("unsqueeze", x.name, dim=dim + 1), shape=shape)
    return (emit("flatten", emit("clone", repeated), start=dim, end=dim + 1),)


def _tensor(emit: Emit, *numbers: Number, dtype: str) -> tuple[str, ...]:
    return (emit("cat", *(emit("full", n, shape=(1,), dtype=dtype) for n in numbers), dim=0),)


def _cast_first(op: str, emit: Emit, x: Described, dtype: str, **attrs: Any) -> tuple[str, ...]:
    result = emit(op, emit("to", x.name, dtype=dtype), **attrs)
    # Without a dtype, every integer is summed as int64.
    return (result if dtype in FLOAT else emit("to", result, dtype=dtype),)


def _with_dtype(op: str, axes: str, family: Family, dtypes: frozenset[str], **more: Any) -> Op:
    source = f"{{0}}.{op}({axes}, dtype={{dtype}})"
    decomposition = partial(_cast_first, op)
    return Op(
        f"{op}_dtype",
        source,
        family,
        "in_dtype",
        "",
        dtypes,
        decomposition=decomposition,
        **more,
    )


def _pointwise(name: str, source: str, form: str, **more: Any) -> Op:
    return Op(name, source, "pointwise", form, "", FLOAT, weight=0.4, stand_ins=STAND_INS, **more)


OPS = (
    Op(
        "aten.var_mean",
        "torch.var_mean({0}, {dims}, correction={correction}, keepdim={keepdim})",
        family="reduction",
        form="variance",
        rule="",
        dtypes=FLOAT,
        weight=0.5,
        results=2,
        decomposition=lambda emit, x, **attrs: var_mean(emit, x.name, **attrs),
        spelling_of="var",
    ),
    Op(
        "aten.sort",
        "{0}.sort(dim={dim}, descending={descending}, stable=True)",
        family="scan",
        form="argsort",
        rule="",
        dtypes=REAL,
        results=2,
        decomposition=_sort,
    ),
    _pointwise("aten.copysign", "torch.copysign({0}, {1})", "twins", decomposition=_copysign),
    _pointwise(
        "aten.softplus",
        "torch.nn.functional.softplus({0}, {beta}, {threshold})",
        "unary",
        ulps=LIBM_ULPS,
        floats={"beta": (1.0, 2.0, 0.5), "threshold": (20.0, 1.0)},
        decomposition=_softplus,
    ),
    _pointwise(
        "aten.xlogy",
        "torch.xlogy({0}, {1})",
        "twins",
        domain="positive",
        ulps=LIBM_ULPS,
        decomposition=_xlogy,
    ),
    Op(
        "aten.repeat_interleave",
        "{0}.repeat_interleave({repeats}, {dim})",
        family="movement",
        form="repeat_interleave",
        rule="",
        weight=0.7,
        decomposition=_repeat_interleave,
    ),
    Op(
        "tensor",
        "torch.tensor([{all}], dtype={dtype}, device=device)",
        family="factory",
        form="constant",
        rule="",
        dtypes=ORDERED,
        decomposition=_tensor,
    ),
    _with_dtype("sum", "{dims}, keepdim={keepdim}", "reduction", ORDERED, weight=0.7),
    _with_dtype("mean", "{dims}, keepdim={keepdim}", "reduction", FLOAT, weight=0.4),
    _with_dtype("prod", "{dim}, keepdim={keepdim}", "reduction", REAL, weight=0.3, multiplies=True),
    _with_dtype("softmax", "{dim}", "reduction", FLOAT, weight=0.4, ulps=LIBM_ULPS),
    _with_dtype("cumsum", "{dim}", "scan", ORDERED),
    _with_dtype("cumprod", "{dim}", "scan", REAL, weight=0.5, multiplies=True),
)
