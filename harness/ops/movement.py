"""Ops that build a new tensor from existing elements and constants, without arithmetic."""

from typing import Any

from fusecheck.ir.dtypes import FLOAT, ORDERED, REAL
from fusecheck.ops.record import Op

_SLICE = "{dim}, {start}, {stop}, {step}"


def _moved(name: str, source: str, form: str = "", **more: Any) -> Op:
    return Op(name, source, "movement", form or name, "move", **more)


def _indexed(name: str, source: str, form: str = "", index: int = 1, **more: Any) -> Op:
    return Op(name, source, "index", form or name, "move", indices=(index,), **more)


OPS = (
    _moved("cat", "torch.cat([{all}], {dim})", weight=5),
    _moved("stack", "torch.stack([{all}], {dim})"),
    _moved("pad", "torch.nn.functional.pad({0}, {widths}, value={1})", dtypes=ORDERED, weight=4),
    _moved("flip", "{0}.flip({dim})", "along"),
    _moved("roll", "{0}.roll({shift}, {dim})"),
    _moved("repeat", "{0}.repeat({counts})", weight=0.7),
    _moved("triu", "{0}.triu({diagonal})", "triangle", weight=0.5),
    _moved("tril", "{0}.tril({diagonal})", "triangle", weight=0.5),
    _moved("slice_scatter", f"torch.slice_scatter({{0}}, {{1}}, {_SLICE})", weight=3),
    _moved("select_scatter", "torch.select_scatter({0}, {1}, {dim}, {index})"),
    _moved("diagonal_scatter", "torch.diagonal_scatter({0}, {1}, {offset}, {dim0}, {dim1})"),
    _moved(
        "slice_assigned",
        f"torch.slice_scatter({{0}}, {{0}}[{{at}}].clone().copy_({{1}}), {_SLICE})",
        "assign_slice",
        weight=0,
    ),
    _indexed("index_select", "{0}.index_select({dim}, {1})", weight=4),
    _indexed("take_along_dim", "{0}.take_along_dim({1}, {dim})", "gather", weight=4),
    _indexed("gather", "{0}.gather({dim}, {1})"),
    _indexed("scatter", "{0}.scatter({dim}, {1}, {2})", dtypes=ORDERED),
    _indexed("index_copy", "{0}.index_copy({dim}, {1}, {2})", dtypes=ORDERED, weight=1.5),
    _indexed("index_put", "{0}.index_put(({1},), {2})", dtypes=ORDERED),
    _indexed("embedding", "torch.nn.functional.embedding({1}, {0})", dtypes=FLOAT, weight=0.5),
    Op(
        "full",
        "torch.full({shape}, {0}, dtype={dtype}, device=device)",
        "factory",
        "full",
        "fill",
        ORDERED,
        weight=2,
    ),
    Op("full_like", "torch.full_like({0}, {1})", "factory", "fill", "fill", ORDERED),
    Op(
        "arange",
        "torch.arange({start}, {stop}, {step}, dtype={dtype}, device=device)",
        "factory",
        "arange",
        "arange",
        REAL - {"int8", "uint8", "float16", "bfloat16"},
    ),
)
