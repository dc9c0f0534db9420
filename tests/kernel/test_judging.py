"""Which kernels are found wrong, and which are not. They run in this process."""

import itertools

import pytest
import torch
from kernels import CORRECT, FAULTY, TRACKED, double, half_accumulator, layer_norm, randn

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


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_kernel_passes(name):
    *arguments, conditions = CORRECT[name]
    search = searched(*arguments, **conditions)
    assert not search.defects
    assert verdict_of(search).status == 0, verdict_of(search)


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
