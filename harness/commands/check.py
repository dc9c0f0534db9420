"""fusecheck check: a user's own function, nvFuser script or case.json."""

import argparse
from pathlib import Path

from fusecheck.errors import UsageError
from fusecheck.ops.casefile import load_case
from fusecheck.readers.nvfuser_script import is_nvfuser_script
from fusecheck.readers.source_file import read_source
from fusecheck.runner.checker import Checker
from fusecheck.runner.ledger import Ledger
from fusecheck.runner.settings import Settings, header_lines, settle
from fusecheck.runner.submission import Examiner, Submission, read_submission, require_runnable


def main(options: argparse.Namespace) -> int:
    path = Path(options.file)
    if len(options.backend) > 1:
        raise UsageError("check takes one backend. Run it once for each.")
    is_data = path.suffix.lower() == ".json"
    text = "" if is_data else read_source(path)
    settings = _settings(options, is_script=is_nvfuser_script(text))
    with Checker(settings.target(settings.backends[0])) as checker:
        if is_data:
            submission = Submission(str(path), case=load_case(path))
        else:
            submission = read_submission(checker, text, str(path))
        if submission.case:
            require_runnable(submission.case, str(path))
        ledger = Ledger(settings, print)
        ledger.folder_path()
        print(*header_lines(settings)[1:], sep="\n", flush=True)
        try:
            Examiner(settings, checker, ledger, print).examine(submission)
        except UsageError as error:
            ledger.abort(str(error))
        except KeyboardInterrupt:
            ledger.abort("interrupted")
    status, lines = ledger.finish()
    print(*lines, sep="\n")
    return status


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
    )
    if is_script and settings.backends != ("nvfuser",):
        print(
            f"The script's PyTorch equivalent is checked on {settings.backends[0]}. "
            "This says nothing about nvFuser itself."
        )
    return settings
