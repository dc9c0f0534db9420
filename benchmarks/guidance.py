"""The distinct signal that a guided run reaches, beside that of fresh slow programs alone.

python benchmarks/guidance.py --backend NAME --guided S --unguided S [--workers N] [--corpus none]

The unguided side shrinks nothing, and neither its start-up nor its previews are timed.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fusecheck.backends.base import Preview
from fusecheck.change.aim import observed_target
from fusecheck.execution import machine
from fusecheck.execution.batching import Batcher, combined
from fusecheck.execution.executor import Executor
from fusecheck.fuzz.reach import ReachLog
from fusecheck.fuzz.screening import Previews, shown_signal
from fusecheck.ir.finding import Reach
from fusecheck.report.folder import read_run
from fusecheck.settings import settle
from fusecheck.strategies.campaign import campaign_case

_GRACE_SECONDS = 15


def unguided(options):
    device = machine.default_device()
    settings = settle([options.backend], device, seconds=options.unguided, slow=True)
    target, vocabulary = (
        observed_target(settings, options.backend),
        settings.vocabulary(options.backend),
    )
    numbers, compiles = itertools.count(), []

    def work(executor):
        executor.ask(int)
        batcher, end = Batcher(executor.driver.batch), time.monotonic() + options.unguided
        passed = []
        while time.monotonic() < end:
            case = campaign_case(options.seed, next(numbers), vocabulary, slow=True)
            for batch in batcher.add(case, case):
                left = min(max(end - time.monotonic(), 0) + _GRACE_SECONDS, target.timeout)
                how = {"observe": True, "survey": len(batch) > 1, "timeout": left}
                result = executor.execute(combined(batch), **how)
                if result.verdict.status == "passed" or len(batch) > 1:
                    passed.append((options.unguided - (end - time.monotonic()), case, result))
        previews = Previews(executor) if executor.driver.has_preview else lambda _: Preview()
        for seconds, case, result in passed:
            facts = result.verdict.facts
            shown = () if target.observed else shown_signal(case, previews(case), facts)
            compiles.append((seconds, result.signal.union(shown)))

    with ThreadPoolExecutor(options.workers) as pool:
        list(pool.map(work, [Executor(target, worker=n) for n in range(options.workers)]))
    log = ReachLog(reach := Reach())
    for seconds, signal in sorted(compiles, key=lambda each: each[0]):
        log.add(signal, seconds)
    return reach, next(numbers)


def guided(options, folder):
    command = [sys.executable, "-m", "fusecheck", "run", "--slow", "--out", folder]
    command += ["--seconds", str(options.guided)]
    for name in ("backend", "workers", "seed", "corpus"):
        command += [f"--{name}", str(getattr(options, name))] * (getattr(options, name) is not None)
    subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
    lane = read_run(Path(folder))[0].lanes[0]
    return lane.reach, lane.programs


def show(side, reach, programs):
    print(f"{side}: {reach.signal:,} signal in {programs:,} programs")
    print("by second:", *(f"{at}: {count}" for at, count in reach.growth if at % 30 == 0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", required=True)
    for side in ("--guided", "--unguided"):
        parser.add_argument(side, type=float, help="its seconds, if it is to run")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--corpus")
    options = parser.parse_args()
    if options.guided:
        with tempfile.TemporaryDirectory() as folder:
            show("guided", *guided(options, f"{folder}/run"))
    if options.unguided:
        show("unguided", *unguided(options))


if __name__ == "__main__":
    main()
