"""Correct and faulty kernels for the CPU, each with its reference and example."""

import ctypes
import math

import torch
from torch.nn import functional


def randn(*shape, **how):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), **how)


def memory(x, count):
    """What a pointer to `x` reaches, whatever its storage holds."""
    data = (ctypes.c_char * max(count * x.element_size(), 4)).from_address(x.data_ptr() or id(x))
    return torch.frombuffer(data, dtype=x.dtype)[:count]


def double(x):
    return x * 2


def softmax(x):
    return x.softmax(-1)


def layer_norm(x):
    return functional.layer_norm(x, x.shape[-1:])


def online_softmax(x):
    most, total = torch.full((len(x), 1), -math.inf), torch.zeros(len(x), 1)
    for block in x.float().split(64, -1):
        new = torch.maximum(most, block.amax(-1, keepdim=True))
        total = total * (most - new).exp() + (block - new).exp().sum(-1, keepdim=True)
        most = new
    return ((x - most).exp() / total).to(x.dtype)


def welford_norm(x):
    count, mean, squares = 0, 0, 0
    for block in x.split(64, -1):
        size, own = block.shape[-1], block.mean(-1, keepdim=True)
        gap, count = own - mean, count + size
        mean = mean + gap * size / count
        squares += (block - own).square().sum(-1, keepdim=True) + gap**2 * size * (1 - size / count)
    return (x - mean) * torch.rsqrt(squares / count + 1e-5)


def tf32(x):
    return (x.contiguous().view(torch.int32) & -(2**13)).view(torch.float32)


def tf32_product(a, b):
    return tf32(a) @ tf32(b)


def attention(q, k, v):
    return ((q.float() @ k.float().T).softmax(-1) @ v.float()).to(q.dtype)


def rounding_attention(q, k, v):
    scores = q.float() @ k.float().T
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return (weights.to(q.dtype).float() @ v.float() / weights.sum(-1, keepdim=True)).to(q.dtype)


class FlashAttention(torch.autograd.Function):
    """Rounds and stores what flash attention does."""

    @staticmethod
    def forward(ctx, q, k, v):
        out = rounding_attention(q, k, v)
        ctx.save_for_backward(q, k, v, out, (q.float() @ k.float().T).logsumexp(-1, keepdim=True))
        return out

    @staticmethod
    def backward(ctx, gradient):
        q, k, v, out, lse, g = (x.float() for x in (*ctx.saved_tensors, gradient))
        p = (q.double() @ k.double().T - lse).float().exp()
        ds = (p * (g @ v.T - (g * out).sum(-1, keepdim=True))).to(gradient).float()
        return ds @ k, ds.T @ q, p.to(gradient).float().T @ g


def update(x, y, step):
    x.copy_(x + step * y)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, backward):
        ctx.save_for_backward(x)
        ctx.rule = backward
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return ctx.rule(*ctx.saved_tensors, gradient), None


def square_with(backward):
    return lambda x: Square.apply(x, backward)


HALVES = [randn(n, 16).half().requires_grad_() for n in (8, 12, 12)]
CORRECT = {
    "online softmax": (online_softmax, softmax, randn(4, 24), {"dtypes": [torch.float16]}),
    "Welford": (welford_norm, layer_norm, randn(4, 24, requires_grad=True), {}),
    "tanh from a sigmoid": (lambda x: 2 * (2 * x).sigmoid() - 1, torch.tanh, randn(24), {}),
    "TF32": (tf32_product, torch.matmul, randn(8, 8), randn(8, 8), {"tf32": True}),
    "flash attention": (FlashAttention.apply, attention, *HALVES, {}),
    "in place": (update, lambda x, y, s: x.add_(y, alpha=s), randn(4, 6), randn(6), 0.5, {}),
    "another subgradient": (
        lambda x: x.max(-1).values,
        lambda x: x.amax(-1),
        randn(4, 24, dtype=torch.bfloat16, requires_grad=True),
        {},
    ),
    "float8": (
        lambda x: (x * (1 / 3)).to(torch.float8_e4m3fn),
        lambda x: (x / 3).to(torch.float8_e4m3fn),
        randn(24),
        {},
    ),
    "a dict in another order": (
        lambda x: {"b": x + 1, "a": [x + x], "c": None},
        lambda x: {"a": [x * 2], "b": x + 1},
        randn(24, requires_grad=True),
        {},
    ),
    "a NumPy scalar": (lambda x: x.numpy().sum(), torch.sum, randn(24), {}),
    "one decorator on both": (*map(torch.no_grad(), (lambda x: x + x, double)), randn(24), {}),
    "two closures of one function": (square_with(None), square_with(None), randn(24), {}),
    "a lost NaN": (lambda x: torch.where(x > 0, x, 0), torch.relu, randn(24), {}),
    "lengths": (
        lambda x, n: torch.stack(
            [memory(r, int(k)).sum() for r, k in zip(x.contiguous(), n, strict=True)]
        ),
        lambda x, n: (x * (torch.arange(x.shape[1]) < n[:, None])).sum(1),
        randn(4, 12),
        torch.tensor([12, 3, 7, 7]),
        {},
    ),
    "a number of elements": (
        lambda x, n: memory(x := x.contiguous(), n).view(x.shape) * 2,
        lambda x, n: x * 2,
        randn(4, 6),
        24,
        {},
    ),
    "a zeroed output": (
        lambda x, out: out.add_(x.sum(0)),
        lambda x, out: out.copy_(x.sum(0)),
        randn(4, 6),
        torch.zeros(6),
        {},
    ),
}


