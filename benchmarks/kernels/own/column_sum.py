"""The sum of each column, split among programs that add their parts with atomics."""

import torch
import triton
import triton.language as tl

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def jit(f):
    """One compile serves all sizes and strides."""
    return triton.jit(f, do_not_specialize={*f.__code__.co_varnames} - {*f.__annotations__})


@jit
def column_sum(X, OUT, rows, cols, x0, x1, TILE: tl.constexpr):
    c = tl.program_id(0) * TILE + tl.arange(0, TILE)
    total = tl.zeros([TILE], tl.float32)
    for block in range(tl.program_id(1), tl.cdiv(rows, 8), 2):
        r = block * 8 + tl.arange(0, 8)[:, None]
        x = tl.load(X + r * x0 + c * x1, mask=(r < rows) & (c[None, :] < cols), other=0)
        total = (total + tl.sum(x.to(tl.float32), 0)).to(total.dtype)
    tl.atomic_add(OUT + c, total.to(OUT.dtype.element_ty), mask=c < cols)


def kernel(x):
    rows, cols = x.shape
    out = x.new_zeros(cols, dtype=torch.float32)
    column_sum[(triton.cdiv(cols, 32), 2)](x, out, rows, cols, x.stride(0), x.stride(1), TILE=32)
    return out.to(x.dtype)


def reference(x):
    return x.sum(0)


def make_inputs():
    return torch.randn(64, 64, dtype=torch.float16)
