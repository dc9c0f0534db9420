import pytest

from fusecheck import save_case
from fusecheck.backends import driver_named
from fusecheck.execution.executor import Executor, Target
from fusecheck.report.folder import read_run


def test_a_failure_is_shrunk_by_a_shortcut_only_if_that_fails_alike(
    investigated, case_of, monkeypatch
):
    backend, same = "planted:five_at_once", "planted:pad_ignores_its_value"
    monkeypatch.setattr(driver_named(backend), "shortcuts", lambda: (shortcut,))
    by_shortcut = []

    def shortcut(case):
        by_shortcut.append(case)
        return driver_named(same).script(case)

    bodies = ("torch.nn.functional.pad(-x, (1, 1), value=3.0).flip(0)", "-(x * x.flip(0))")
    cases = (case_of(f"return {body}", x="torch.arange(1.0, 6)") for body in bodies)
    summary = investigated(backend, *cases)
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
    with Executor(Target("inductor", "cpu", 120, ("inductor_faults",))) as executor:
        statuses = [
            [executor.check(case, script=shortcut(case)).status for case in (in_pass, in_lowering)]
            for shortcut in executor.driver.shortcuts()
        ]
    assert statuses == [["passed", "passed"], ["failed", "passed"]]


@pytest.mark.parametrize(
    ("other", "factor", "features"),
    [
        ("planted:product_off_by_a_ten_thousandth", " * y", ["op:mul"]),
        ("unruly:pad_and_every_stand_in", "", ["any:op", "damage:wrong-data"]),
    ],
)
def test_a_shortcuts_own_failure_does_not_pass_a_new_defect_off_as_known(
    cli, case_of, tmp_path, monkeypatch, other, factor, features
):
    backend = "planted:pad_ignores_its_value"
    monkeypatch.setattr(driver_named(backend), "shortcuts", lambda: (driver_named(other).script,))
    body = f"return torch.nn.functional.pad(x, (1, 1), value=3.0){factor}"
    save_case(case_of(body, x="torch.ones(3)", y="torch.ones(5)"), tmp_path / "case.json")
    entry = f'title = "Old"\nbackend = "{backend}"\nkind = "value"\nfeatures = {features}'
    (tmp_path / "known.toml").write_text(f"format = 1\n[[issue]]\n{entry}\n")
    options = ("--backend", backend, "--known", "known.toml", "--out", "run")
    assert cli("check", "case.json", *options)[0] == 1
    findings = read_run(tmp_path / "run")[0].findings
    assert [finding.signature.features for finding in findings] == [("op:pad",)]


def test_an_op_is_interchangeable_only_if_the_compiler_says_so(
    case_of, investigated, build, monkeypatch
):
    build("neg_is_one_off")
    shortcut = driver_named("unruly:pad_and_every_stand_in").script
    monkeypatch.setattr(driver_named("builds:Compiler"), "shortcuts", lambda: (shortcut,))
    (finding,) = investigated("builds:Compiler", case_of("return -x", x="torch.ones(2)")).findings
    assert "op:neg" in finding.signature.features
