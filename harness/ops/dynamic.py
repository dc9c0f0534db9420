"""Ops whose results have a size that depends on data."""

from fusecheck.ir.dtypes import ORDERED
from fusecheck.ops.record import Op


def _sized(name: str, source: str, rule: str, mask: int) -> Op:
    masks = (mask,) if mask else ()
    return Op(name, source, "dynamic", name, rule, ORDERED, weight=0, sizing=(mask,), masks=masks)


OPS = (
    _sized("nonzero", "{0}.nonzero()", "positions", 0),
    _sized("masked_select", "{0}.masked_select({1})", "masked", 1),
    _sized("mask_index", "{0}[{1}]", "masked", 1),
)
