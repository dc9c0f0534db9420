import pytest

from fusecheck.backends.inductor.locate import first_failing_stage
from fusecheck.backends.nvfuser.locate import op_by_op
from fusecheck.ir.verdict import Verdict


@pytest.mark.parametrize("status", ["passed", "unsupported", "fault", "out-of-memory"])
def test_only_a_pass_is_called_one(case_of, status):
    case = case_of("return -x.abs()", x="torch.ones(2)")
    ops = op_by_op(case, (), lambda _: Verdict(status))
    stages = first_failing_stage(("eager", "aot_eager"), "inductor", lambda _: Verdict(status))
    assert ("Each op alone" in ops, "does not fail" in stages) == (status == "passed",) * 2
