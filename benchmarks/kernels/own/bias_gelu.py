"""A bias and the tanh form of GELU, in tiles, on any strides."""

import torch
import triton
import triton.language as tl

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def jit(f):
    """One compile serves all sizes and strides."""
    return triton.jit(f, do_not_specialize={*f.__code__.co_varnames} - {*f.__annotations__})


@jit
def bias_gelu(X, B, OUT, rows, cols, x0, x1, b0, TILE: tl.constexpr):
    r = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    c = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    inside = (r < rows) & (c < cols)
    x = tl.load(X + r * x0 + c * x1, mask=inside).to(tl.float32)
    x += tl.load(B + c * b0, mask=c < cols).to(tl.float32)
    inner = 0.7978845608028654 * (x + 0.044715 * x * x * x)
    tl.store(OUT + r * cols + c, x * tl.sigmoid(2 * inner), mask=inside)


def kernel(x, bias):
    rows, cols = x.shape
    out = x.new_empty(rows, cols)
    grid = triton.cdiv(rows, 32), triton.cdiv(cols, 32)
    bias_gelu[grid](x, bias, out, rows, cols, x.stride(0), x.stride(1), bias.stride(0), TILE=32)
    return out


def reference(x, bias):
    return torch.nn.functional.gelu(x + bias, approximate="tanh")


def make_inputs():
    return torch.randn(64, 128), torch.randn(128)
