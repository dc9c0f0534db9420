"""fusecheck run: the pytest campaign, without pytest's output."""

import argparse
import contextlib
import io
import os
import sys
from pathlib import Path
from unittest import mock

import pytest

from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.settings import header_lines, settle
from fusecheck.errors import UsageError
from fusecheck.execution import machine
from fusecheck.plugin import Controller

_TESTS = Path(__file__).parent.parent / "campaign_tests.py"


def main(options: argparse.Namespace) -> int:
    if options.workers is not None and options.workers < 1:
        raise UsageError(f"workers must be at least 1, not {options.workers}.")
    asked = {
        key: value for key, value in vars(options).items() if key not in ("command", "workers")
    }
    settings = settle(asked.pop("backend"), **asked)
    terminal = sys.stdout
    ledger = Ledger(settings, lambda line: print(line, file=terminal, flush=True))
    folder = ledger.folder_path()
    workers = options.workers or machine.automatic_workers(settings.device, settings.slow)
    print(*header_lines(settings), f"workers: {workers}; output: {folder}", sep="\n", flush=True)
    controller = Controller(ledger)
    code, transcript = _run_pytest(controller, workers)
    explained = code == 0 or (controller.status and code in (1, pytest.ExitCode.INTERRUPTED))
    if controller.status is None or not explained:
        print(transcript, file=sys.stderr)
        raise UsageError("pytest could not run the campaign; its output is above.")
    print(*controller.lines, sep="\n")
    return controller.status


def _run_pytest(controller: Controller, workers: int) -> tuple[int, str]:
    """Cut off from the configuration and plugins of whatever project this is run in."""
    transcript = io.StringIO()
    environment = {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "",
        "PYTEST_PLUGINS": "",
    }
    with (
        mock.patch.dict(os.environ, environment),
        contextlib.redirect_stdout(transcript),
    ):
        arguments = [str(_TESTS), "-c", os.devnull, f"--rootdir={_TESTS.parent}", "--noconftest"]
        arguments += ["-p", "xdist.plugin", "-p", "fusecheck.plugin", "-p", "no:cacheprovider"]
        arguments += ["-n", str(workers), "-s", "--assert=plain", "--import-mode=importlib"]
        code = pytest.main([*arguments, "-W", "ignore"], plugins=[controller])
    return code, transcript.getvalue()
