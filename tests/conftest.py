"""Fixtures for writing cases briefly, and for running the command line as a user does."""

import contextlib
import functools
import gc
import io
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from fusecheck import save_case
from fusecheck.cli import main
from fusecheck.execution.build import Build
from fusecheck.ir.verdict import FailedCase
from fusecheck.options import OPTIONS
from fusecheck.plugin import _CAMPAIGN, NoCampaign
from fusecheck.readers.pytorch.case import traced_case
from fusecheck.readers.pytorch.module import user_file
from fusecheck.report.folder import read_run
from fusecheck.report.progress import Progress
from fusecheck.settings import settle
from fusecheck.store.run import Run
from fusecheck.store.store import Desk
from fusecheck.triage import targets
from fusecheck.triage.issues import listed_issues

COMPILERS = Path(__file__).parent / "compilers"
STARTUP = Path(__file__).parent / "startup"
PYTHONPATH = os.pathsep.join(filter(None, [str(COMPILERS), str(STARTUP), os.getenv("PYTHONPATH")]))


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def _short_collections():
    # Or every full collection walks all of torch, and Hypothesis asks for many.
    gc.freeze()


@pytest.fixture(scope="session")
def fuzz_settings(pytestconfig):
    campaign = pytestconfig.stash[_CAMPAIGN]
    if isinstance(campaign, NoCampaign):
        campaign.run()
    return campaign.settings


@pytest.fixture(scope="session")
def case_of():
    """A case from the body of f and the expression of each input."""

    def make(body, **inputs):
        lines = "".join(f"    {line.strip()}\n" for line in body.split(";"))
        text = (
            f"import torch\ndef f({', '.join(inputs)}):\n{lines}"
            f"def make_inputs():\n    return [{', '.join(inputs.values())}]\n"
        )
        return traced_case(user_file(text, "case.py", "cpu"))

    return make


class Shell:
    def __init__(self, folder):
        self.folder = folder
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PYTEST_", "GITHUB_", "PYTORCH_TEST_"))
        }
        # These tests are of the harness, which works the same without a GPU.
        self.environment = inherited | {
            "PYTHONPATH": PYTHONPATH,
            "CUDA_VISIBLE_DEVICES": "",
        }

    def start(self, module, *arguments, **more):
        return subprocess.Popen(
            [sys.executable, "-m", module, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **more,
        )

    def run(self, module, *arguments):
        process = self.start(module, *arguments)
        output, _ = process.communicate(timeout=300)
        return process.returncode, output

    def summary(self, out):
        return json.loads((self.folder / out / "summary.json").read_text())


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


@pytest.fixture
def _own_process(monkeypatch):
    """Keeps what a command does to its process, and what CI does to a command, from the rest."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    # Or each seed would start a fork server of its own.
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    for name in ("GITHUB_STEP_SUMMARY", "PYTORCH_TEST_WITH_SLOW"):
        monkeypatch.delenv(name, raising=False)


def run_command(*arguments):
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        status = main(list(map(str, arguments)))
    return status, output.getvalue()


@pytest.fixture
def cli(tmp_path, monkeypatch, _own_process):
    """The command line in this process, which saves importing torch again."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fusecheck.execution.machine.gpu_count", lambda: 0)
    return run_command


@pytest.fixture
def campaign(tmp_path, cli):
    """`fusecheck run` with one worker. Returns its exit status, summary and folder.

    It takes the arguments of `settle`. The worker is a fork, so it has this test's patches.
    """

    def run(backend, programs, known="none", **more):
        out = tmp_path / f"run{len(list(tmp_path.glob('run*')))}"
        asked = {"backends": backend, "programs": programs, "known": known, "out": out, **more}
        assert asked.keys() <= {option.name for option in OPTIONS}
        words = ["run", "--device", "cpu", "--workers", 1]
        for option in OPTIONS:
            value, flag = asked.get(option.name), f"--{option.flag}"
            if not option.takes_a_value:
                words += [flag] * (value is option.details["const"])
            elif value is not None:
                words += [f"{flag}={x}" for x in (value if isinstance(value, list) else [value])]
        status, output = cli(*words)
        assert "Traceback" not in output, output
        assert out.exists(), output
        return status, read_run(out)[0], out

    return run


@pytest.fixture
def drawing(case_of, monkeypatch):
    """Makes campaigns draw these bodies in turn, each time on vectors x and y of another length."""

    def draw(*bodies, dtype="float32"):
        def examples(_, seed, number):
            x = f"torch.arange(1, {4 + number // len(bodies)}, dtype=torch.{dtype})"
            return [case_of(bodies[number % len(bodies)], x=x, y=f"{x}.flip(0) * 2")]

        monkeypatch.setattr("fusecheck.fuzz.sources.examples", examples)

    return draw


@pytest.fixture
def corpus_of(tmp_path):
    """Saves cases in this order, and gives the argument of --corpus."""

    def save(*cases):
        for number, case in enumerate(cases):
            save_case(case, tmp_path / f"corpus/{number}.json")
        return [str(tmp_path / "corpus")]

    return save


@pytest.fixture
def investigated(tmp_path, _own_process):
    """Takes cases through triage in this process, one at a time. Gives the summary."""

    def run(backend, *cases, device="cpu", known=("none",), out=None, **options):
        out = tmp_path / (out or "investigated")
        settings = settle([backend], device, known=known, out=str(out), **options)
        totals, whole = (
            targets.blank_totals(settings, backend, None),
            Run(settings, Progress(print)),
        )
        listed = listed_issues(settings.known, backend, device, totals.environment)
        store = whole.open(totals, listed, lambda: 0.0)
        send = functools.partial(store.handle, desk=Desk())
        with targets.open_triage(settings, backend, None, "", send) as triage:
            for index, case in enumerate(cases):
                if failures := triage.builds.tested.check(case).failures:
                    triage.settle(FailedCase(case, failures, index))
        whole.finish()
        return read_run(out)[0]

    return run


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Gives builds:Compiler these faults from now on."""
    monkeypatch.chdir(tmp_path)
    return lambda *faults: (tmp_path / "faults").write_text(" ".join(faults))


@pytest.fixture(scope="session")
def python_with():
    """The command for this Python with these variables, on which the tests' compilers import."""
    return lambda *variables: shlex.join(
        ["env", f"PYTHONPATH={PYTHONPATH}", *variables, sys.executable]
    )


@pytest.fixture(scope="session")
def _lasting_baseline(tmp_path_factory, python_with):
    file = tmp_path_factory.mktemp("baseline") / "faults"
    with contextlib.ExitStack() as stack:
        builds = {}

        def lasting(command, *arguments, **more):
            if command not in builds:
                builds[command] = stack.enter_context(Build(command, *arguments, **more))
            return contextlib.nullcontext(builds[command])

        yield file, python_with(f"FAULTS_FILE={file}"), lasting


@pytest.fixture
def baseline_with(_lasting_baseline, monkeypatch):
    """Gives a second build of builds:Compiler these faults from now on, and returns its command.

    Its server outlasts the run, which saves importing torch for each.
    """
    file, command, lasting = _lasting_baseline
    monkeypatch.setattr(targets, "Build", lasting)

    def with_faults(*faults):
        file.write_text(" ".join(faults))
        return command

    return with_faults
