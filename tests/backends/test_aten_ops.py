from fusecheck.backends import driver_named
from fusecheck.execution.judge import judge


def test_inductor_reports_the_aten_ops_of_both_passes_and_what_they_came_from(case_of):
    # These need no kernel of Inductor's own, which would take seconds to compile.
    square = "torch.ones(2, 2, requires_grad=True)"
    driver = driver_named("inductor")
    verdict = judge(case_of("return x @ y", x=square, y=square), driver, "cpu")
    reached = {fact for fact in verdict.facts if fact.startswith("aten:")}
    assert (verdict.status, reached) == ("passed", {"aten:mm", "aten:t", "aten:permute"})
    listed = set(driver.long_tail_parts())
    assert reached | {"aten:convolution_backward"} <= listed
    assert "aten:add_" not in listed
