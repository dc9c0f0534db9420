"""A night is red only for what passes on the baseline."""

import contextlib
import itertools
import json
import pickle
import sys
from functools import partial
from types import SimpleNamespace

import pytest

from fusecheck.execution.build import Build
from fusecheck.execution.jobs import Result
from fusecheck.ir.verdict import FailedCase, Failure, Verdict
from fusecheck.triage import compare
from fusecheck.triage.builds import Builds

BACKEND = "builds:Compiler"
PAD, CAT, INTEGERS = "pad_ignores_its_value", "cat_reverses_its_parts", "pad_of_integers_is_one_off"
BODIES = ("return torch.nn.functional.pad(x, (1, 1), value=3)", "return torch.cat([x, y])")


def changes(summary):
    return {(finding.ops, finding.status, finding.change) for finding in summary.findings}


def test_only_a_new_fault_is_red_until_it_is_accepted(campaign, cli, build, baseline_with, drawing):
    drawing(*BODIES)
    more = {"baseline": baseline_with(PAD), "fail_on": "regression"}
    build(PAD, CAT)
    status, summary, out = campaign(BACKEND, 3, **more)
    assert (status, changes(summary)) == (
        1,
        {(("pad",), "new", "old"), (("cat",), "new", "regression")},
    )
    assert (summary.findings[0].since, summary.lanes[0].build) == (("1.0",), "2.0")
    verdict = "1 regression since 1.0; 1 old defect seen for the first time ("
    assert f">{verdict}" in (out / "index.html").read_text()
    status, output = cli("report", out, "--out", "merged")
    assert (status, output.startswith(verdict)) == (1, True)
    assert output.splitlines()[1].startswith("REGRESSION")

    assert cli("accept", out)[0] == 0
    status, summary, _ = campaign(BACKEND, 2, "known-issues.toml", **more)
    assert (status, changes(summary)) == (
        0,
        {(("pad",), "known", "old"), (("cat",), "known", "old")},
    )


def test_a_known_issue_hides_no_regression(campaign, cli, build, baseline_with, drawing):
    drawing(*BODIES)
    build(PAD, CAT)
    assert cli("accept", campaign(BACKEND, 2)[2])[0] == 0
    # The fault in cat was fixed on the baseline, and is back. No program of this run has a cat.
    build(PAD, CAT, INTEGERS)
    drawing("return torch.nn.functional.pad(x, (1, 1))", dtype="int32")
    more = {"fail_on": "regression", "baseline": baseline_with(PAD)}
    status, summary, out = campaign(BACKEND, 1, "known-issues.toml", **more)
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


WRONG, HANG = Failure("value", "", value="y"), Failure("timeout", "")
VERDICTS = {
    "P": Verdict("passed"),
    "F": Verdict("failed", (WRONG,)),
    "T": Verdict("failed", (HANG,)),
    "?": Verdict("fault"),
}


def change_of(failure, here, there, seconds=0.0):
    """Each build's results follow its letters, round and round."""

    def build(letters):
        results = (Result(VERDICTS[letter], seconds) for letter in itertools.cycle(letters))
        target = SimpleNamespace(timeout=100)
        executor = SimpleNamespace(results=results, target=target, restart_elsewhere=lambda: None)
        executor.seeking_hangs = lambda: contextlib.nullcontext(executor)
        return executor

    def run(executor):
        return next(executor.results)

    builds, failed = Builds(build(here), build(there), "1.0"), FailedCase(None, (failure,))
    failed, _ = compare.screened(failed, run, builds, minimal=True)
    return compare.weighed(failed, run, builds).failed.evidence.change


@pytest.mark.parametrize(
    ("here", "there", "change"),
    [
        ("F", "P", "regression"),
        ("FPPP", "P", "regression"),
        ("F", "F", "old"),
        ("F", "PPPPPPF", "old"),
        ("P", "P", "unknown"),
        ("F", "P?", "unknown"),
        ("F", "T", "unknown"),
    ],
)
def test_a_regression_fails_often_here_and_never_on_the_baseline(here, there, change):
    assert change_of(WRONG, here, there) == change


def test_a_hang_that_comes_and_goes_on_both_builds_is_old():
    assert change_of(HANG, "T", "PPPT") == "old"


@pytest.mark.parametrize(("seconds", "change"), [(5, "regression"), (90, "unknown")])
def test_a_hang_is_no_regression_beside_a_baseline_that_just_made_it(seconds, change):
    assert change_of(HANG, "T", "P", seconds) == change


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


def test_a_command_that_cannot_host_the_server_still_runs_jobs():
    # As on another host, the script's folder is not there.
    piped = f"""sh -c 'exec < "$0"; rm -r "$(dirname "$0")"; {sys.executable} -'"""
    with Build(piped, (), 0) as build:
        answers = build.run_once([], [(pickle.dumps(partial(pow, 2, n)), 30) for n in (3, 4)])
        assert (build.connect([]), list(map(pickle.loads, answers))) == (None, [8, 16])
