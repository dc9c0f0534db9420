import functools

import pytest
from planted import FAULTS, SEED_FAULTS

from fusecheck.backends import driver_for
from fusecheck.execution.judge import judge
from fusecheck.ops import OPS
from fusecheck.strategies.campaign import campaign_case

# Only slow runs make tensors that large; test_explanations.py has its test.
QUICK = [name for name in FAULTS if name != "one_wrong_element_in_a_million"]

# Thousands of programs may pass before one meets these, so they are aimed at as --ops would.
OP_OF_RARE_FAULT = {
    "float64_in_float32": "sub",
    "round_half_away": "round",
    "cumsum_keeps_int32": "cumsum",
    "fill_runs_one_past_the_end": "fill",
    "abs_ignores_storage_offset": "abs",
    "amax_drops_nan": "amax",
}
DTYPES_OF_RARE_FAULT = {"cumsum": ["int32", "int64"], "sub": ["float64"]}


@functools.cache
def program(index, op=""):
    vocabulary = driver_for(lambda function: function).vocabulary()
    names = [name for name in OPS if op in name or name in ("add", "mul", "slice")]
    aimed = vocabulary.restricted(names, DTYPES_OF_RARE_FAULT.get(op))
    return campaign_case(4, index, aimed if op else vocabulary)


def test_every_seed_has_a_planted_fault():
    assert set(SEED_FAULTS) <= set(QUICK)
    assert len(QUICK) >= 20


def test_a_stale_subexpression_is_met_within_500_programs():
    driver = driver_for(FAULTS["subexpressions_are_merged_across_writes"][0])
    assert any(judge(program(index), driver, "cpu").failure for index in range(500))


MET_LATE = ("float16_accumulator", "integers_through_float32", "where_misreads_stride_zero_mask")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.lengthy] * (name in MET_LATE)) for name in QUICK]
)
def test_an_ordinary_campaign_catches_it(name):
    compiler, kinds = FAULTS[name]
    driver = driver_for(compiler)
    op = OP_OF_RARE_FAULT.get(name, "")
    cases = (program(index, op) for index in range(2000))
    verdicts = (judge(case, driver, "cpu") for case in cases)
    verdict = next((verdict for verdict in verdicts if verdict.status != "passed"), None)
    assert verdict is not None
    assert verdict.failure.kind in kinds
