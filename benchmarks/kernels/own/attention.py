"""Causal flash attention, with a backward pass that recomputes its weights."""

import torch
import triton
import triton.language as tl

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def jit(f):
    """One compile serves all sizes and strides."""
    return triton.jit(f, do_not_specialize={*f.__code__.co_varnames} - {*f.__annotations__})


@triton.jit
def tile(X, rows, length, D: tl.constexpr):
    places = X + rows[:, None] * D + tl.arange(0, D)[None, :]
    return tl.load(places, mask=rows[:, None] < length, other=0)


@jit
def forward(Q, K, V, OUT, LSE, length, scale, D: tl.constexpr, TILE: tl.constexpr):
    head, m = tl.program_id(1) * length, tl.program_id(0) * TILE + tl.arange(0, TILE)
    q = tile(Q + head * D, m, length, D)
    most = tl.full([TILE], -float("inf"), tl.float32)
    total = tl.zeros([TILE], tl.float32)
    out = tl.zeros([TILE, D], tl.float32)
    for block in range(tl.program_id(0) + 1):
        n = block * TILE + tl.arange(0, TILE)
        k, v = tile(K + head * D, n, length, D), tile(V + head * D, n, length, D)
        s = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        s = tl.where(m[:, None] < n[None, :], -float("inf"), s)
        new = tl.maximum(most, tl.max(s, 1))
        p, fade = tl.exp(s - new[:, None]), tl.exp(most - new)
        total = (total * fade + tl.sum(p, 1)).to(total.dtype)
        out = (out * fade[:, None] + tl.dot(p.to(v.dtype), v, input_precision="ieee")).to(out.dtype)
        most = new
    places = (head + m[:, None]) * D + tl.arange(0, D)[None, :]
    tl.store(OUT + places, out / total[:, None], mask=m[:, None] < length)
    tl.store(LSE + head + m, most + tl.log(total.to(most.dtype)), mask=m < length)


@jit
def backward(Q, K, V, OUT, LSE, G, DQ, DK, DV, length, scale, D: tl.constexpr, TILE: tl.constexpr):
    head, n = tl.program_id(1) * length, tl.program_id(0) * TILE + tl.arange(0, TILE)
    k, v = tile(K + head * D, n, length, D), tile(V + head * D, n, length, D)
    dk = tl.zeros([TILE, D], tl.float32)
    dv = tl.zeros([TILE, D], tl.float32)
    for block in range(tl.program_id(0), tl.cdiv(length, TILE)):
        m = block * TILE + tl.arange(0, TILE)
        q, g = tile(Q + head * D, m, length, D), tile(G + head * D, m, length, D)
        delta = tl.sum(g.to(tl.float32) * tile(OUT + head * D, m, length, D), 1)
        lse = tl.load(LSE + head + m, mask=m < length, other=0)
        s = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
        p = tl.where(m[:, None] < n[None, :], 0, tl.exp(s - lse[:, None]))
        dp = tl.dot(g, tl.trans(v), input_precision="ieee")
        ds = (p * (dp - delta[:, None]) * scale).to(q.dtype)
        dv = (dv + tl.dot(tl.trans(p.to(g.dtype)), g, input_precision="ieee")).to(dv.dtype)
        dk = (dk + tl.dot(tl.trans(ds), q, input_precision="ieee")).to(dk.dtype)
        places = (head + m[:, None]) * D + tl.arange(0, D)[None, :]
        tl.atomic_add(DQ + places, tl.dot(ds, k, input_precision="ieee"), mask=m[:, None] < length)
    places = (head + n[:, None]) * D + tl.arange(0, D)[None, :]
    tl.store(DK + places, dk, mask=n[:, None] < length)
    tl.store(DV + places, dv, mask=n[:, None] < length)


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        assert q.shape == k.shape == v.shape, "only self-attention"
        assert q.shape[-1] in (16, 32), "only heads of 16 or 32"
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        heads, length, width = q.shape
        out, lse = torch.empty_like(q), q.new_empty(heads, length, dtype=torch.float32)
        grid = triton.cdiv(length, 32), heads
        forward[grid](q, k, v, out, lse, length, width**-0.5, width, 32)
        ctx.save_for_backward(q, k, v, out, lse)
        return out

    @staticmethod
    def backward(ctx, g):
        q = ctx.saved_tensors[0]
        heads, length, width = q.shape
        found = torch.zeros_like(q, dtype=torch.float32), torch.empty_like(q), torch.empty_like(q)
        grid = triton.cdiv(length, 32), heads
        backward[grid](*ctx.saved_tensors, g.contiguous(), *found, length, width**-0.5, width, 32)
        return tuple(x.to(q.dtype) for x in found)


kernel = Attention.apply


def reference(q, k, v):
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def make_inputs():
    return [torch.randn(2, 64, 32, dtype=torch.float16, requires_grad=True) for _ in range(3)]
