"""Ops that combine elements along axes: reductions, scans, sorts and matrix products."""

from typing import Any

from fusecheck.ir.dtypes import ALL, FLOAT, ORDERED, REAL
from fusecheck.ops.pointwise import LIBM_ULPS
from fusecheck.ops.record import Op


def reduced_axes(attrs: dict[str, Any]) -> tuple[int, ...]:
    """Some ops take several axes, and the others one."""
    axes: tuple[int, ...] = attrs["dims"] if "dims" in attrs else (attrs["dim"],)
    return axes


def _reduction(name: str, rule: str, dtypes: frozenset[str], form: str, weight: float) -> Op:
    axes = "{dims}" if form == "reduce" else "{dim}"
    source = f"{{0}}.{name}({axes}, keepdim={{keepdim}})"
    return Op(name, source, "reduction", form, rule, dtypes, weight=weight)


def _scan(name: str, source: str, rule: str, dtypes: frozenset[str], **more: Any) -> Op:
    return Op(name, source, "scan", more.pop("form", "along"), rule, dtypes, **more)


OPS = (
    _reduction("sum", "sum", ALL, "reduce", 8),
    _reduction("amax", "extremum", ORDERED, "reduce", 2),
    _reduction("amin", "extremum", ORDERED, "reduce", 2),
    _reduction("mean", "mean", FLOAT, "reduce", 2),
    _reduction("prod", "product", REAL, "reduce_one", 1),
    _reduction("any", "quantifier", ORDERED, "reduce_one", 0.5),
    _reduction("all", "quantifier", ORDERED, "reduce_one", 0.5),
    _reduction("argmax", "winner", REAL, "reduce_one", 0.7),
    _reduction("argmin", "winner", REAL, "reduce_one", 0.7),
    Op(
        "var",
        "{0}.var({dims}, correction={correction}, keepdim={keepdim})",
        "reduction",
        "variance",
        "variance",
        FLOAT,
    ),
    *(
        Op(
            f"var_mean_{part}",
            f"torch.var_mean({{0}}, {{dims}}, correction={{correction}}, keepdim={{keepdim}})[{i}]",
            "reduction",
            "variance",
            rule,
            FLOAT,
            weight=0.4,
        )
        for i, (part, rule) in enumerate((("var", "variance"), ("mean", "running_mean")))
    ),
    *(
        Op(name, f"{{0}}.{name}({{dim}})", "reduction", "along", name, FLOAT, ulps=LIBM_ULPS)
        for name in ("softmax", "log_softmax")
    ),
    _scan("cumsum", "{0}.cumsum({dim})", "sum", ORDERED, weight=3),
    _scan("cumprod", "{0}.cumprod({dim})", "product", REAL, weight=0.5),
    _scan("cummax", "{0}.cummax({dim}).values", "extremum", REAL),
    _scan("cummin", "{0}.cummin({dim}).values", "extremum", REAL),
    _scan("topk", "{0}.topk({k}, {dim}, largest={largest}).values", "sorted", REAL, form="topk"),
    _scan(
        "argsort",
        "{0}.argsort(dim={dim}, descending={descending}, stable=True)",
        "ranking",
        REAL,
        form="argsort",
    ),
    Op("matmul", "{0} @ {1}", "matmul", "matmul", "matmul", FLOAT),
    Op("linear", "torch.nn.functional.linear({all})", "matmul", "linear", "matmul", FLOAT),
)
