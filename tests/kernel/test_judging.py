"""Which kernels are found wrong, and which are not. They run in this process."""

import ctypes
import itertools
import math

import pytest
import torch
from torch.nn import functional

from fusecheck.check.kernel.runner import Here, Runner, inherit
from fusecheck.check.kernel.search import Budget, Search
from fusecheck.check.kernel.subject import Subject
from fusecheck.check.kernel.trial import Change, Trial
from fusecheck.check.kernel.verdict import remarks_of, title_of, verdict_of
from fusecheck.errors import UsageError


def runner_for(kernel, reference, *inputs, **conditions):
    subject = Subject("test", "cpu", kernel, reference, inputs, {}, **conditions)
    return Runner(Here(), inherit(subject), None)


def searched(*arguments, inputs=45, **conditions):
    """Up to the first defect."""
    search = Search(runner_for(*arguments, **conditions), 0, Budget(inputs=inputs))
    next(search.run(None), None)
    return search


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


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_kernel_passes(name):
    *arguments, conditions = CORRECT[name]
    search = searched(*arguments, **conditions)
    assert not search.defects
    assert verdict_of(search).status == 0, verdict_of(search)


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


@pytest.mark.parametrize("title", FAULTY)
def test_a_fault_is_found_and_named(title):
    *arguments, message = FAULTY[title]
    search = searched(*arguments)
    (defect,) = search.defects
    assert title_of(defect, search.plan) == title.strip()
    assert message in defect.failure.message
    assert search.plan.elements(defect.trial) <= 6


def test_a_half_accumulator_shows_in_a_long_sum():
    runner = runner_for(half_accumulator, lambda x: x.sum(-1), randn(4, 16).bfloat16())
    long = Change("size", "x.shape[1]", 4097), Change("values", "x", "positive")
    assert runner.outcome(Trial(long, 1)).status == "wrong"


def test_a_lost_nan_counts_if_the_user_says_so():
    *arguments, _ = CORRECT["a lost NaN"]
    for asked, status in ((False, "differs"), (True, "wrong")):
        runner = runner_for(*arguments, non_finite=asked)
        trials = [Trial((Change("values", "x", "non-finite"),), seed) for seed in range(30)]
        assert {runner.outcome(trial).status for trial in trials} == {"right", status}


def only_the_example(x):
    assert x.shape == (4, 8)
    assert x.is_contiguous()
    return x + x


def never_runs(x):
    raise ImportError("no triton")


@pytest.mark.parametrize(
    ("kernel", "doubt"),
    [
        (only_the_example, "took only"),
        (never_runs, "raises on the example: ImportError"),
        (lambda x: double(x.contiguous()), "only calls the reference"),
        (lambda x: (torch.empty_like(x), double(x))[1], "only calls the reference"),
    ],
)
def test_too_little_is_no_pass(kernel, doubt):
    verdict = verdict_of(searched(kernel, double, randn(4, 8)))
    assert verdict.status == 2
    assert doubt in verdict.doubts[0]


def test_a_weight_whose_gradient_was_not_compared_is_no_pass():
    layer = torch.nn.Linear(6, 3, bias=False)
    verdict = verdict_of(searched(lambda x: x @ layer.weight.detach().T, layer, TRACKED))
    assert verdict.status == 2
    assert "gradients of weight were not compared" in verdict.doubts[0]


def test_what_stays_constant_is_named():
    norm = torch.nn.LayerNorm(6)
    assert runner_for(layer_norm, norm, randn(4, 6)).plan.constant == ("weight", "bias")
    mask = torch.ones(4, dtype=torch.bool)
    search = searched(torch.mul, lambda x, mask: x * mask, torch.ones(4), mask, inputs=1)
    assert any("All elements of mask are equal" in remark for remark in remarks_of(search))


