"""Normalisation layers."""

from functools import partial
from typing import Any

from fusecheck.ir.dtypes import HALF
from fusecheck.ops.composite import narrowed, var_mean, widened
from fusecheck.ops.layer import REARRANGED_ULPS, layer
from fusecheck.ops.record import Described, Emit


def _normalised(emit: Emit, x: str, variance: str, mean: str, eps: float) -> str:
    return emit("mul", emit("sub", x, mean), emit("rsqrt", emit("add", variance, eps)))


def _affine(emit: Emit, value: str, parameters: list[str]) -> str:
    """`value` times the weight, plus the bias, as far as those are given."""
    for op, parameter in zip(("mul", "add"), parameters, strict=False):
        value = emit(op, value, parameter)
    return value


def _by_channel(emit: Emit, vector: str, x: Described) -> str:
    """A vector with one element for each channel, shaped to broadcast against `x`."""
    for dim in range(1, x.rank - 1):
        vector = emit("unsqueeze", vector, dim=dim)
    return vector


def _layer_norm(
    emit: Emit, x: Described, *affine: Described, dim: int, eps: float
) -> tuple[str, ...]:
    wide = widened(emit, x)
    variance, mean = var_mean(
        emit, wide, dims=tuple(range(dim, x.rank)), correction=0, keepdim=True
    )
    result = _normalised(emit, wide, variance, mean, eps)
    return (narrowed(emit, _affine(emit, result, [widened(emit, p) for p in affine]), x),)


def _rms_norm(
    emit: Emit, x: Described, *weight: Described, dim: int, eps: float
) -> tuple[str, ...]:
    wide = widened(emit, x)
    power = emit("mean", emit("square", wide), dims=tuple(range(dim, x.rank)), keepdim=True)
    result = emit("mul", wide, emit("rsqrt", emit("add", power, eps)))
    # Some versions of eager round to a half type before they apply the weight.
    result = _affine(emit, narrowed(emit, result, x), [p.name for p in weight])
    is_promoted = any(p.dtype != x.dtype for p in weight)
    return (emit("to", result, dtype=x.dtype) if is_promoted else result,)


def _group_norm(
    emit: Emit, x: Described, *affine: Described, groups: int, eps: float
) -> tuple[str, ...]:
    grouped = emit("unflatten", widened(emit, x), dim=1, shape=(groups, -1))
    dims = tuple(range(2, x.rank + 1))
    variance, mean = var_mean(emit, grouped, dims=dims, correction=0, keepdim=True)
    result = emit("flatten", _normalised(emit, grouped, variance, mean, eps), start=1, end=2)
    parameters = [_by_channel(emit, widened(emit, p), x) for p in affine]
    return (narrowed(emit, _affine(emit, result, parameters), x),)


def _standardised(emit: Emit, x: Described, vectors: list[Described], eps: float) -> str:
    """Batch norm by a mean, a variance and parameters. Eager computes it in their dtype."""
    mean, variance, *affine = (_by_channel(emit, vector.name, x) for vector in vectors)
    scale = emit("reciprocal", emit("sqrt", emit("add", variance, eps)))
    is_mixed = x.dtype != vectors[0].dtype
    centred = emit("sub", widened(emit, x) if is_mixed else x.name, mean)
    result = _affine(emit, emit("mul", centred, scale), affine)
    return narrowed(emit, result, x) if is_mixed else result


def _batch_norm(emit: Emit, x: Described, *vectors: Described, eps: float) -> tuple[str, ...]:
    return (_standardised(emit, x, list(vectors), eps),)


def _statistics(emit: Emit, x: Described, like: Described) -> tuple[str, str, str]:
    """Each channel's mean, variance and unbiased variance, in the dtype of `like`."""
    wide = widened(emit, x)
    axes: dict[str, Any] = {"dims": (0, *range(2, x.rank)), "keepdim": False}
    variance, mean = var_mean(emit, wide, correction=0, **axes)
    if like.dtype not in HALF:
        return mean, variance, emit("var", wide, correction=1, **axes)
    # Eager rounds the mean, and then the sum of the squared distances from that.
    mean = narrowed(emit, mean, like)
    squares = emit("square", emit("sub", wide, _by_channel(emit, mean, x)))
    total = narrowed(emit, emit("sum", squares, **axes), like)
    count = emit("sum", emit("full_like", wide, 1), **axes)
    variance, unbiased = (emit("div", total, n) for n in (count, emit("sub", count, 1)))
    return mean, narrowed(emit, variance, like), narrowed(emit, unbiased, like)


def _batch_norm_training(
    emit: Emit, x: Described, *vectors: Described, momentum: float, eps: float
) -> tuple[str, ...]:
    def updated(running: Described, statistic: str) -> str:
        kept = emit("mul", running.name, 1 - momentum)
        return emit("add", kept, emit("mul", statistic, momentum))

    running_mean, running_variance, *affine = vectors
    mean, variance, unbiased = _statistics(emit, x, running_mean)
    batch = [running_mean._replace(name=mean), running_variance._replace(name=variance)]
    result = _standardised(emit, x, batch + affine, eps)
    return result, updated(running_mean, mean), updated(running_variance, unbiased)


_EPS = {"eps": (1e-5, 1e-3, 0.125)}
_norm = partial(layer, floats=_EPS, optional=2, operand_ulps=REARRANGED_ULPS)

OPS = (
    _norm(
        "layer_norm",
        "layer_norm({0}, {0}.shape[{dim}:], weight={1}, bias={2}, eps={eps})",
        "layer_norm",
        _layer_norm,
        weight=2,
    ),
    _norm(
        "rms_norm",
        "rms_norm({0}, {0}.shape[{dim}:], weight={1}, eps={eps})",
        "layer_norm",
        _rms_norm,
        optional=1,
    ),
    _norm(
        "group_norm",
        "group_norm({0}, {groups}, weight={1}, bias={2}, eps={eps})",
        "group_norm",
        _group_norm,
    ),
    _norm(
        "batch_norm",
        "batch_norm({0}, {1}, {2}, weight={3}, bias={4}, eps={eps})",
        "batch_norm",
        _batch_norm,
        undifferentiated=(1, 2),
    ),
    _norm(
        "batch_norm_training",
        "batch_norm({0}, {1}, {2}, weight={3}, bias={4}, "
        "training=True, momentum={momentum}, eps={eps})",
        "batch_norm",
        _batch_norm_training,
        floats={**_EPS, "momentum": (0.1, 0.5, 0.25)},
        prefix="",
        updates=(1, 2),
        undifferentiated=(1, 2),
        weight=1.5,
    ),
)
