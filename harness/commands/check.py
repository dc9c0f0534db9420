"""fusecheck check: a user's own function or script, an exported program or a case.json."""

import argparse
import zipfile
from dataclasses import replace
from pathlib import Path

from fusecheck.backends import driver_named
from fusecheck.campaign.examine import Examiner
from fusecheck.campaign.interrupts import run_to_report
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.settings import Settings, header_lines, settle
from fusecheck.campaign.shard import baseline_build
from fusecheck.campaign.submission import Submission, read_submission, require_runnable
from fusecheck.errors import UsageError
from fusecheck.execution.executor import Executor
from fusecheck.ops.casefile import load_case
from fusecheck.readers.nvfuser.script import is_nvfuser_script
from fusecheck.readers.pytorch.case import Traced
from fusecheck.readers.pytorch.generated import exported_program_file
from fusecheck.readers.source_file import read_source
from fusecheck.report.folder import read_finding
from fusecheck.report.text import printable


def main(options: argparse.Namespace) -> int:
    path = Path(options.file)
    if len(options.backend) > 1:
        raise UsageError("check takes one backend. Run it once for each.")
    is_data = path.suffix.lower() == ".json"
    text = "" if is_data else _text(path)
    if is_data and (path.parent / "finding.json").exists():
        _default_to_the_findings(options, path.parent)
    settings = _settings(options, is_script=is_nvfuser_script(text))
    with (
        Executor(settings.target(settings.backends[0])) as executor,
        baseline_build(settings, executor) as baseline,
    ):
        if is_data:
            submission = Submission(str(path), Traced((load_case(path),)))
        else:
            submission = read_submission(executor, text, str(path))
        for case in () if submission.text else submission.traced.cases:
            require_runnable(case, str(path))
        ledger = Ledger(settings, print)
        ledger.folder_path()
        print(*header_lines(settings)[1:], sep="\n", flush=True)
        examiner = Examiner(settings, executor, ledger, baseline, print)
        return run_to_report(ledger, lambda _: examiner.examine(submission))


def _text(path: Path) -> str:
    if zipfile.is_zipfile(path):
        return exported_program_file(path)
    if path.suffix.lower() == ".pt2" and path.is_file():
        raise UsageError(f"{path} is no .pt2 archive. Write one with torch.export.save.")
    return read_source(path)


def _default_to_the_findings(options: argparse.Namespace, folder: Path) -> None:
    """Take the finding's backend, or its case would pass for being checked on another."""
    finding = read_finding(folder)
    if not options.backend:
        print(f"Using the backend that the finding names: {printable(finding.backend)}")
        options.backend, options.device = [finding.backend], options.device or finding.device
    options.timeout = options.timeout or finding.timeout


def _settings(options: argparse.Namespace, is_script: bool) -> Settings:
    settings = settle(
        options.backend,
        options.device,
        programs=1,
        timeout=options.timeout,
        shrink=options.shrink,
        known=options.known,
        out=options.out,
        imports=options.imports,
        baseline=options.baseline,
        fail_on=options.fail_on,
        options=options.options,
    )
    if is_script and driver_named(settings.backends[0]).language == "pytorch":
        print(
            f"The script's PyTorch equivalent is checked on {settings.backends[0]}. "
            "This says nothing about nvFuser itself."
        )
    return replace(settings, file=options.file)
