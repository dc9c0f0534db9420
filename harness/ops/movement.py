"""Ops that build a new tensor from existing elements and constants, without arithmetic."""

from functools import partial
from typing import Any

from fusecheck.ir.dtypes import ALL, FLOAT, ORDERED, REAL
from fusecheck.ops.record import Op

_RANGE = "{start}, {stop}, {step}"
_SLICE = "{dim}, " + _RANGE
_MADE = "dtype={dtype}, device=device"
_COUNTING = REAL - {"int8", "uint8", "float16", "bfloat16"}


def _moved(name: str, source: str, form: str = "", **more: Any) -> Op:
    return Op(name, source, "movement", form or name, "move", **more)


def _indexed(name: str, source: str, form: str = "", **more: Any) -> Op:
    return Op(name, source, "index", form or name, "move", indices=(1,), **more)


def _scatter_into(view: str, attrs: str, **more: Any) -> Op:
    source = f"torch.{view}_scatter({{0}}, {{1}}, {attrs})"
    return _moved(f"{view}_scatter", source, "scatter_into_view", scatters_into=view, **more)


def _filled(name: str, source: str, form: str, **more: Any) -> Op:
    return Op(name, source, "factory", form, "fill", ORDERED, spelling_of="full", **more)


_scatter = partial(
    _indexed, form="scatter", dtypes=ORDERED, distinct_indices=True, spelling_of="scatter"
)

OPS = (
    _moved("cat", "torch.cat([{all}], {dim})", dtypes=ALL, weight=5),
    _moved("stack", "torch.stack([{all}], {dim})", inserts_axis=True, spelling_of="cat"),
    _moved("pad", "torch.nn.functional.pad({0}, {widths}, value={1})", dtypes=ORDERED, weight=4),
    _moved("flip", "{0}.flip({dim})", "along"),
    _moved("roll", "{0}.roll({shift}, {dim})"),
    _moved("repeat", "{0}.repeat({counts})", weight=0.7),
    _moved("triu", "{0}.triu({diagonal})", "triangle", weight=0.5),
    _moved("tril", "{0}.tril({diagonal})", "triangle", weight=0.5, spelling_of="triu"),
    _scatter_into("slice", _SLICE, weight=3),
    _scatter_into("select", "{dim}, {index}", spelling_of="slice_scatter"),
    _scatter_into("diagonal", "{offset}, {dim0}, {dim1}"),
    _moved(
        "slice_assigned",
        f"torch.slice_scatter({{0}}, {{0}}[{{window}}].clone().copy_({{1}}), {_SLICE})",
        "assign_slice",
        weight=0,
        spelling_of="slice_scatter",
    ),
    _indexed("index_select", "{0}.index_select({dim}, {1})", weight=4, vector_index=True),
    _indexed("take_along_dim", "{0}.take_along_dim({1}, {dim})", "gather", weight=4),
    _indexed("gather", "{0}.gather({dim}, {1})"),
    _scatter("scatter", "{0}.scatter({dim}, {1}, {2})"),
    _scatter("index_copy", "{0}.index_copy({dim}, {1}, {2})", weight=1.5, vector_index=True),
    _scatter("index_put", "{0}.index_put(({1},), {2})", vector_index=True),
    _indexed("embedding", "torch.nn.functional.embedding({1}, {0})", dtypes=FLOAT, weight=0.5),
    _filled("full", f"torch.full({{shape}}, {{0}}, {_MADE})", "full", weight=2),
    _filled("full_like", "torch.full_like({0}, {1})", "fill", shape_operands=(0,)),
    Op("arange", f"torch.arange({_RANGE}, {_MADE})", "factory", "arange", "arange", _COUNTING),
)
