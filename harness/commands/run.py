"""fusecheck run: a campaign."""

import argparse
import contextlib
import sys
import time
from functools import partial

from fusecheck.check.case_files import read_corpus
from fusecheck.errors import UsageError
from fusecheck.execution import machine
from fusecheck.fuzz.controller import Controller
from fusecheck.fuzz.engine import run_workers
from fusecheck.options import given
from fusecheck.report.progress import progress_on
from fusecheck.settings import Settings, settle
from fusecheck.store.run import Run
from fusecheck.triage.targets import baseline_build, blank_totals, header_lines


def main(options: argparse.Namespace) -> int:
    return campaign(settle(**given(vars(options))), options)


def campaign(settings: Settings, options: argparse.Namespace) -> int:
    if options.workers is not None and options.workers < 1:
        raise UsageError(f"workers must be at least 1, not {options.workers}.")
    # First, so that it imports the compiler while the rest is made ready.
    settings.target(settings.backends[0]).own_build()
    run = Run(settings, progress_on(sys.stdout, partial(print, flush=True)))
    with contextlib.ExitStack() as stack:
        baselines = {b: stack.enter_context(baseline_build(settings, b)) for b in settings.backends}
        cases = read_corpus(settings)
        targets = [blank_totals(settings, *each) for each in baselines.items()]
        controller = Controller(run, targets, cases, time.time() - options.began)
        count = options.workers or machine.automatic_workers(settings.device, settings.slow)
        header = [*header_lines(settings, targets), f"workers: {count}; output: {run.folder.path}"]
        print(*header, sep="\n", flush=True)

        def work() -> None:
            for backend, baseline in baselines.items():
                workers, tick = range(count), controller.tick
                run_workers(settings, backend, baseline, controller.handle, workers, tick=tick)
            controller.close()

        return run.report_after(work)
