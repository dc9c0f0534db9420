"""fusecheck run: a campaign."""

import argparse
import sys
import time
from functools import partial

from fusecheck.campaign.corpus import read_corpus
from fusecheck.campaign.interrupts import run_to_report
from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.settings import header_lines, settle
from fusecheck.campaign.workers import run_workers
from fusecheck.errors import UsageError
from fusecheck.execution import machine
from fusecheck.report.progress import progress_on


def main(options: argparse.Namespace) -> int:
    if options.workers is not None and options.workers < 1:
        raise UsageError(f"workers must be at least 1, not {options.workers}.")
    asked = {
        key: value
        for key, value in vars(options).items()
        if key not in ("command", "workers", "began")
    }
    settings = settle(asked.pop("backend"), **asked)
    corpus, progress = read_corpus(settings), progress_on(sys.stdout, partial(print, flush=True))
    ledger = Ledger(settings, progress, time.time() - options.began, corpus)
    folder = ledger.folder_path()
    workers = options.workers or machine.automatic_workers(settings.device, settings.slow)
    print(*header_lines(settings), f"workers: {workers}; output: {folder}", sep="\n", flush=True)
    return run_to_report(ledger, partial(run_workers, ledger, workers))
