"""Ops that return a view of their first operand, or may do so."""

from functools import partial
from typing import Any

from fusecheck.ir.dtypes import ALL, COMPLEX
from fusecheck.ops.record import Op

_WORDS = frozenset({"float32", "int32", "float64", "int64"})


def _view(name: str, source: str, form: str = "", **more: Any) -> Op:
    more.setdefault("dtypes", ALL)
    return Op(name, source, "view", form or name, "move", **more)


_reshape = partial(_view, reshapes=True, inverse="reshape_as", spelling_of="reshape")
_expand = partial(_view, broadcasts=True, inverse="reshape_as")
_permute = partial(_view, permutes=True, spelling_of="permute")
_part = partial(_view, form="unary", dtypes=COMPLEX, weight=3, spelling_of="real")

OPS = (
    _permute("permute", "{0}.permute({dims})", weight=3, inverse="permute"),
    _permute("transpose", "{0}.transpose({dim0}, {dim1})", weight=2, inverse="transpose"),
    _reshape("reshape", "{0}.reshape({shape})", weight=3),
    _reshape("reshape_as", "{0}.reshape_as({1})", weight=0.3, shape_operands=(1,)),
    _reshape("flatten", "{0}.flatten({start}, {end})", axis_attributes=("start", "end")),
    _reshape("unflatten", "{0}.unflatten({dim}, {shape})"),
    _view("slice", "{0}[{window}]", "plain_slice", weight=5, inverse="slice_scatter"),
    _view("stepped_slice", "{0}[{window}]", weight=1.5, inverse="slice_scatter"),
    _view("select", "{0}[{position}]", weight=1.5, inverse="select_scatter"),
    _expand("expand", "{0}.expand({shape})", weight=3),
    _expand("expand_as", "{0}.expand_as({1})", shape_operands=(1,)),
    _view("squeeze", "{0}.squeeze({dim})", inverse="unsqueeze"),
    _view("unsqueeze", "{0}.unsqueeze({dim})", weight=2, inverse="squeeze", inserts_axis=True),
    _view("contiguous", "{0}.contiguous()", "unary", inverse="contiguous", spelling_of="clone"),
    _view("unfold", "{0}.unfold({dim}, {size}, {step})", weight=1.5),
    _view("diagonal", "{0}.diagonal({offset}, {dim0}, {dim1})", inverse="diagonal_scatter"),
    _view("as_strided", "{0}.as_strided({shape}, {strides})", weight=0.7, reads_storage=True),
    _view("bitcast", "{0}.view({dtype})", dtypes=_WORDS, reads_bits=True),
    _part("real", "{0}.real"),
    _part("imag", "{0}.imag"),
)
