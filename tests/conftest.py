"""Fixtures for writing cases briefly, and for running the command line as a user does."""

import gc
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.settings import settle
from fusecheck.campaign.shard import Shard, run_shard
from fusecheck.execution.checker import Checker
from fusecheck.plugin import _CAMPAIGN, NoCampaign
from fusecheck.readers.pytorch.case import traced_case
from fusecheck.readers.pytorch.module import user_file
from fusecheck.report.folder import read_run

COMPILERS = Path(__file__).parent / "compilers"
STARTUP = Path(__file__).parent / "startup"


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
        paths = [str(COMPILERS), str(STARTUP), *filter(None, [os.environ.get("PYTHONPATH")])]
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PYTEST_", "GITHUB_", "PYTORCH_TEST_"))
        }
        # These tests are of the harness, which works the same without a GPU.
        self.environment = inherited | {
            "PYTHONPATH": os.pathsep.join(paths),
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
def cli(tmp_path, monkeypatch, capsys):
    """The command line in this process, which saves importing torch again."""
    from fusecheck.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("fusecheck.execution.machine.gpu_count", lambda: 0)
    for name in ("GITHUB_STEP_SUMMARY", "PYTORCH_TEST_WITH_SLOW"):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments):
        status = main(list(map(str, arguments)))
        captured = capsys.readouterr()
        return status, captured.out + captured.err

    return run


@pytest.fixture
def campaign(tmp_path):
    """Run one worker's campaign here. Returns its exit status, summary and folder."""

    def run(backend, programs, known="none", **more):
        out = tmp_path / f"run{len(list(tmp_path.glob('run*')))}"
        more.setdefault("seed", 0)
        settings = settle(
            [backend], "cpu", programs=programs, known=[str(known)], out=str(out), **more
        )
        settings = replace(settings, slow=False)
        ledger = Ledger(settings, lambda line: None)
        run_shard(settings, backend, ledger)
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("GITHUB_STEP_SUMMARY", raising=False)
            status, _ = ledger.finish()
        return status, read_run(out)[0], out

    return run


@pytest.fixture
def investigated(tmp_path, monkeypatch):
    """Takes cases through a campaign's triage, one at a time. Gives the summary."""
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)

    def run(backend, *cases, **options):
        out = tmp_path / "investigated"
        settings = settle([backend], "cpu", known=["none"], out=str(out), **options)
        ledger = Ledger(settings, print)
        with Checker(settings.target(backend)) as checker:
            shard = Shard(settings, checker, ledger)
            for index, case in enumerate(cases):
                shard.programs.check(case, index)
                while shard.investigator.shrink_next(finishing=True):
                    pass
        ledger.finish()
        return read_run(out)[0]

    return run


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Gives builds:Compiler these faults from now on."""
    monkeypatch.chdir(tmp_path)
    return lambda *faults: (tmp_path / "faults").write_text(" ".join(faults))


@pytest.fixture(scope="session")
def baseline_with():
    """The command for a build of builds:Compiler with these faults."""
    return lambda *faults: f"env FAULTS={','.join(faults)} PYTHONPATH={COMPILERS} {sys.executable}"
