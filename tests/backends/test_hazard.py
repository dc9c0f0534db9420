import pytest

from fusecheck.backends import driver_named
from fusecheck.backends.nvfuser.hazard import (
    HAZARD,
    OldValueHazard,
    could_explain,
    hazard_signature,
    with_separate_targets,
)
from fusecheck.eager.trace import evaluate
from fusecheck.errors import InvalidCase
from fusecheck.ir.verdict import Failure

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


def test_a_hazard_that_shows_only_once_shrunk_joins_its_class(case_of, investigated, monkeypatch):
    monkeypatch.setattr(driver_named("unruly:stores_early"), "diagnoses", (OldValueHazard(),))
    # The twins make a fourth input, on which this compiler raises, so the first test says nothing.
    case = case_of("old = -x; x.copy_(y); return old, z + 1", **INPUTS, z="torch.ones(2)")
    (finding,) = investigated("unruly:stores_early", case).findings
    assert finding.signature.features == (HAZARD,)


def test_old_contents_in_an_output_or_in_an_input_are_one_hazard():
    in_output = hazard_signature("nvfuser", Failure("value", ""), [])
    in_input, race = Failure("mutation", ""), Failure("mutation", "", race=(1, 10))
    assert hazard_signature("nvfuser", in_input, [in_output]) == in_output
    assert hazard_signature("nvfuser", in_input, []) != in_output
    assert hazard_signature("nvfuser", race, [in_output]) != in_output


def test_a_crash_on_the_host_is_no_hazard(case_of):
    case = case_of("return x.index_select(0, i)", x=INPUTS["x"], i="torch.tensor([1])")
    assert could_explain(case, Failure("crash", "", error="CUDA illegal memory access"))
    assert not could_explain(case, Failure("crash", "", error="SIGSEGV"))
