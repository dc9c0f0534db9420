"""A pointwise sum over flat copies."""

import torch
import triton
import triton.language as tl

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


@triton.jit
def add(X, Y, OUT, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < n
    tl.store(OUT + i, tl.load(X + i, mask=inside) + tl.load(Y + i, mask=inside), mask=inside)


def kernel(x, y):
    x, y = x.contiguous(), y.contiguous()
    out = torch.empty_like(x)
    add[(triton.cdiv(x.numel(), 1024),)](x, y, out, x.numel(), BLOCK=1024)
    return out


def reference(x, y):
    return x + y


def make_inputs():
    return torch.randn(32, 128), torch.randn(32, 128)
