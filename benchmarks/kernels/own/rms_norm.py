"""RMSNorm, whose backward pass adds up the weight's gradient with atomics."""

import torch
import triton
import triton.language as tl

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def jit(f):
    """One compile serves all sizes and strides."""
    return triton.jit(f, do_not_specialize={*f.__code__.co_varnames} - {*f.__annotations__})


@jit
def forward(X, W, Y, R, cols, x0, x1, eps, BLOCK: tl.constexpr):
    row, c = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(X + row * x0 + c * x1, mask=c < cols, other=0).to(tl.float32)
    r = 1 / tl.sqrt((tl.sum(x * x, 0) / cols).to(R.dtype.element_ty) + eps)
    tl.store(R + row, r)
    tl.store(Y + row * cols + c, x * r * tl.load(W + c, mask=c < cols), mask=c < cols)


@jit
def backward(X, W, R, G, DX, DW, cols, x0, x1, BLOCK: tl.constexpr):
    row, c = tl.program_id(0), tl.arange(0, BLOCK)
    inside = c < cols
    r = tl.load(R + row)
    unit = tl.load(X + row * x0 + c * x1, mask=inside, other=0).to(tl.float32) * r
    g = tl.load(G + row * cols + c, mask=inside, other=0).to(tl.float32)
    gw = g * tl.load(W + c, mask=inside, other=0)
    tl.store(DX + row * cols + c, r * (gw - unit * tl.sum(gw * unit, 0) / cols), mask=inside)
    tl.atomic_add(DW + c, g * unit, mask=inside)


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, eps):
        (rows, cols), w = x.shape, w.contiguous()
        y, r = x.new_empty(rows, cols), x.new_empty(rows, dtype=torch.float32)
        block = triton.next_power_of_2(cols)
        forward[(rows,)](x, w, y, r, cols, x.stride(0), x.stride(1), eps, block)
        ctx.save_for_backward(x, w, r)
        return y

    @staticmethod
    def backward(ctx, g):
        x, w, r = ctx.saved_tensors
        (rows, cols), g = x.shape, g.contiguous()
        dx, dw = x.new_empty(rows, cols), x.new_zeros(cols, dtype=torch.float32)
        block = triton.next_power_of_2(cols)
        backward[(rows,)](x, w, r, g, dx, dw, cols, x.stride(0), x.stride(1), block)
        return dx, dw.to(w.dtype), None


kernel = RMSNorm.apply


def reference(x, w, eps):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * w).to(x.dtype)


def make_inputs():
    how = {"dtype": torch.bfloat16, "requires_grad": True}
    return torch.randn(16, 256, **how), torch.randn(256, **how), 1e-6
