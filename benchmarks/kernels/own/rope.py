"""Rotary embeddings, in place."""

import torch
import triton
import triton.language as tl

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def jit(f):
    """One compile serves all sizes and strides."""
    return triton.jit(f, do_not_specialize={*f.__code__.co_varnames} - {*f.__annotations__})


@jit
def rotate(X, COS, SIN, half, x0, x1, x2, BLOCK: tl.constexpr):
    position, c = tl.program_id(0), tl.arange(0, BLOCK)
    inside = c < half
    first = X + tl.program_id(1) * x0 + position * x1 + c * x2
    a = tl.load(first, mask=inside).to(tl.float32)
    b = tl.load(first + half * x2, mask=inside).to(tl.float32)
    cos = tl.load(COS + position * half + c, mask=inside)
    sin = tl.load(SIN + position * half + c, mask=inside)
    tl.store(first, a * cos - b * sin, mask=inside)
    tl.store(first + half * x2, b * cos + a * sin, mask=inside)


def kernel(x, cos, sin):
    (length, half), strides = cos.shape, (x.stride(0), x.stride(1), x.stride(2))
    block = triton.next_power_of_2(half)
    rotate[(length, len(x))](x, cos.contiguous(), sin.contiguous(), half, *strides, block)
    return x


def reference(x, cos, sin):
    a, b = x.unflatten(-1, (2, -1)).unbind(-2)
    return x.copy_(torch.cat([a * cos - b * sin, b * cos + a * sin], -1))


def make_inputs():
    angles = torch.rand(16, 32) * 6
    return torch.randn(4, 16, 64), angles.cos(), angles.sin()
