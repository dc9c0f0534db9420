"""silu(a) * b, with its backward pass."""

import torch
import triton
import triton.language as tl

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def jit(f):
    """One compile serves all sizes and strides."""
    return triton.jit(f, do_not_specialize={*f.__code__.co_varnames} - {*f.__annotations__})


@jit
def forward(A, B, OUT, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(A + i, mask=i < n).to(tl.float32)
    b = tl.load(B + i, mask=i < n).to(tl.float32)
    tl.store(OUT + i, a * tl.sigmoid(a) * b, mask=i < n)


@jit
def backward(A, B, G, DA, DB, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < n
    a = tl.load(A + i, mask=inside).to(tl.float32)
    b = tl.load(B + i, mask=inside).to(tl.float32)
    g = tl.load(G + i, mask=inside).to(tl.float32)
    s = tl.sigmoid(a)
    tl.store(DA + i, g * b * s * (1 + a * (1 - s)), mask=inside)
    tl.store(DB + i, g * a * s, mask=inside)


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        a, b = a.contiguous(), b.contiguous()
        ctx.save_for_backward(a, b)
        out = torch.empty_like(a)
        forward[(triton.cdiv(a.numel(), 512),)](a, b, out, a.numel(), BLOCK=512)
        return out

    @staticmethod
    def backward(ctx, g):
        a, b = ctx.saved_tensors
        da, db, n = torch.empty_like(a), torch.empty_like(b), a.numel()
        backward[(triton.cdiv(n, 512),)](a, b, g.contiguous(), da, db, n, BLOCK=512)
        return da, db


kernel = SwiGLU.apply


def reference(a, b):
    return torch.nn.functional.silu(a) * b


def make_inputs():
    return torch.randn(16, 256, requires_grad=True), torch.randn(16, 256, requires_grad=True)
