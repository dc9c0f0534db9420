"""Ops that return a view of their first operand, or may do so."""

from typing import Any

from fusecheck.ir.dtypes import COMPLEX
from fusecheck.ops.record import Op


def _view(name: str, source: str, form: str = "", **more: Any) -> Op:
    return Op(name, source, "view", form or name, "move", **more)


OPS = (
    _view("permute", "{0}.permute({dims})", weight=3),
    _view("transpose", "{0}.transpose({dim0}, {dim1})", weight=2),
    _view("reshape", "{0}.reshape({shape})", weight=3),
    _view("reshape_as", "{0}.reshape_as({1})", weight=0.3),
    _view("flatten", "{0}.flatten({start}, {end})"),
    _view("unflatten", "{0}.unflatten({dim}, {shape})"),
    _view("slice", "{0}[{at}]", weight=5),
    _view("stepped_slice", "{0}[{at}]", weight=1.5),
    _view("select", "{0}[{at}]", weight=1.5),
    _view("expand", "{0}.expand({shape})", weight=3),
    _view("expand_as", "{0}.expand_as({1})"),
    _view("squeeze", "{0}.squeeze({dim})"),
    _view("unsqueeze", "{0}.unsqueeze({dim})", weight=2),
    _view("contiguous", "{0}.contiguous()", "unary"),
    _view("unfold", "{0}.unfold({dim}, {size}, {step})", weight=1.5),
    _view("diagonal", "{0}.diagonal({offset}, {dim0}, {dim1})"),
    _view("as_strided", "{0}.as_strided({shape}, {strides})", weight=0.7),
    _view(
        "bitcast", "{0}.view({dtype})", dtypes=frozenset({"float32", "int32", "float64", "int64"})
    ),
    _view("real", "{0}.real", "unary", dtypes=COMPLEX, weight=3),
    _view("imag", "{0}.imag", "unary", dtypes=COMPLEX, weight=3),
)
