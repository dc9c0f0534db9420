"""The smallest case that shows whether a backend works at all."""

from fusecheck.ir.case import Case, Input, Program, Storage, Values, make_node, unshared_call
from fusecheck.ir.layout import dense_layout

PROBE = Case(
    Program((Input("x", "float32"),), (make_node("y", "add", "x", "x"),), ("y",)),
    (unshared_call([(dense_layout((4, 8)), Storage("float32", 32, Values("whole")))]),),
)
