import pytest

from fusecheck.eager.trace import evaluate
from fusecheck.errors import InvalidCase
from fusecheck.triage.hazard import with_separate_targets

INPUTS = {"x": "torch.arange(4.0).view(2, 2)", "y": "torch.ones(2, 2)"}


@pytest.mark.parametrize(
    "body", ["old = -x; x.copy_(y); return old", "x.copy_(-x.T)", "y.copy_(x); x.neg_()"]
)
def test_a_hazard_goes_when_stores_go_to_twins(case_of, body):
    case = case_of(body, **INPUTS)
    separate = with_separate_targets(case)
    before, after = (evaluate(c.program, c.calls[0], "cpu") for c in (case, separate))
    assert after["x"].flatten().tolist() == [0, 1, 2, 3]
    assert after[separate.program.inputs[2].name].equal(before["x"])


@pytest.mark.parametrize("body", ["x.add_(y)", "x.copy_(y); return x.T", "return x.T + y"])
def test_an_update_in_place_is_no_hazard(case_of, body):
    with pytest.raises(InvalidCase, match="no hazard"):
        with_separate_targets(case_of(body, **INPUTS))
