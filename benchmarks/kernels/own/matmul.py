"""A tiled matrix product on any strides, which is its own backward pass."""

import torch
import triton
import triton.language as tl

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def jit(f):
    """One compile serves all sizes and strides."""
    return triton.jit(f, do_not_specialize={*f.__code__.co_varnames} - {*f.__annotations__})


@jit
def product(A, B, C, M, N, K, a0, a1, b0, b1, TILE: tl.constexpr):
    m = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    n = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros([TILE, TILE], tl.float32)
    for block in range(tl.cdiv(K, TILE)):
        k = block * TILE + tl.arange(0, TILE)
        a = tl.load(A + m * a0 + k[None, :] * a1, mask=(m < M) & (k[None, :] < K), other=0)
        b = tl.load(B + k[:, None] * b0 + n * b1, mask=(k[:, None] < K) & (n < N), other=0)
        total = (total + tl.dot(a, b, input_precision="ieee")).to(total.dtype)
    tl.store(C + m * N + n, total, mask=(m < M) & (n < N))


def multiply(a, b):
    (m, k), n = a.shape, b.shape[1]
    c, grid = a.new_empty(m, n), (triton.cdiv(m, 32), triton.cdiv(n, 32))
    product[grid](a, b, c, m, n, k, a.stride(0), a.stride(1), b.stride(0), b.stride(1), TILE=32)
    return c


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return multiply(a, b)

    @staticmethod
    def backward(ctx, g):
        a, b = ctx.saved_tensors
        return multiply(g, b.T), multiply(a.T, g)


kernel = Product.apply


def reference(a, b):
    return a @ b


def make_inputs():
    return [torch.randn(64, 64, dtype=torch.float16, requires_grad=True) for _ in range(2)]
