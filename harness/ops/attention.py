"""Scaled dot-product attention."""

import math

from fusecheck.ops.composite import narrowed, widened
from fusecheck.ops.layer import layer
from fusecheck.ops.record import Described, Emit


def _attention(
    emit: Emit,
    query: Described,
    key: Described,
    value: Described,
    *masks: Described,
    is_causal: bool,
) -> tuple[str, ...]:
    last, rows = query.rank - 1, widened(emit, query)
    width = emit("sum", emit("full_like", rows, 1), dims=(last,), keepdim=True)
    columns = emit("transpose", widened(emit, key), dim0=key.rank - 2, dim1=key.rank - 1)
    scores = emit("mul", emit("matmul", rows, columns), emit("rsqrt", width))
    # Masks are added, as in eager, so that they hide no NaN.
    if is_causal:
        scores = emit("add", scores, emit("triu", emit("full_like", scores, -math.inf), diagonal=1))
    for mask in masks:
        if mask.dtype == "bool":
            bias = emit("where", mask.name, emit("full_like", scores, 0), -math.inf)
        else:
            bias = widened(emit, mask)
        scores = emit("add", scores, bias)
    # The operands broadcast.
    last = max(x.rank for x in (query, key, *masks)) - 1
    weights = emit("softmax", scores, dim=last)
    if masks:
        # A query that may attend to nothing gives zeros.
        hidden = emit("eq", emit("amax", scores, dims=(last,), keepdim=True), -math.inf)
        weights = emit("where", hidden, 0, weights)
    # Fused kernels round the weights to a half type.
    return (emit("matmul", narrowed(emit, weights, value), value.name),)


OPS = (
    layer(
        "scaled_dot_product_attention",
        "scaled_dot_product_attention({0}, {1}, {2}, attn_mask={3}, is_causal={is_causal})",
        "attention",
        _attention,
        optional=1,
        weight=2.5,
    ),
)
