"""Output gradients' layouts, and ties."""

from dataclasses import replace

import pytest
import torch

from fusecheck.backends import driver_for
from fusecheck.eager.arguments import layout_of
from fusecheck.eager.gradients import output_gradient
from fusecheck.execution.judge import judge
from fusecheck.ir.case import Options
from fusecheck.ir.layout import layout_traits
from fusecheck.oracle.estimate.samples import Estimate
from fusecheck.reduce.shrink import shrink
from fusecheck.triage.signatures import shrunk_signature

LAYOUTS = ("expanded", "permuted", "gapped")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_output_gradient_has_its_layout(layout):
    assert layout_traits(layout_of(output_gradient(torch.ones(2, 3, 4), 0, layout))) == {layout}
    for shape in ((), (0, 2), (1,)):
        assert output_gradient(torch.ones(shape), 0, layout).shape == shape


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("fault", ["assumes_contiguous_gradients", "tanh_backward_is_off"])
def test_the_layout_is_in_the_signature_only_where_it_matters(case_of, layout, fault):
    case = case_of("return x.tanh()", x="torch.linspace(-1, 1, 12).view(3, 4).requires_grad_()")
    case = replace(case, options=Options(gradient_layout=layout))
    driver = driver_for(f"planted_gradients:{fault}")

    def check(case, repeats=1):
        return judge(case, driver, "cpu")

    failure = check(case).failure
    signature = shrunk_signature(driver.name, shrink(case, failure, check))
    needs = {name for name in signature.features if name.startswith("option:")}
    assert needs == ({f"option:{layout}-output-gradients"} if "contiguous" in fault else set())


def _sharing(shares):
    """A compiler of x.amax((0,)) that gives the elements these shares of the gradient."""
    weights = torch.tensor(shares)
    return driver_for(lambda _: lambda x: (x.detach().amax() + (x - x.detach()) @ weights,))


@pytest.mark.parametrize(
    ("shares", "status"),
    [
        ([0, 1 / 3, 1 / 3, 1 / 3], "passed"),
        ([0, 1.0, 0, 0], "passed"),
        ([0, 0, 0, 1.0], "passed"),
        ([0, 0.25, 0.75, 0], "passed"),
        ([0, 0.0, 0, 0], "failed"),
        ([0, 1.0, 1, 1], "failed"),
        ([1.0, 0, 0, 0], "failed"),
    ],
)
def test_at_a_tie_any_subgradient_passes_and_nothing_else(case_of, shares, status):
    case = case_of("return x.amax((0,))", x="torch.tensor([1.0, 2, 2, 2], requires_grad=True)")
    assert judge(case, _sharing(shares), "cpu").status == status


@pytest.mark.parametrize(("share", "status"), [(0, "passed"), (1, "passed"), (1.5, "failed")])
def test_either_of_two_equal_operands_may_get_the_gradient(case_of, share, status):
    tied = "torch.ones(50, requires_grad=True)"
    case = case_of("return torch.maximum(x, y)", x=tied, y=tied)
    driver = driver_for(lambda _: lambda x, y: (share * x + (1 - share) * y,))
    assert judge(case, driver, "cpu").status == status


def test_a_gradient_that_many_equal_rounded_values_share_may_round_otherwise(case_of):
    case = case_of("return (x * 0.1).amax((0,))", x="torch.ones(200, requires_grad=True)")
    driver = driver_for(
        lambda _: lambda x: (x.detach().amax() * 0.1 + (x - x.detach()).sum() * 5.000001e-4,)
    )
    assert judge(case, driver, "cpu").status == "passed"


def test_a_narrowing_cast_may_round_a_gradient_or_be_skipped(case_of):
    x, y = "torch.ones(64, requires_grad=True)", "torch.linspace(1, 2, 64)"
    case = case_of("return x.bfloat16().float() * y + x.bfloat16().float() * (0.3 - y)", x=x, y=y)
    half_skipped = driver_for(lambda _: lambda x, y: (x * y + x.bfloat16().float() * (0.3 - y),))
    assert judge(case, half_skipped, "cpu").status == "passed"


