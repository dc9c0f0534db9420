"""Softmax with a row in one block, and its backward pass."""

import torch
import triton
import triton.language as tl

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def jit(f):
    """One compile serves all sizes and strides."""
    return triton.jit(f, do_not_specialize={*f.__code__.co_varnames} - {*f.__annotations__})


@triton.jit
def forward(X, Y, cols, x0, x1, BLOCK: tl.constexpr):
    row, c = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(X + row * x0 + c * x1, mask=c < cols, other=-float("inf")).to(tl.float32)
    e = tl.exp(x - tl.max(x, 0))
    tl.store(Y + row * cols + c, e / tl.sum(e, 0), mask=c < cols)


@jit
def backward(Y, G, DX, cols, g0, g1, BLOCK: tl.constexpr):
    row, c = tl.program_id(0), tl.arange(0, BLOCK)
    y = tl.load(Y + row * cols + c, mask=c < cols, other=0).to(tl.float32)
    g = tl.load(G + row * g0 + c * g1, mask=c < cols, other=0).to(tl.float32)
    tl.store(DX + row * cols + c, y * (g - tl.sum(y * g, 0)), mask=c < cols)


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        rows, cols = x.shape
        y = x.new_empty(rows, cols)
        forward[(rows,)](x, y, cols, x.stride(0), x.stride(1), triton.next_power_of_2(cols))
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, g):
        (y,) = ctx.saved_tensors
        (rows, cols), dx = y.shape, torch.empty_like(y)
        backward[(rows,)](y, g, dx, cols, g.stride(0), g.stride(1), triton.next_power_of_2(cols))
        return dx


kernel = Softmax.apply


def reference(x):
    return x.softmax(-1)


def make_inputs():
    return torch.randn(16, 128, requires_grad=True)
