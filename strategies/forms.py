"""Every form by the name that op records use."""

from collections.abc import Callable, Mapping

from fusecheck.ops import OPS
from fusecheck.ops.record import Op
from fusecheck.strategies import compute_forms as compute
from fusecheck.strategies import movement_forms as movement
from fusecheck.strategies import view_forms as views
from fusecheck.strategies.builder import Builder, DeadEnd, Value

FORMS: dict[str, Callable[[Builder, Op], Value]] = {
    "unary": compute.unary,
    "binary": compute.binary,
    "tensors": compute.tensors,
    "twins": compute.twins,
    "power": compute.power,
    "cast": compute.cast,
    "where": compute.where,
    "masked_fill": compute.masked_fill,
    "copy": compute.copy,
    "lerp": compute.three_alike,
    "addcmul": compute.three_alike,
    "limits": compute.limits,
    "reduce": compute.reduce,
    "reduce_one": compute.reduce_one,
    "variance": compute.variance,
    "along": compute.along,
    "topk": compute.topk,
    "argsort": compute.argsort,
    "matmul": compute.matmul,
    "linear": compute.linear,
    "full": compute.full,
    "fill": compute.fill,
    "arange": compute.arange,
    "permute": views.permute,
    "transpose": views.transpose,
    "reshape": views.reshape,
    "reshape_as": views.reshape_as,
    "flatten": views.flatten,
    "unflatten": views.unflatten,
    "slice": views.slice_,
    "stepped_slice": views.slice_,
    "select": views.select,
    "expand": views.expand,
    "expand_as": views.expand_as,
    "squeeze": views.squeeze,
    "unsqueeze": views.unsqueeze,
    "unfold": views.unfold,
    "diagonal": views.diagonal,
    "as_strided": views.as_strided,
    "bitcast": views.bitcast,
    "cat": movement.cat,
    "stack": movement.stack,
    "pad": movement.pad,
    "roll": movement.roll,
    "repeat": movement.repeat,
    "triangle": movement.triangle,
    "slice_scatter": movement.scatter_into_view,
    "select_scatter": movement.scatter_into_view,
    "diagonal_scatter": movement.scatter_into_view,
    "assign_slice": movement.assign_slice,
    "index_select": movement.index_select,
    "gather": movement.gather,
    "embedding": movement.embedding,
    "scatter": movement.scatter,
    "index_copy": movement.scatter,
    "index_put": movement.scatter,
}


def add_op(b: Builder, weights: Mapping[str, float], on: Value | None = None) -> Value:
    """Add one of the weighted ops, applied to `on` if that is given."""
    if on is not None:
        weights = {name: weight for name, weight in weights.items() if on.dtype in OPS[name].dtypes}
    if not any(weights.values()):
        raise DeadEnd
    op = OPS[b.choose.weighted(weights)]
    b.focus = on
    return FORMS[op.form](b, op)
