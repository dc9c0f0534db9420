"""A lookup of rows, whose backward pass scatters with atomics."""

import torch
import triton
import triton.language as tl

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def jit(f):
    """One compile serves all sizes and strides."""
    return triton.jit(f, do_not_specialize={*f.__code__.co_varnames} - {*f.__annotations__})


@jit
def forward(TABLE, IDS, OUT, cols, t0, t1, BLOCK: tl.constexpr):
    row, c = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(TABLE + tl.load(IDS + row) * t0 + c * t1, mask=c < cols)
    tl.store(OUT + row * cols + c, x, mask=c < cols)


@jit
def backward(G, IDS, OUT, cols, BLOCK: tl.constexpr):
    row, c = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(G + row * cols + c, mask=c < cols).to(OUT.dtype.element_ty)
    tl.atomic_add(OUT + tl.load(IDS + row) * cols + c, g, mask=c < cols)


class Embedding(torch.autograd.Function):
    @staticmethod
    def forward(ctx, table, ids):
        ids, ctx.shape, cols = ids.contiguous(), table.shape, table.shape[1]
        out, grid = table.new_empty(len(ids), cols), (len(ids), triton.cdiv(cols, 64))
        forward[grid](table, ids, out, cols, table.stride(0), table.stride(1), BLOCK=64)
        ctx.save_for_backward(ids)
        return out

    @staticmethod
    def backward(ctx, g):
        (ids,), cols = ctx.saved_tensors, ctx.shape[1]
        out = g.new_zeros(ctx.shape, dtype=torch.float32)
        backward[(len(ids), triton.cdiv(cols, 64))](g.contiguous(), ids, out, cols, BLOCK=64)
        return out.to(g.dtype), None


kernel = Embedding.apply


def reference(table, ids):
    return table[ids]


def make_inputs():
    return torch.randn(100, 64, requires_grad=True), torch.randint(100, (32,))
