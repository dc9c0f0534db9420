"""Loss functions."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fusecheck.ir.dtypes import FLOAT, HALF
from fusecheck.ops.layer import REARRANGED_ULPS, layer
from fusecheck.ops.record import Described, Emit, Op


def _squared(emit: Emit, x: str, target: str) -> str:
    return emit("square", emit("sub", x, target))


def _absolute(emit: Emit, x: str, target: str) -> str:
    return emit("abs", emit("sub", x, target))


def _huber(emit: Emit, x: str, target: str, delta: float) -> str:
    distance = _absolute(emit, x, target)
    near = emit("mul", emit("square", distance), 0.5)
    far = emit("mul", emit("sub", distance, delta / 2), delta)
    return emit("where", emit("lt", distance, delta), near, far)


def _smooth_l1(emit: Emit, x: str, target: str, beta: float) -> str:
    distance = _absolute(emit, x, target)
    near = emit("div", emit("square", distance), 2 * beta)
    return emit("where", emit("lt", distance, beta), near, emit("sub", distance, beta / 2))


def _logistic(emit: Emit, x: str, target: str) -> str:
    tail = emit("log1p", emit("exp", emit("neg", emit("abs", x))))
    log_sigmoid = emit("sub", emit("neg", emit("relu", emit("neg", x))), tail)
    return emit("sub", emit("mul", emit("sub", 1, target), x), log_sigmoid)


def _reduced(
    each: Callable[..., str],
    emit: Emit,
    x: Described,
    target: Described,
    reduction: str,
    **attrs: float,
) -> tuple[str, ...]:
    # Eager promotes a bool here, which `sub` refuses to.
    first, second = (
        emit("to", one.name, dtype=other.dtype) if one.dtype == "bool" else one.name
        for one, other in ((x, target), (target, x))
    )
    losses = each(emit, first, second, **attrs)
    if reduction == "none":
        return (losses,)
    return (emit(reduction, losses, dims=tuple(range(max(x.rank, target.rank))), keepdim=False),)


def _nll(
    emit: Emit,
    x: Described,
    target: Described,
    *weight: Described,
    ignore_index: int,
    reduction: str,
) -> tuple[str, ...]:
    picked = emit("take_along_dim", x.name, emit("unsqueeze", target.name, dim=1), dim=1)
    losses = emit("neg", emit("squeeze", picked, dim=1))
    if weight:
        flat = emit("flatten", target.name, start=0, end=target.rank - 1)
        # Eager takes weights of any shape that has one for each class.
        (each,) = (w.name if w.rank == 1 else emit("reshape", w.name, shape=(-1,)) for w in weight)
        shares = emit("reshape_as", emit("index_select", each, flat, dim=0), target.name)
        losses = emit("mul", losses, shares)
    else:
        shares = emit("full_like", losses, 1)
    counted = emit("ne", target.name, ignore_index)
    losses = emit("where", counted, losses, 0)
    if reduction == "none":
        return (losses,)
    total = partial(emit, "sum", dims=tuple(range(target.rank)), keepdim=False)
    if reduction == "sum":
        return (total(losses),)
    return (emit("div", total(losses), total(emit("where", counted, shares, 0))),)


def _cross_entropy(emit: Emit, x: Described, *others: Described, **attrs: Any) -> tuple[str, ...]:
    return _nll(emit, x._replace(name=emit("log_softmax", x.name, dim=1)), *others, **attrs)


_loss = partial(layer, choices={"reduction": ("mean", "sum", "none")})


def _elementwise(name: str, each: Callable[..., str], knee: str = "", **more: Any) -> Op:
    """`knee` names the attribute at which the loss turns from quadratic to linear."""
    extra = f", {knee}={{{knee}}}" if knee else ""
    call = f"{name}({{0}}, {{1}}, reduction={{reduction}}{extra})"
    floats = {knee: (1.0, 0.5, 2.0)} if knee else {}
    return _loss(
        name, call, "elementwise_loss", partial(_reduced, each), floats=floats, weight=0.6, **more
    )


def _class_loss(name: str, decomposition: Callable[..., tuple[str, ...]], prefix: str) -> Op:
    call = name + "({0}, {1}, weight={2}, ignore_index={ignore_index}, reduction={reduction})"
    # Eager sums these in the half type itself, which is why autocast runs them in float32.
    return _loss(
        name,
        call,
        "class_loss",
        decomposition,
        prefix,
        dtypes=FLOAT - HALF,
        optional=1,
        indices=(1,),
        indexed_axis=1,
        undifferentiated=(2,),
    )


OPS = (
    _elementwise("mse_loss", _squared),
    _elementwise("l1_loss", _absolute),
    _elementwise("smooth_l1_loss", _smooth_l1, "beta"),
    _elementwise("huber_loss", _huber, "delta"),
    _elementwise("binary_cross_entropy_with_logits", _logistic, operand_ulps=REARRANGED_ULPS),
    _class_loss("nll_loss", _nll, "aten."),
    _class_loss("cross_entropy", _cross_entropy, ""),
)
