"""Adam's update, in place, on any strides."""

import torch
import triton
import triton.language as tl

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def jit(f):
    """One compile serves all sizes and strides."""
    return triton.jit(f, do_not_specialize={*f.__code__.co_varnames} - {*f.__annotations__})


@jit
def step(P, G, M, V, n, p0, g0, m0, v0, rate, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < n
    g = tl.load(G + i * g0, mask=inside).to(tl.float32)
    m = 0.9 * tl.load(M + i * m0, mask=inside).to(tl.float32) + 0.1 * g
    v = 0.999 * tl.load(V + i * v0, mask=inside).to(tl.float32) + 0.001 * g * g
    p = tl.load(P + i * p0, mask=inside) - rate * m / (tl.sqrt(v) + 1e-4)
    tl.store(M + i * m0, m, mask=inside)
    tl.store(V + i * v0, v, mask=inside)
    tl.store(P + i * p0, p, mask=inside)


def kernel(p, g, m, v, rate):
    strides = p.stride(0), g.stride(0), m.stride(0), v.stride(0)
    step[(triton.cdiv(len(p), 256),)](p, g, m, v, len(p), *strides, rate, BLOCK=256)


def reference(p, g, m, v, rate):
    m.mul_(0.9).add_(g, alpha=0.1)
    v.mul_(0.999).addcmul_(g, g, value=0.001)
    p.addcdiv_(m, v.sqrt() + 1e-4, value=-rate)


def make_inputs():
    return torch.randn(1024), torch.randn(1024), torch.randn(1024), torch.rand(1024), 0.01
