from fusecheck.backends import driver_named
from fusecheck.execution.checker import Checker


def test_a_failure_is_shrunk_on_an_earlier_stage_only_if_that_fails_alike(campaign, monkeypatch):
    backend, same = "planted:five_at_once", "planted:pad_ignores_its_value"
    monkeypatch.setattr(driver_named(backend), "stages", (same,))
    on_stage, check = [], Checker.check

    def watched(self, case, **how):
        on_stage.extend([case] * (how.get("backend") == same))
        return check(self, case, **how)

    monkeypatch.setattr(Checker, "check", watched)
    _, summary, _ = campaign(backend, 30, ops=["pad,mul,neg"], dtypes=["float32"])
    found = {finding.ops: finding for finding in summary.findings}
    assert {ops: finding.confirmed for ops, finding in found.items()} == {
        ("pad",): True,
        ("mul",): True,
    }
    assert len(on_stage) >= found["pad",].shrink_compiles
    assert len(on_stage) < sum(finding.shrink_compiles for finding in found.values())
