"""One record per op, and programs as PyTorch source. Nothing here imports torch."""

from fusecheck.ops import (
    attention,
    composite,
    dynamic,
    foreach,
    losses,
    movement,
    norms,
    pointwise,
    random,
    reductions,
    regions,
    spatial,
    views,
    writes,
)
from fusecheck.ops.generic import generic_op
from fusecheck.ops.record import Op


class _Records(dict[str, Op]):
    """The listed ops. Looking up any other callee gives a generic node's record."""

    def __missing__(self, name: str) -> Op:
        return generic_op(name)


_PRIMITIVE = (pointwise, reductions, views, movement, writes)
_LAYERS = (norms, spatial, attention, losses, foreach)
_CONSTRUCTS = (regions, dynamic, random)

OPS: dict[str, Op] = _Records(
    (op.name, op)
    for family in (*_PRIMITIVE, composite, *_LAYERS, *_CONSTRUCTS)
    for op in family.OPS
)
BUILT_IN_OPS = frozenset(OPS)
# A registered op with a built-in one's name is listed under this, since rewrites still need ours.
USER_PREFIX = "user."
