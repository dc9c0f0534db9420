"""Each row's cross entropy, with ignored rows and a backward pass."""

import torch
import triton
import triton.language as tl

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def jit(f):
    """One compile serves all sizes and strides."""
    return triton.jit(f, do_not_specialize={*f.__code__.co_varnames} - {*f.__annotations__})


@jit
def forward(X, T, LOSS, LSE, cols, x0, x1, t0, BLOCK: tl.constexpr):
    row, c = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(X + row * x0 + c * x1, mask=c < cols, other=-float("inf")).to(tl.float32)
    most, target = tl.max(x, 0), tl.load(T + row * t0)
    lse = most + tl.log(tl.sum(tl.exp(x - most), 0))
    chosen = tl.load(X + row * x0 + target * x1, mask=target != -100)
    tl.store(LSE + row, lse)
    tl.store(LOSS + row, tl.where(target != -100, lse - chosen, 0))


@jit
def backward(X, T, LSE, G, DX, cols, x0, x1, t0, g0, BLOCK: tl.constexpr):
    row, c = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + row * x0 + c * x1, mask=c < cols).to(tl.float32)
    target = tl.load(T + row * t0)
    g = tl.load(G + row * g0, mask=target != -100, other=0)
    tl.store(
        DX + row * cols + c, g * (tl.exp(x - tl.load(LSE + row)) - (c == target)), mask=c < cols
    )


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, target):
        rows, cols = x.shape
        loss, lse = x.new_empty(rows), x.new_empty(rows, dtype=torch.float32)
        strides = x.stride(0), x.stride(1), target.stride(0)
        forward[(rows,)](x, target, loss, lse, cols, *strides, triton.next_power_of_2(cols))
        ctx.save_for_backward(x, target, lse)
        return loss

    @staticmethod
    def backward(ctx, g):
        x, target, lse = ctx.saved_tensors
        (rows, cols), dx = x.shape, x.new_empty(x.shape)
        strides = x.stride(0), x.stride(1), target.stride(0), g.stride(0)
        backward[(rows, triton.cdiv(cols, 128))](x, target, lse, g, dx, cols, *strides, BLOCK=128)
        return dx, None


kernel = CrossEntropy.apply


def reference(x, target):
    return torch.nn.functional.cross_entropy(x, target, reduction="none")


def make_inputs():
    target = torch.randint(256, (32,))
    target[::8] = -100
    return torch.randn(32, 256, requires_grad=True), target
