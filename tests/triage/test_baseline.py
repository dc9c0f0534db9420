"""A night is red only for what passes on the baseline."""

import json
import sys
from dataclasses import replace

import pytest

from fusecheck.execution.build import Build, ScriptRun
from fusecheck.execution.deadline import Deadline
from fusecheck.execution.executor import Executor, Target
from fusecheck.ir.verdict import Failure
from fusecheck.triage.baseline import Baseline

BACKEND = "builds:Compiler"
PAD, CAT, INTEGERS = "pad_ignores_its_value", "cat_reverses_its_parts", "pad_of_integers_is_one_off"
OPS = {"ops": ["pad,cat"], "dtypes": ["float32,int32"], "fail_on": "regression"}


def changes(summary):
    return {(finding.ops, finding.status, finding.change) for finding in summary.findings}


def test_only_a_new_fault_is_red_until_it_is_accepted(campaign, cli, build, baseline_with):
    more = {"baseline": baseline_with(PAD), **OPS}
    build(PAD, CAT)
    status, summary, out = campaign(BACKEND, 12, **more)
    assert (status, changes(summary)) == (
        1,
        {(("pad",), "new", "old"), (("cat",), "new", "regression")},
    )
    assert (summary.findings[0].since, summary.lanes[0].build) == (("1.0",), "2.0")
    verdict = "1 regression since 1.0; 1 old defect seen for the first time"
    assert f">{verdict}</h1>" in (out / "index.html").read_text()
    status, output = cli("report", out, "--out", "merged")
    assert (status, output.splitlines()[0]) == (1, verdict)
    assert output.splitlines()[1].startswith("REGRESSION")

    assert cli("accept", out)[0] == 0
    status, summary, _ = campaign(BACKEND, 12, "known-issues.toml", seed=1, **more)
    assert (status, changes(summary)) == (
        0,
        {(("pad",), "known", "old"), (("cat",), "known", "old")},
    )


def test_a_known_issue_hides_no_regression(campaign, cli, build, baseline_with):
    build(PAD, CAT)
    assert cli("accept", campaign(BACKEND, 12, ops=["pad,cat"], dtypes=["float32"])[2])[0] == 0
    # The fault in cat was fixed on the baseline, and is back. No program of this run has a cat.
    build(PAD, CAT, INTEGERS)
    more = {**OPS, "ops": ["pad,abs,neg"], "dtypes": ["int32"], "baseline": baseline_with(PAD)}
    status, summary, out = campaign(BACKEND, 50, "known-issues.toml", **more)
    regressions = {f.ops: f for f in summary.findings if f.change == "regression"}
    assert (status, set(regressions)) == (1, {("cat",), ("pad",)})
    assert '"int' in (out / regressions["pad",].path / "case.json").read_text()


def test_check_keeps_a_shrink_from_slipping_to_an_old_defect(cli, tmp_path, build, baseline_with):
    # The slice cuts off the padding, in which the old fault shows.
    (tmp_path / "case.py").write_text(
        "import torch\ndef f(x):\n"
        "    return torch.nn.functional.pad(-x, (0, 1), value=2.0)[:, :2].clone()\n"
        "def make_inputs():\n    return [torch.ones(2, 2)]\n"
    )
    build(PAD, "neg_of_a_matrix_is_one_off")
    options = ("--backend", BACKEND, "--baseline", baseline_with(PAD), "--fail-on", "regression")
    status, output = cli("check", "case.py", *options, "--out", "out")
    (finding,) = json.loads((tmp_path / "out/summary.json").read_text())["findings"]
    assert (status, finding["ops"], finding["change"]) == (1, ["neg"], "regression"), output


class Scripted:
    """Stands in for both builds, and ends each script as the next letter says."""

    def __init__(self, here, there, seconds=0.0):
        self.here, self.there, self.seconds = iter(here), iter(there), seconds
        self.target = Target("any", "cpu", 100)

    def script_fails(self, script):
        return next(self.here) == "F"

    def run(self, script, timeout):
        return ScriptRun({"P": 0, "F": 1, "?": 125, "T": None}[next(self.there)], self.seconds)


@pytest.mark.parametrize(
    ("here", "there", "change"),
    [
        ("F" * 7, "P" * 7, "regression"),
        ("FP" * 7, "P" * 14, "regression"),
        ("F" * 7, "P" * 6 + "F", "old"),
        ("FPP" * 5, "P" * 14, "unknown"),
        ("PPP", "PP", "unknown"),
        ("FF", "P?", "unknown"),
        ("FF", "PT", "unknown"),
    ],
)
def test_a_regression_fails_often_here_and_never_on_the_baseline(here, there, change):
    builds = Scripted(here, there)
    assert Baseline(builds, builds).confirm("", Failure("value", "")) == change


@pytest.mark.parametrize(("seconds", "change"), [(5, "regression"), (90, "unknown")])
def test_a_hang_is_no_regression_beside_a_baseline_that_just_made_it(seconds, change):
    builds = Scripted("", "P", seconds)
    assert Baseline(builds, builds).confirm("", Failure("timeout", "")) == change


def test_a_flaky_fault_of_both_builds_is_old(case_of, build, baseline_with):
    flaky = "pads_wrongly_in_some_processes"
    case = case_of("return torch.nn.functional.pad(x, (1, 1), value=2.0)", x="torch.ones(2)")
    with (
        Executor(Target(BACKEND, "cpu", 60)) as here,
        Build(baseline_with(flaky), Deadline()) as there,
    ):
        build(PAD)
        failure = replace(here.check(case).failure, race=None)
        baseline = Baseline(there, here)
        # Even with this build failing every time, three rounds of seven cannot all pass there.
        found = {baseline.confirm(baseline.script(case, failure), failure) for _ in range(3)}
    assert "old" in found


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("/no/such/python", "cannot start /no/such/python"),
        ("PYTHONPATH=old python", "set variables with env"),
        ("true", "ended without running the script"),
        (f"{sys.executable} -S", "No module named 'torch'"),
        ("'unclosed", "Mend its quotes"),
        ("", "the command is empty"),
    ],
)
def test_a_baseline_that_cannot_run_is_an_error(cli, tmp_path, command, message):
    status, output = cli("run", "--backend", "aot_eager", "--baseline", command, "--known", "none")
    assert (status, message in output, len(output.splitlines())) == (2, True, 1), output
    assert not (tmp_path / "reports").exists()


def test_failing_on_regressions_needs_something_to_compare_with(cli):
    status, output = cli("run", "--fail-on", "regression")
    assert (status, "--baseline" in output, "--history" in output) == (2, True, True)


def test_a_command_that_cannot_host_the_server_still_runs_scripts():
    piped = f"""sh -c '{sys.executable} -S - < "$0"'"""
    with Build(piped, Deadline()) as build:
        statuses = [build.run(f"raise SystemExit({n})", 30).status for n in (0, 1, 125)]
    assert statuses == [0, 1, 125]
