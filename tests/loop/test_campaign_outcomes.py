import runpy
import subprocess
import sys
from dataclasses import replace

import pytest

CAT = "return torch.cat([-x, y]) + 1"
PAD = "return torch.nn.functional.pad(x, (1, 1), value=3)"


def test_a_correct_compiler_gives_no_finding(campaign):
    status, summary, out = campaign("correct:float64_intermediates", 40)
    assert (status, summary.findings, summary.lanes[0].programs) == (0, (), 40)
    assert (out / "index.html").is_file()


@pytest.mark.parametrize(
    ("backend", "body", "kind", "ops"),
    [
        ("planted:cat_reverses_its_parts", CAT, "value", ("cat",)),
        ("unruly:LostWrite", "x.copy_(y + 1); return -y", "mutation", ("copy_",)),
        ("unruly:segfault", CAT, "crash", ("cat",)),
        ("unruly:abort", CAT, "crash", ("cat",)),
        ("unruly:sticky", CAT, "crash", ("cat",)),
    ],
)
def test_faulty_compilers_give_one_finding_of_the_right_kind(
    campaign, drawing, backend, body, kind, ops
):
    drawing(body, "return -x")
    status, summary, out = campaign(backend, 4)
    (finding,) = summary.findings
    assert (status, finding.kind, finding.ops) == (1, kind, ops)
    assert (finding.confirmed, finding.repro_fails, summary.lanes[0].programs) == (True, True, 4)
    assert {file.name for file in (out / finding.path).iterdir()} >= {
        "case.json",
        "repro.py",
        "issue.md",
    }


def test_a_hang_is_a_finding_and_the_run_goes_on(campaign, drawing):
    drawing("return -x", CAT)
    status, summary, _ = campaign("unruly:hang", 3, timeout=2, shrink=False)
    assert (status, [f.kind for f in summary.findings], summary.lanes[0].programs) == (
        1,
        ["timeout"],
        3,
    )


def test_a_repro_fails_alone_and_passes_once_the_compiler_is_fixed(campaign, drawing, shell):
    sums, gathers = "return x.expand(2, -1).sum(0)", "return x[1:].gather(0, y[1:].argsort())"
    drawing(PAD, sums, gathers, "return x * y", "x.copy_(y); return ()")
    _, summary, out = campaign("planted:five_at_once", 5)
    assert len(summary.findings) == 5
    for finding in summary.findings:
        repro = out / finding.path / "repro.py"
        assert "fusecheck" not in repro.read_text()
        fixed = shell.folder / "fixed.py"
        fixed.write_text(repro.read_text().replace("planted.five_at_once(f)", "f"))
        assert "outputs" in runpy.run_path(str(fixed))
    alone = subprocess.run([sys.executable, repro], env=shell.environment, capture_output=True)
    assert alone.returncode == 1


def test_a_race_is_shrunk_and_its_repro_repeats(investigated, case_of, tmp_path):
    case, out = case_of(PAD, x="torch.ones(3)"), tmp_path / "investigated"
    summary = investigated("unruly:racy", replace(case, calls=case.calls * 3))
    (finding,) = summary.findings
    assert (finding.ops, finding.repro_fails) == (("pad",), True)
    assert finding.failure.race[0] < finding.failure.race[1]
    assert "for _ in range(" in (out / finding.path / "repro.py").read_text()


def test_a_failure_that_needs_the_process_history_keeps_it(campaign, drawing):
    drawing("return -x", "return x.sum(0)", PAD)
    _, summary, out = campaign("unruly:remembers", 3)
    finding = summary.findings[0]
    assert (finding.ops, finding.confirmed, finding.repro_fails) == (("pad",), True, True)
    assert "calls:history" in finding.signature.features
    assert "def earlier_1" not in (out / finding.path / "repro.py").read_text()


def test_a_failure_that_does_not_confirm_is_reported_as_such(campaign, drawing):
    drawing(PAD)
    status, summary, _ = campaign("unruly:once", 2)
    assert (status, [finding.confirmed for finding in summary.findings]) == (1, [False])


def test_running_out_of_memory_often_is_no_finding_and_no_pass(campaign, drawing):
    drawing("return -x", CAT)
    status, summary, out = campaign("unruly:hungry", 4)
    assert (status, summary.findings) == (2, ())
    assert len(list(out.glob("faults/out-of-memory-*/case.json"))) == summary.lanes[0].out_of_memory


def test_a_run_that_checked_nothing_is_no_pass(campaign):
    status, summary, _ = campaign("unruly:declines", 3)
    assert (status, summary.lanes[0].coverage["unsupported"]) == (2, {"nothing at all": 3})


@pytest.mark.lengthy
def test_a_hang_that_shrinks_to_a_slow_case_is_reported_whole(case_of, investigated, monkeypatch):
    monkeypatch.setattr("fusecheck.execution.executor._HANG_SECONDS", 1)
    case = case_of("return torch.cat([torch.cat([x, x]), x])", x="torch.ones(2)")
    (finding,) = investigated("unruly:slower_with_each_cat", case, timeout=4).findings
    assert (finding.ops, finding.confirmed, finding.repro_fails) == (("cat", "cat"), True, True)
