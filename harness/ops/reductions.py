"""Ops that combine elements along axes: reductions, scans, sorts and matrix products."""

from typing import Any

from fusecheck.ir.dtypes import ARITHMETIC, FLOAT, INT, ORDERED, REAL
from fusecheck.ops.pointwise import LIBM_ULPS
from fusecheck.ops.record import Op

Dtypes = frozenset[str]

_VAR_MEAN = "torch.var_mean({0}, {dims}, correction={correction}, keepdim={keepdim})"
_ARGSORT = "{0}.argsort(dim={dim}, descending={descending}, stable=True)"
_SORTED = "{0}.sort(dim={dim}, descending={descending}, stable=True).values"


def reduced_axes(attrs: dict[str, Any]) -> tuple[int, ...]:
    """The axes that a reduction or scan works along, whether it takes one or several."""
    axes: tuple[int, ...] = attrs["dims"] if "dims" in attrs else (attrs["dim"],)
    return axes


def _reduction(name: str, source: str, form: str, rule: str, dtypes: Dtypes, **more: Any) -> Op:
    return Op(name, source, "reduction", form, rule, dtypes, stand_ins=("sum", "amax"), **more)


def _method(name: str, rule: str, dtypes: Dtypes, form: str, weight: float, **more: Any) -> Op:
    axes = "{dims}" if form == "reduce" else "{dim}"
    source = f"{{0}}.{name}({axes}, keepdim={{keepdim}})"
    return _reduction(name, source, form, rule, dtypes, weight=weight, **more)


def _variance(name: str, source: str, rule: str = "variance", **more: Any) -> Op:
    return _reduction(name, source, "variance", rule, FLOAT, spelling_of="var", **more)


def _softmax(name: str, **more: Any) -> Op:
    return Op(name, f"{{0}}.{name}({{dim}})", "reduction", "along", name, FLOAT, **more)


def _scan(
    name: str, source: str, rule: str, dtypes: Dtypes, form: str = "along", **more: Any
) -> Op:
    return Op(name, source, "scan", form, rule, dtypes, stand_ins=("cumsum", "cummax"), **more)


OPS = (
    _method("sum", "sum", ARITHMETIC, "reduce", 8),
    _method("amax", "extremum", ORDERED, "reduce", 2),
    _method("amin", "extremum", ORDERED, "reduce", 2, spelling_of="amax"),
    _method("mean", "mean", FLOAT, "reduce", 2),
    _method("prod", "product", REAL, "reduce_one", 1, multiplies=True),
    _method("any", "quantifier", ORDERED, "reduce_one", 0.5),
    _method("all", "quantifier", ORDERED, "reduce_one", 0.5),
    _method("argmax", "argmax", REAL, "reduce_one", 0.7, gives_indices=True),
    _method("argmin", "argmin", REAL, "reduce_one", 0.7, gives_indices=True, spelling_of="argmax"),
    _variance("var", "{0}.var({dims}, correction={correction}, keepdim={keepdim})"),
    _variance("var_mean_var", _VAR_MEAN + "[0]", weight=0.4),
    _variance("var_mean_mean", _VAR_MEAN + "[1]", "running_mean", weight=0.4),
    _softmax("softmax", ulps=LIBM_ULPS),
    _softmax("log_softmax", ulps=LIBM_ULPS, spelling_of="softmax"),
    _scan("cumsum", "{0}.cumsum({dim})", "sum", ORDERED, weight=3),
    _scan("cumprod", "{0}.cumprod({dim})", "product", REAL, weight=0.5, multiplies=True),
    _scan("cummax", "{0}.cummax({dim}).values", "extremum", REAL),
    _scan("cummin", "{0}.cummin({dim}).values", "extremum", REAL, spelling_of="cummax"),
    _scan("topk", "{0}.topk({k}, {dim}, largest={largest}).values", "sorted", REAL, form="topk"),
    _scan("argsort", _ARGSORT, "ranking", REAL, form="argsort", gives_indices=True),
    _scan("sorted", _SORTED, "sorted", REAL, form="argsort", weight=0, spelling_of="aten.sort"),
    Op("matmul", "{0} @ {1}", "matmul", "matmul", "matmul", FLOAT),
    Op("linear", "torch.nn.functional.linear({all})", "matmul", "linear", "matmul", FLOAT),
    Op(
        "integer_matmul",
        "{0} @ {1}",
        "matmul",
        "batched_matmul",
        "matmul",
        INT,
        spelling_of="matmul",
        cpu_only=True,
    ),
)
