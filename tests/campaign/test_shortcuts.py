from fusecheck.backends import driver_named
from fusecheck.execution.checker import Checker, Target


def test_a_failure_is_shrunk_by_a_shortcut_only_if_that_fails_alike(campaign, monkeypatch):
    backend, same = "planted:five_at_once", "planted:pad_ignores_its_value"
    monkeypatch.setattr(driver_named(backend), "shortcuts", lambda: (shortcut,))
    by_shortcut = []

    def shortcut(case):
        by_shortcut.append(case)
        return driver_named(same).script(case)

    _, summary, _ = campaign(backend, 30, ops=["pad,mul,neg"], dtypes=["float32"])
    found = {finding.ops: finding for finding in summary.findings}
    assert {ops: finding.confirmed for ops, finding in found.items()} == {
        ("pad",): True,
        ("mul",): True,
    }
    assert len(by_shortcut) >= found["pad",].shrink_compiles
    assert len(by_shortcut) < sum(finding.shrink_compiles for finding in found.values())


def test_inductors_shortcuts_run_ever_more_of_it_but_generate_no_kernel(case_of):
    inputs = {"x": "torch.arange(4.0)", "y": "torch.ones(4)"}
    in_pass, in_lowering = (case_of(f"return {x}", **inputs) for x in ("x - y", "x.cos(), y"))
    with Checker(Target("inductor", "cpu", 120, ("inductor_faults",))) as checker:
        statuses = [
            [checker.check(case, script=shortcut(case)).status for case in (in_pass, in_lowering)]
            for shortcut in checker.driver.shortcuts()
        ]
    assert statuses == [["passed", "passed"], ["failed", "passed"]]