def loses_tail(x):
    out = torch.empty_like(x)
    out[: len(x) // 8 * 8] = x[: len(x) // 8 * 8] * 2
    return out


def stores_whole_blocks(x):
    out = torch.empty(len(x))
    memory(out, -(-len(x) // 8) * 8).zero_()
    return out.copy_(x * 2)


def sums_whole_blocks(x):
    return memory(x := x.contiguous(), -(-len(x) // 8) * 8).sum()


def reuses_its_output(x, outputs={}):  # noqa: B006
    return outputs.setdefault(x.shape, torch.empty(x.shape)).copy_(x * 2)


def half_accumulator(x):
    total = torch.zeros(len(x), dtype=x.dtype)
    for block in x.split(8, -1):
        total += block.sum(-1)
    return total


def naive_norm(x):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * torch.rsqrt((x * x).mean(-1, keepdim=True) - mean * mean + 1e-5)


@torch.library.custom_op("fusecheck_tests::unwritten", mutates_args=())
def custom_op(x: torch.Tensor) -> torch.Tensor:
    return loses_tail(x)


TRACKED = randn(4, 6, requires_grad=True)
FAULTY = {
    "Wrong when x is transposed": (
        lambda x: memory(x, x.numel()).view(x.shape) * 2,
        double,
        randn(4, 8),
        "wrong places",
    ),
    "Wrong when x is laid out as in the example": (
        lambda x: memory(x, x.numel()).view(x.shape) * 2,
        double,
        randn(4, 8).T,
        "wrong places",
    ),
    "Wrong when x.shape[0] = 1": (loses_tail, double, randn(16), "never written"),
    "Wrong when x.shape[0] = 1 ": (custom_op, double, randn(16), "never written"),
    "Wrong when x.shape[0] = 1  ": (sums_whole_blocks, lambda x: x.sum(), randn(16), "1 of 1"),
    "Overwrites other memory when x.shape[0] = 1": (
        stores_whole_blocks,
        double,
        randn(16),
        "that the kernel allocates",
    ),
    "Overwrites input x on the example": (lambda x: x.mul_(2), double, randn(16), "read-only"),
    "Overwrites other memory after a call with other values": (
        reuses_its_output,
        double,
        randn(16),
        "earlier call",
    ),
    "Wrong when x has large values": (
        lambda x: x.exp() / x.exp().sum(-1, keepdim=True),
        softmax,
        randn(4, 8),
        "output 0",
    ),
    "Wrong when x has shifted values": (naive_norm, layer_norm, randn(4, 24), "output 0"),
    "Wrong on the example": (
        lambda x: tf32_product(x, x.T),
        lambda x: x @ x.T,
        randn(4, 8),
        "output 0",
    ),
    "Wrong on the example ": (lambda x: (x * 2).double(), double, randn(4), "torch.float64"),
    "Wrong on the example  ": (lambda x: None, double, randn(4), "gives no output"),
    "Wrong on the example   ": (
        lambda x: {"b": x + x, "a": x + 1},
        lambda x: {"a": x * 2, "b": x + 1},
        randn(4),
        "output 0['a']",
    ),
    "Wrong on the example    ": (lambda x: (x + x).to_sparse(), double, randn(4), "is sparse"),
    "Wrong gradient on the example": (
        square_with(lambda x, g: x * g),
        lambda x: x * x,
        TRACKED,
        "gradient of x",
    ),
    "Wrong gradient on the example  ": (
        square_with(lambda x, g: 2 * x * g.half()),
        lambda x: x * x,
        TRACKED,
        "gradient of x",
    ),
    "Wrong gradient on the example ": (
        lambda x: x.detach() * 2,
        double,
        TRACKED,
        "no backward pass",
    ),
    "Wrong gradient when the output gradient is permuted": (
        square_with(
            lambda x, g: 2 * x * (g if 0 in g.stride() else memory(g, g.numel()).view(g.shape))
        ),
        lambda x: x * x,
        TRACKED,
        "gradient of x",
    ),
    "Overwrites input x on the example, with gradients": (
        square_with(lambda x, g: x.data.mul_(2 * g).clone()),
        lambda x: x * x,
        TRACKED,
        "input x",
    ),
}
