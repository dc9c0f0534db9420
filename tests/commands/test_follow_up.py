"""Commands that take an earlier run's folder must not turn its outcome into a pass."""

import json
import shlex
import signal
import time

import pytest

CAT = """\
import torch
def f(x):
    return torch.cat([x, -x])
def make_inputs():
    return [torch.ones(2)]
"""


def test_a_merge_shows_a_run_that_checked_nothing(campaign, cli, tmp_path):
    good = campaign("unruly:hungry", 2, ops=["neg"])[2]
    empty = campaign("unruly:hungry", 2, ops=["cat"])[2]
    plenty = campaign("unruly:hungry", 30, ops=["neg"])[2]
    assert cli("report", good, plenty, "--out", "fine")[0] == 0
    status, output = cli("report", plenty, empty, "--out", "merged")
    assert (status, f"In {empty}: Nothing was checked" in output) == (2, True), output
    assert len(list(tmp_path.glob("merged/faults/*/case.json"))) == 2
    assert cli("report", "merged", "--out", "again")[0] == 2
    assert "has no findings" in cli("replay", good)[1]


@pytest.mark.lengthy
def test_replay_and_check_use_the_findings_backend_and_time_limit(cli, tmp_path):
    (tmp_path / "case.py").write_text(CAT)
    slow = ("--backend", "unruly:slower_with_each_cat", "--timeout", 1, "--no-shrink")
    assert cli("check", "case.py", *slow, "--out", "out")[0] == 1
    assert cli("replay", "out")[0] == 1
    assert cli("replay", "out", "--timeout", 30)[0] == 0
    (case,) = tmp_path.glob("out/findings/*/case.json")
    assert cli("check", case, "--no-shrink")[0] == 1


@pytest.mark.lengthy
def test_the_recorded_command_repeats_the_run(campaign, shell):
    _, summary, _ = campaign("correct:identity", 5, ops=["neg,sum"], dtypes=["int32"], seed=7)
    (command,) = summary.commands
    assert shell.run(*shlex.split(command), "--workers", 1, "--out", "again")[0] == 0
    again = shell.summary("again")
    assert (again["commands"], again["lanes"][0]["coverage"]) == (
        [command],
        summary.lanes[0].coverage,
    )


def test_a_check_that_decided_nothing_is_no_pass(cli, tmp_path):
    (tmp_path / "case.py").write_text(
        "import torch\ndef f(x):\n    return (x.exp() * 1e6).sin()\n"
        "def make_inputs():\n    return [torch.rand(64) + 5]\n"
    )
    status, output = cli("check", "case.py", "--backend", "correct:identity")
    assert (status, "No float element could be decided" in output) == (2, True), output


@pytest.mark.lengthy
def test_a_terminated_check_leaves_its_page(shell):
    (shell.folder / "case.py").write_text(CAT)
    marker = shell.folder / "hanging"
    shell.environment["UNRULY_HANG_MARKER"] = str(marker)
    process = shell.start(
        "fusecheck", "check", "case.py", "--backend", "unruly:hang", "--out", "out"
    )
    while not marker.exists() and process.poll() is None:
        time.sleep(0.1)
    process.send_signal(signal.SIGTERM)
    output, _ = process.communicate(timeout=60)
    assert (process.returncode, (shell.folder / "out/index.html").exists()) == (2, True), output
    assert json.loads((shell.folder / "out/summary.json").read_text())["complete"] is False