@pytest.mark.parametrize(
    ("reference", "example", "conditions", "said"),
    [
        (lambda x: x.mul_(2), randn(4), {"scratch": ["x"]}, "results in scratch inputs"),
        (lambda x: x + x, randn(0, 4), {}, "only empty tensors"),
        (lambda x: double(x), randn(4), {}, "only calls the kernel"),
        (lambda x, calls=itertools.count(): x + next(calls), randn(4), {}, "from call to call"),  # noqa: B008
        (lambda x: x.to_sparse(), randn(4), {}, "not dense"),
        (lambda x: x + x, torch.arange(4), {"dtypes": [torch.float16]}, "no input is a float"),
    ],
)
def test_a_check_that_would_mean_nothing_is_refused(reference, example, conditions, said):
    with pytest.raises(UsageError, match=said):
        runner_for(double, reference, example, **conditions)


def test_a_short_budget_is_no_pass():
    assert verdict_of(searched(lambda x: x + x, double, randn(4, 8), inputs=3)).status == 2


def groups(reference, *inputs, **conditions):
    plan = runner_for(lambda *args: None, reference, *inputs, **conditions).plan
    return {
        " ".join(f"{m.name}{'' if m.axis is None else m.axis}" for m in s.members)
        for s in plan.sizes
    }


def test_sizes_go_together_as_the_reference_accepts_them():
    a, b = randn(8, 8), randn(8, 8)
    assert groups(lambda a, b: a @ b, a, b) == {"a0", "a1 b0", "b1"}
    assert groups(lambda a, b: a + b, a, b) == {"a0 b0", "a1 b1"}
    assert groups(lambda a, b: a @ b, a, b, pinned={"b": [0]}) == {"a0", "b1"}
    assert groups(lambda a, b: a @ b, a, b, precondition=lambda a, b: a.shape == b.shape) == {
        "a0 a1 b0 b1"
    }
    assert groups(lambda a, b: a.chunk(2, 1)[0] * b, randn(5, 16), b[0]) == {"a0", "b0 a1"}
    assert groups(lambda a, b: a.diff() * b, randn(9), b[0]) == {"b0 a0"}
    assert groups(lambda a, n: a.view(-1, n), randn(8), 8) == {"a0 n"}
    assert groups(lambda a, b: a + b, randn(5, 8), randn(1, 8)) == {"a0", "a1 b1"}


def test_a_large_example_is_varied_at_small_sizes():
    plan = runner_for(lambda x: x + x, double, torch.ones(1000, 300)).plan
    assert plan.elements(Trial()) <= 2**15
    assert plan.elements(plan.example) == 300_000


def test_indices_stay_in_range_and_distinct():
    def kernel(table, rows, values):
        assert len(rows.unique()) == len(rows)
        assert ((rows >= 0) & (rows < len(table))).all()
        table[rows] = values

    def reference(table, rows, values):
        table.index_copy_(0, rows, values)

    search = searched(
        kernel, reference, randn(20, 4), torch.tensor([19, 3, 7]), randn(3, 4), inputs=150
    )
    assert search.counts.keys() <= {"right", "invalid", "slow"}


def test_a_scratch_input_may_be_overwritten():
    search = searched(lambda x: x.mul_(2).clone(), double, randn(16), scratch=["x"])
    assert verdict_of(search).status == 0


def pairwise(a, b):
    return a[:, None] + b


def test_sizes_that_a_kernel_takes_for_equal_are_named():
    search = searched(lambda a, b: (b + a[:, None])[:, : len(a)], pairwise, randn(4), randn(4))
    assert title_of(*search.defects, search.plan) == "Wrong when b.shape[0] differs from a.shape[0]"


def test_sizes_that_a_kernel_asserts_equal_are_varied_together():
    def kernel(a, b):
        assert len(a) == len(b)
        return (b + a[:, None]) * (len(a) != 5)

    search = searched(kernel, pairwise, randn(4), randn(4))
    assert (
        title_of(*search.defects, search.plan)
        == "Wrong when a.shape[0] = 5 and when b.shape[0] = 5"
    )


def test_a_result_that_changes_from_call_to_call_is_called_so():
    calls = itertools.count()
    search = searched(lambda x: x * 2 + next(calls) % 3, double, randn(4))
    assert "not alike in each call" in search.defects[0].failure.message
