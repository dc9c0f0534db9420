"""Ops that are defined by a decomposition into other ops."""

from typing import Any

from fusecheck.ir.dtypes import FLOAT, HALF
from fusecheck.ops.record import Described, Emit, Op


def _var_mean(emit: Emit, x: Described, **attrs: Any) -> tuple[str, ...]:
    return emit("var_mean_var", x.name, **attrs), emit("var_mean_mean", x.name, **attrs)


def _layer_norm(emit: Emit, x: Described, dim: int, eps: float) -> tuple[str, ...]:
    wide = x._replace(name=emit("to", x.name, dtype="float32")) if x.dtype in HALF else x
    dims = tuple(range(dim, x.rank))
    variance, mean = _var_mean(emit, wide, dims=dims, correction=0, keepdim=True)
    result = emit("mul", emit("sub", wide.name, mean), emit("rsqrt", emit("add", variance, eps)))
    return (emit("to", result, dtype=x.dtype) if x.dtype in HALF else result,)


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
        decomposition=_var_mean,
        spelling_of="var",
    ),
    Op(
        "aten.layer_norm",
        "torch.nn.functional.layer_norm({0}, {0}.shape[{dim}:], eps={eps})",
        family="reduction",
        form="along",
        rule="",
        dtypes=FLOAT,
        floats={"eps": (1e-5, 1e-3, 0.125)},
        decomposition=_layer_norm,
    ),
)
