"""Files for `fusecheck kernel` that check Liger-Kernel's ops, which must be installed."""

HEAD = """\
import torch
from liger_kernel import ops
from torch.nn import functional as F

DTYPES = [torch.float32, torch.bfloat16]


def tracked(*shape):
    return torch.randn(shape, requires_grad=True)


def log_probabilities(*shape):
    return torch.randn(shape).log_softmax(-1)


def rms(x):
    return (x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def rotated(x, cos, sin):
    a, b = x.unflatten(-1, (2, -1)).unbind(-2)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def sparsemax(x):
    ranked = x.float().sort(-1, descending=True).values
    limits = (ranked.cumsum(-1) - 1) / torch.arange(1, x.shape[-1] + 1, device=x.device)
    return (x - limits.amax(-1, keepdim=True)).relu().to(x.dtype)
"""
# Each has its parameters, Liger's call, the reference and the example.
OPS = {
    "rms_norm": (
        "x, w",
        "LigerRMSNormFunction.apply(x, w, 1e-6)",
        "rms(x) * w",
        "tracked(16, 128), tracked(128)",
    ),
    "fused_add_rms_norm": (
        "x, r, w",
        "LigerFusedAddRMSNormFunction.apply(x, r, w, 1e-6)",
        "rms(x + r) * w, x + r",
        "tracked(16, 128), tracked(16, 128), tracked(128)",
    ),
    "layer_norm": (
        "x, w, b",
        "LigerLayerNormFunction.apply(x, w, b, 1e-5)",
        "F.layer_norm(x, w.shape, w, b)",
        "tracked(16, 128), tracked(128), tracked(128)",
    ),
    "group_norm": (
        "x, w, b",
        "LigerGroupNormFunction.apply(x, w, b, len(w), 2, 1e-5)",
        "F.group_norm(x, 2, w, b)",
        "tracked(4, 8, 64), tracked(8), tracked(8)",
    ),
    "poly_norm": (
        "x, w, b",
        "LigerPolyNormFunction.apply(x, w, b)",
        "sum(c * rms(x.float() ** n) for c, n in zip(w, (3, 2, 1), strict=True))"
        ".add(b).to(x.dtype)",
        "tracked(16, 128), tracked(3), tracked()",
    ),
    "dyt": (
        "x, a, w, b",
        "LigerDyTFunction.apply(x, a, w, b)",
        "w * (a * x).tanh() + b",
        "tracked(16, 128), tracked(1), tracked(128), tracked(128)",
    ),
    "softmax": ("x", "LigerSoftmaxFunction.apply(x)", "x.softmax(-1)", "tracked(16, 128)"),
    "sparsemax": ("x", "LigerSparsemaxFunction.apply(x, -1)", "sparsemax(x)", "tracked(16, 128)"),
    "swiglu": (
        "a, b",
        "LigerSiLUMulFunction.apply(a, b)",
        "F.silu(a) * b",
        "tracked(16, 128), tracked(16, 128)",
    ),
    "geglu": (
        "a, b",
        "LigerGELUMulFunction.apply(a, b)",
        "F.gelu(a, approximate='tanh') * b",
        "tracked(16, 128), tracked(16, 128)",
    ),
    "relu_squared": (
        "x",
        "LigerReLUSquaredFunction.apply(x)",
        "x.relu().square()",
        "tracked(16, 128)",
    ),
    "rope": (
        "q, k, cos, sin",
        "LigerRopeFunction.apply(q, k, cos.repeat(1, 1, 2), sin.repeat(1, 1, 2))",
        "rotated(q, cos, sin), rotated(k, cos, sin)",
        "tracked(2, 4, 16, 64), tracked(2, 4, 16, 64), *torch.rand(2, 1, 16, 32)",
    ),
    "cross_entropy": (
        "x, t",
        "LigerCrossEntropyFunction.apply(x, t, None)[0]",
        "F.cross_entropy(x, t)",
        "tracked(32, 128), torch.randint(128, (32,))",
    ),
    "fused_linear_cross_entropy": (
        "x, w, t",
        "LigerFusedLinearCrossEntropyFunction.apply(x, w, t)[0]",
        "F.cross_entropy((x @ w.T).float(), t)",
        "tracked(32, 16), tracked(128, 16), torch.randint(128, (32,))",
    ),
    "kl_div": (
        "x, t",
        "LigerKLDivLossFunction.apply(x, t, 'batchmean', True)",
        "F.kl_div(x.float(), t.float(), reduction='batchmean', log_target=True)",
        "log_probabilities(16, 128).requires_grad_(), log_probabilities(16, 128)",
    ),
    "tvd": (
        "p, q",
        "LigerTVDLossFunction.apply(p, q)",
        "(p.float() - q).abs().sum() / (2 * len(p))",
        "log_probabilities(16, 128).exp().requires_grad_(), log_probabilities(16, 128).exp()",
    ),
    "embedding": (
        "table, ids",
        "LigerEmbeddingFunction.apply(table, ids)",
        "table[ids]",
        "tracked(100, 64), torch.randint(100, (32,))",
    ),
}

# These overwrite inputs, which would hide any other finding, so each is also checked with SCRATCH.
SCRATCH = {"swiglu": ["a", "b"], "geglu": ["a", "b"], "rope": ["q", "k"], "cross_entropy": ["x"]}


def files():
    for name, (parameters, call, reference, example) in OPS.items():
        functions = [
            f"def kernel({parameters}):\n    return ops.{call}\n",
            f"def reference({parameters}):\n    return {reference}\n",
            f"def make_inputs():\n    return {example}\n",
        ]
        text = "\n\n".join([HEAD, *functions])
        yield name, text
        if name in SCRATCH:
            yield f"{name}_scratch", f"{text}\n\nSCRATCH = {SCRATCH[name]}\n"
