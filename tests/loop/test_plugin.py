import os
import sys
from xml.etree import ElementTree

import pytest

CAMPAIGN = (
    "-p",
    "fusecheck.plugin",
    "--pyargs",
    "fusecheck.campaign_tests",
    "-p",
    "no:cacheprovider",
)
FAULTY = (
    "--fuzz-backend",
    "planted:pad_ignores_its_value",
    "--fuzz-programs",
    12,
    "--fuzz-ops=pad,neg",
)


@pytest.mark.lengthy
def test_programs_do_not_depend_on_the_worker_count(shell, cli):
    shell.environment["GITHUB_STEP_SUMMARY"] = str(shell.folder / "job.md")
    status, output = shell.run("pytest", *CAMPAIGN, *FAULTY, "-n", 2, "-rs", "--junitxml", "j.xml")
    assert status == 1
    assert "fusecheck: seed 0, quick, 12 programs" in output
    assert "skipped" not in output
    assert "fusecheck replay reports/" in output
    assert "pad" in ElementTree.parse(shell.folder / "j.xml").find(".//failure").text
    assert "pad" in (shell.folder / "job.md").read_text()
    two = shell.summary("reports/latest")

    assert cli("run", "--workers=1", *(str(word).replace("fuzz-", "") for word in FAULTY))[0] == 1
    one = shell.summary("reports/latest")
    assert len(list(shell.folder.glob("reports/2*"))) == 2
    assert one["lanes"][0]["coverage"] == two["lanes"][0]["coverage"]
    assert [(f["id"], f["hits"]) for f in one["findings"]] == [
        (f["id"], f["hits"]) for f in two["findings"]
    ]


@pytest.mark.lengthy
def test_the_output_folder_may_lie_outside_the_project(shell, tmp_path_factory):
    (shell.folder / "conftest.py").write_text('pytest_plugins = ["fusecheck.plugin"]\n')
    (shell.folder / "test_fuzz.py").write_text("from fusecheck.campaign_tests import *\n")
    out = tmp_path_factory.mktemp("elsewhere") / "run"
    arguments = ("--fuzz-backend", "correct:identity", "--fuzz-programs", 2, "--fuzz-out", out)
    status, output = shell.run("pytest", "-n", 1, *arguments)
    assert (status, shell.summary(out)["lanes"][0]["programs"]) == (0, 2), output


@pytest.mark.parametrize("has_baseline", [True, False])
@pytest.mark.lengthy
def test_a_remote_worker_probes_its_own_baseline_and_sends_findings_back(
    shell, tmp_path_factory, has_baseline
):
    def script(path, text):
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)

    # This ssh runs its last argument on this machine, in the other host's home.
    home = tmp_path_factory.mktemp("remote")
    script(shell.folder / "ssh", f'cd {home}; for last; do :; done; exec sh -c "$last"')
    shell.environment["PATH"] = f"{shell.folder}{os.pathsep}{shell.environment['PATH']}"
    shell.environment["FAULTS"] = "neg_is_one_off"
    for folder in (shell.folder, home / "work")[: 1 + has_baseline]:
        folder.mkdir(exist_ok=True)
        script(folder / "last-good", f'FAULTS= exec {sys.executable} "$@"')
    status, output = shell.run(
        *("pytest", *CAMPAIGN, "-d", "--tx", f"ssh=host//python={sys.executable}//chdir=work"),
        *("--fuzz-backend", "builds:Compiler", "--fuzz-ops", "neg", "--fuzz-programs", 2),
        *("--fuzz-baseline", "./last-good", "--fuzz-no-shrink", "--fuzz-out", "out"),
    )
    summary = shell.summary("out")
    assert (status, summary["verdict"]["status"]) == (1, 1 if has_baseline else 2), output
    assert ("cannot start ./last-good" in output) != has_baseline
    assert bool(list(shell.folder.glob("out/findings/*/case.json"))) == has_baseline
    assert list(home.rglob("case.json")) == []


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (("--fuzz-backend", "unruly:Missing"), 4, "Install the frobnicator."),
        (("--fuzz-backend", "correct:identity", "-k", "nvfuser"), 1, "Nothing was checked"),
    ],
)
def test_a_backend_that_did_not_run_is_no_pass(shell, arguments, status, message):
    code, output = shell.run("pytest", *CAMPAIGN, *arguments)
    assert (code, message in output) == (status, True), output


def test_a_campaign_that_checked_nothing_fails_in_junit(shell):
    arguments = ("--fuzz-backend", "unruly:declines", "--fuzz-programs", 2)
    assert shell.run("pytest", *CAMPAIGN, *arguments, "--junitxml", "j.xml")[0] == 1
    failure = ElementTree.parse(shell.folder / "j.xml").find(".//failure")
    assert "Nothing was checked" in failure.text


@pytest.mark.lengthy
def test_a_campaign_that_cannot_start_fails_alone(shell):
    shell.environment["CXX"] = "no-such-compiler"
    (shell.folder / "conftest.py").write_text('pytest_plugins = ["fusecheck.plugin"]\n')
    (shell.folder / "test_fuzz.py").write_text(
        "from fusecheck.campaign_tests import *\ndef test_own():\n    assert 1 + 1 == 2\n"
    )
    status, output = shell.run("pytest", "-n", 1)
    assert (status, "1 failed, 1 passed" in output, "cannot run" in output) == (1, True, True), (
        output
    )


def test_slow_takes_a_fresh_printed_seed(cli, shell, monkeypatch):
    monkeypatch.setenv("PYTORCH_TEST_WITH_SLOW", "1")
    _, output = cli("run", "--backend=correct:identity", "--programs=1", "--workers=1", "--ops=neg")
    summary = shell.summary("reports/latest")
    assert (summary["slow"], summary["seed"] != 0) == (True, True)
    assert f"seed {summary['seed']}, slow" in output


def test_other_projects_pytest_runs_are_untouched(shell):
    (shell.folder / "conftest.py").write_text(
        "def pytest_addoption(parser):\n    parser.addoption('--slow', action='store_true')\n"
    )
    (shell.folder / "test_own.py").write_text(
        "import sys\ndef test_own():\n    assert not {'fusecheck', 'torch'} & sys.modules.keys()\n"
    )
    assert shell.run("pytest", "--slow")[0] == 0
