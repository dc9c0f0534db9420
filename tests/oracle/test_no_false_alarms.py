import pytest
from correct import NUMERICALLY_DIFFERENT

from fusecheck.backends import driver_for
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.runner.judge import judge
from fusecheck.strategies.generate import campaign_case


@pytest.mark.parametrize("seed", range(len(NUMERICALLY_DIFFERENT)))
def test_correct_compilers_pass_and_most_elements_are_decided(seed):
    driver = driver_for(NUMERICALLY_DIFFERENT[seed])
    verdicts = [judge(campaign_case(seed, i, Vocabulary()), driver, "cpu") for i in range(400)]
    assert [verdict for verdict in verdicts if verdict.status != "passed"] == []
    assert sum(v.decided_elements for v in verdicts) >= 0.95 * sum(
        v.float_elements for v in verdicts
    )
