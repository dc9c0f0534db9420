"""One record per op, and programs as PyTorch source. Nothing here imports torch."""

from fusecheck.ops import movement, pointwise, reductions, views, writes
from fusecheck.ops.record import Op

OPS: dict[str, Op] = {
    op.name: op for family in (pointwise, reductions, views, movement, writes) for op in family.OPS
}
