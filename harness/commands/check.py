"""fusecheck check: a user's own function or script, an exported program or a case.json."""

import argparse
import re
import sys
import time
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from fusecheck.backends import backend_name, driver_named
from fusecheck.check.examine import Examiner
from fusecheck.check.origin import Miscompiled, with_origin
from fusecheck.check.steps import Step, Steps
from fusecheck.check.submission import Submission, read_submission, require_runnable
from fusecheck.errors import UsageError
from fusecheck.execution.executor import Executor
from fusecheck.execution.workers import Lost, Message, Send, Worker, supervise
from fusecheck.fuzz.engine import guarded
from fusecheck.fuzz.tasks import Stop
from fusecheck.ops.casefile import load_case
from fusecheck.options import given
from fusecheck.readers.nvfuser.script import is_nvfuser_script
from fusecheck.readers.pytorch.case import Traced
from fusecheck.readers.pytorch.generated import exported_program_file
from fusecheck.readers.source_file import read_source
from fusecheck.report.folder import read_finding
from fusecheck.report.progress import Progress
from fusecheck.report.text import printable
from fusecheck.settings import Settings, settle
from fusecheck.store.messages import Filed
from fusecheck.store.run import Run
from fusecheck.store.store import Desk
from fusecheck.triage.issues import listed_issues
from fusecheck.triage.targets import baseline_build, blank_totals, header_lines, open_triage


def main(options: argparse.Namespace) -> int:
    path = Path(options.file)
    if len(options.backends) > 1:
        raise UsageError("check takes one backend. Run it once for each.")
    is_data = path.suffix.lower() == ".json"
    text = "" if is_data else _text(path)
    if is_data and (path.parent / "finding.json").exists():
        _default_to_the_findings(options, path.parent)
    if _only_packages(text) and list(map(backend_name, options.backends)) in ([], ["inductor"]):
        print("Using the backend aoti, since the script packages a model.")
        options.backends = ["aoti"]
    settings = _settings(options, is_script=is_nvfuser_script(text))
    (backend,), run = settings.backends, Run(settings, Progress(print))
    build, desk, steps = settings.target(backend).own_build(), Desk(), Steps(options.began)

    with baseline_build(settings, backend) as baseline:
        if is_data:
            submission = Submission(str(path), Traced((load_case(path),)))
        else:
            steps.begin(f"running {path} in eager, and tracing it")
            with steps.ticking(), Executor(settings.target(backend)) as executor:
                submission = read_submission(executor, text, str(path))
        for case in () if submission.text else submission.traced.cases:
            require_runnable(case, str(path))
        totals = blank_totals(settings, backend, baseline)
        listed = listed_issues(settings.known, backend, settings.device, totals.environment)
        store = run.open(totals, listed, lambda: time.time() - options.began)
        run.begin()
        print(*header_lines(settings, [totals])[1:], sep="\n", flush=True)
        harm = ""

        def examine(send: Send) -> None:
            with open_triage(settings, backend, baseline, totals.baseline, send) as triage:
                Examiner(triage, send, dict(settings.options)).examine(submission)

        def answer(message: Message[Any]) -> Any:
            nonlocal harm
            match message:
                case Step(doing):
                    steps.begin(doing)
                case Miscompiled():
                    run.say(harm := message.harm, doubt=False)
                case Filed(record):
                    return store.handle(replace(message, record=with_origin(record, harm)), desk)
                case Stop(error):
                    run.error = error
                case Lost(code):
                    run.say(
                        f"The check ended early, as its worker died with code {code}.", doubt=True
                    )
                    # A second try would end in the same way.
                    return sys.maxsize
                case _:
                    return store.handle(message, desk)
            return None

        def work() -> None:
            try:
                # Shrinking rearranges operands, which some eager kernels do not survive.
                supervise([Worker(guarded(examine, build), answer)], steps.tick)
            finally:
                store.clear(desk)
                totals.seconds = round(time.time() - options.began, 2)

        return run.report_after(work)


def _only_packages(text: str) -> bool:
    return "aoti_compile_and_package" in text and not re.search(r"\.compile\b", text)


def _text(path: Path) -> str:
    if zipfile.is_zipfile(path):
        return exported_program_file(path)
    if path.suffix.lower() == ".pt2" and path.is_file():
        raise UsageError(f"{path} is no .pt2 archive. Write one with torch.export.save.")
    return read_source(path)


def _default_to_the_findings(options: argparse.Namespace, folder: Path) -> None:
    """Take the finding's backend, or its case would pass for being checked on another."""
    finding = read_finding(folder)
    if not options.backends:
        print(f"Using the backend that the finding names: {printable(finding.backend)}")
        options.backends, options.device = [finding.backend], options.device or finding.device
    options.timeout = options.timeout or finding.timeout


def _settings(options: argparse.Namespace, is_script: bool) -> Settings:
    settings = settle(**given(vars(options)), programs=1)
    if is_script and driver_named(settings.backends[0]).language == "pytorch":
        print(
            f"The script's PyTorch equivalent is checked on {settings.backends[0]}. "
            "This says nothing about nvFuser itself."
        )
    return replace(settings, file=options.file)
