import pytest
from correct import NUMERICALLY_DIFFERENT

from fusecheck.backends import driver_for
from fusecheck.execution.judge import judge
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.strategies.campaign import campaign_case


@pytest.mark.parametrize("seed", range(len(NUMERICALLY_DIFFERENT)))
def test_correct_compilers_pass_and_most_elements_are_decided(seed):
    driver = driver_for(NUMERICALLY_DIFFERENT[seed])
    verdicts = [judge(campaign_case(seed, i, Vocabulary()), driver, "cpu") for i in range(200)]
    assert [verdict for verdict in verdicts if verdict.status != "passed"] == []
    assert sum(v.decided_elements for v in verdicts) >= 0.95 * sum(
        v.float_elements for v in verdicts
    )


@pytest.mark.parametrize("op", ["argsort(dim=0, stable=True)", "cumsum(0)", "softmax(0)", "sum(1)"])
def test_an_empty_result_of_inexact_operands_needs_no_bounds(case_of, op):
    case = case_of(f"return x.sin().sum(0).expand(0, 3).{op}", x="torch.ones(2, 3)")
    assert judge(case, driver_for(lambda function: function), "cpu").status == "passed"


def test_a_product_that_overflows_may_be_fused_into_a_sum_that_does_not(case_of):
    x = "torch.tensor([torch.finfo(torch.float64).max], dtype=torch.float64)"
    case = case_of("return (x + 1.5) * 2 - x", x=x)
    assert judge(case, driver_for(lambda _: lambda x: (x.clone(),)), "cpu").status == "passed"
