"""LayerNorm by Welford's method, with the input's gradient."""

import torch
import triton
import triton.language as tl

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def jit(f):
    """One compile serves all sizes and strides."""
    return triton.jit(f, do_not_specialize={*f.__code__.co_varnames} - {*f.__annotations__})


@jit
def forward(X, W, B, Y, STATS, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    mean = tl.zeros([1], tl.float32)
    squares = tl.zeros([1], tl.float32)
    for block in range(tl.cdiv(cols, BLOCK)):
        c = block * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(X + row * cols + c, mask=c < cols, other=0).to(tl.float32)
        size = tl.minimum(cols - block * BLOCK, BLOCK)
        own = tl.sum(x, 0) / size
        gap, share = own - mean, size / (block * BLOCK + size)
        spread = tl.sum(tl.where(c < cols, (x - own) * (x - own), 0), 0)
        squares = (squares + spread + gap * gap * block * BLOCK * share).to(squares.dtype)
        mean = (mean + gap * share).to(mean.dtype)
    r = 1 / tl.sqrt(squares.to(STATS.dtype.element_ty) / cols + 1e-5)
    tl.store(STATS + 2 * row + tl.arange(0, 1), mean)
    tl.store(STATS + 2 * row + tl.arange(1, 2), r)
    for block in range(tl.cdiv(cols, BLOCK)):
        c = block * BLOCK + tl.arange(0, BLOCK)
        inside = c < cols
        unit = (tl.load(X + row * cols + c, mask=inside) - mean) * r
        y = unit * tl.load(W + c, mask=inside) + tl.load(B + c, mask=inside)
        tl.store(Y + row * cols + c, y, mask=inside)


@jit
def backward(X, W, STATS, G, DX, cols, BLOCK: tl.constexpr):
    row, c = tl.program_id(0), tl.arange(0, BLOCK)
    inside = c < cols
    mean, r = tl.load(STATS + 2 * row), tl.load(STATS + 2 * row + 1)
    unit = (tl.load(X + row * cols + c, mask=inside, other=0) - mean) * r
    g = tl.load(G + row * cols + c, mask=inside, other=0).to(tl.float32)
    gw = g * tl.load(W + c, mask=inside, other=0)
    dx = r * (gw - (tl.sum(gw, 0) + unit * tl.sum(gw * unit, 0)) / cols)
    tl.store(DX + row * cols + c, dx, mask=inside)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, b):
        x, w, b = x.contiguous(), w.contiguous(), b.contiguous()
        y, stats = torch.empty_like(x), x.new_empty(len(x), 2, dtype=torch.float32)
        forward[(len(x),)](x, w, b, y, stats, x.shape[1], BLOCK=128)
        ctx.save_for_backward(x, w, stats)
        return y

    @staticmethod
    def backward(ctx, g):
        x, w, stats = ctx.saved_tensors
        dx, cols = torch.empty_like(x), x.shape[1]
        backward[(len(x),)](x, w, stats, g.contiguous(), dx, cols, triton.next_power_of_2(cols))
        return dx, None, None


kernel = LayerNorm.apply


def reference(x, w, b):
    return torch.nn.functional.layer_norm(x, w.shape, w, b)


def make_inputs():
    return torch.randn(16, 256, requires_grad=True), torch.randn(256), torch.randn(256)