@pytest.mark.parametrize(("wrong_at", "status"), [(0, "passed"), (1, "failed")])
def test_a_gradient_may_be_huge_only_where_rounding_reaches_a_pole(case_of, wrong_at, status):
    x = "torch.tensor([400, 0.25], dtype=torch.bfloat16, requires_grad=True)"
    case = case_of("return (x + 0.3).tan()", x=x)
    steep = torch.eye(2, dtype=torch.bfloat16)[wrong_at] * 1e9
    driver = driver_for(lambda _: lambda x: ((x + 0.3).tan() + (x - x.detach()) * steep,))
    assert judge(case, driver, "cpu").status == status


@pytest.mark.parametrize(("value", "status"), [(1.765625, "passed"), (1.5, "failed")])
def test_a_rounded_value_may_equal_a_constant_only_where_it_is_near(case_of, value, status):
    x = f"torch.tensor([{value}], dtype=torch.bfloat16, requires_grad=True)"
    case = case_of("t = x * x.log(); return (t != 1) * t", x=x)
    driver = driver_for(lambda f: lambda x: (f(x)[0].detach() + (x - x.detach()) * 0,))
    assert judge(case, driver, "cpu").status == status


def test_the_exact_gradient_passes_once_rounded_though_every_sample_lies_to_one_side():
    eager = torch.tensor([-844.0], dtype=torch.bfloat16)

    def run(perturbation):
        return {"x": perturbation.noise(eager).abs() - 846.5}

    bounds = Estimate(run, {"x": eager}).bounds("x")
    assert bounds.lo.item() == torch.tensor(-846.5).bfloat16().item() == -848


@pytest.mark.parametrize("of_gradients", [False, True])
def test_only_gradients_get_the_error_of_a_softmaxs_logsumexp(of_gradients):
    scores = torch.tensor([5000.0, 0.0])

    def run(perturbation):
        with perturbation:
            weights = scores.softmax(0)
        return {"weights": perturbation.read(weights)}

    estimate = Estimate(run, {"weights": scores.softmax(0)}, of_gradients=of_gradients)
    assert (estimate.bounds("weights").lo[0] < 1 - 1e-4) == of_gradients


@pytest.mark.parametrize(("scale", "status"), [(1, "passed"), (1.001, "failed")])
def test_attention_may_compute_its_weights_again_from_their_logsumexp(case_of, scale, status):
    # The second weight is less than half of the last place of 300, so logsumexp loses it.
    scores, values = "torch.tensor([[300, 288.875]])", "torch.ones(2, 3).requires_grad_()"
    case = case_of("return x.softmax(1) @ v", x=scores, v=values)

    def flash(x, v):
        again = (x - x.logsumexp(1, keepdim=True)).exp() * scale
        return (x.softmax(1) @ v.detach() + again @ (v - v.detach()),)

    assert judge(case, driver_for(lambda _: flash), "cpu").status == status


@pytest.mark.parametrize(("scale", "status"), [(1, "passed"), (1.25, "failed")])
def test_attention_may_take_each_rows_sum_from_its_rounded_result(case_of, scale, status):
    shifted = "(torch.rand(4, 4, 16, generator=torch.manual_seed({})) * 3 - 4).half()"
    inputs = {name: shifted.format(seed) + ".requires_grad_()" for seed, name in enumerate("qkv")}
    case = case_of("return (q @ k.mT).float().softmax(-1).half() @ v", **inputs)

    def flash(q, k, v):
        # The same query, with its gradient scaled.
        q = q.detach() + (q - q.detach()) * scale
        fused = torch.nn.functional.scaled_dot_product_attention(q[None], k[None], v[None], scale=1)
        return (fused[0],)

    assert judge(case, driver_for(lambda _: flash), "cpu").status == status


@pytest.mark.parametrize(("error", "status"), [(0, "passed"), (1e-5, "failed")])
def test_a_value_may_be_rounded_for_one_use_and_not_for_another(case_of, error, status):
    weights = "torch.rand(9, dtype=torch.float64, requires_grad=True)"
    case = case_of("t = x.cos(); return (t - t + 1) * w", x="torch.arange(9) / 9", w=weights)

    def compiled(x, w):
        t = x.double().cos()
        return ((t.float() - t + 1 + error) * w,)

    assert judge(case, driver_for(lambda _: compiled), "cpu").status == status
