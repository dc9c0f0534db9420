"""Softmax with a running maximum."""

import torch
import triton
import triton.language as tl

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def jit(f):
    """One compile serves all sizes and strides."""
    return triton.jit(f, do_not_specialize={*f.__code__.co_varnames} - {*f.__annotations__})


@jit
def softmax(X, Y, cols, x0, x1, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    most = tl.full([1], -float("inf"), tl.float32)
    total = tl.zeros([1], tl.float32)
    for block in range(tl.cdiv(cols, BLOCK)):
        c = block * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(X + row * x0 + c * x1, mask=c < cols, other=-float("inf")).to(tl.float32)
        new = tl.maximum(most, tl.max(x, 0))
        total = (total * tl.exp(most - new) + tl.sum(tl.exp(x - new), 0)).to(total.dtype)
        most = new
    for block in range(tl.cdiv(cols, BLOCK)):
        c = block * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(X + row * x0 + c * x1, mask=c < cols).to(tl.float32)
        tl.store(Y + row * cols + c, tl.exp(x - most) / total, mask=c < cols)


def kernel(x):
    y = x.new_empty(x.shape)
    softmax[(len(x),)](x, y, x.shape[1], x.stride(0), x.stride(1), BLOCK=128)
    return y


def reference(x):
    return x.softmax(-1)


def make_inputs():
    return torch.randn(8, 512, dtype=torch.float16)
