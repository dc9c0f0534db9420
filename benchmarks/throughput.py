"""Programs a minute in a run, from start to exit, beside one plain compile for each.

python benchmarks/throughput.py --backend NAME --programs N [--workers N] [--slow]

The plain loop has the same programs, checks no result, and its start-up is not timed. It runs again
with probes, for the cost of observing.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from fusecheck.backends import driver_named
from fusecheck.eager.arguments import make_arguments
from fusecheck.errors import Unsupported
from fusecheck.execution import machine
from fusecheck.execution.child import ChildLost
from fusecheck.execution.executor import Executor, Target
from fusecheck.execution.observer import OBSERVER
from fusecheck.report.folder import read_run
from fusecheck.strategies.campaign import campaign_case


def compile_and_run(target, case, observes):
    driver = driver_named(target.backend)
    watching = OBSERVER.watching() if observes else contextlib.nullcontext()
    with contextlib.suppress(Exception, Unsupported), watching:
        compiled = driver.load(driver.script(case), target.device)
        for index, call in enumerate(case.calls):
            compiled.run(index, make_arguments(case.program, call, target.device))
        return True
    return False


def plain_rate(options, cases, observes):
    driver, waiting = driver_named(options.backend), iter(cases)
    ran = []
    # A seed of its own gives a server of its own, which takes up the empty cache.
    device = machine.default_device()
    target = Target(options.backend, device, 120, (), int(observes), driver.observed)

    def work(executor):
        executor.ask(int)
        start = time.monotonic()
        for case in waiting:
            with contextlib.suppress(ChildLost):
                ran.append(executor.ask(compile_and_run, target, case, observes))
        return time.monotonic() - start

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(options.workers) as pool:
        executors = [
            stack.enter_context(Executor(target, worker=n)) for n in range(options.workers)
        ]
        # The mean, or waiting for the last long program would count against a short loop.
        seconds = statistics.mean(pool.map(work, executors))
    if sum(ran) < 0.8 * len(cases):
        sys.exit(f"Only {sum(ran)} of {len(cases)} plain compiles ran, so there is no rate.")
    return 60 * len(cases) / seconds


def campaign_rate(options, folder):
    command = [sys.executable, "-m", "fusecheck", "run", "--out", folder]
    for name in ("backend", "programs", "workers", "seed"):
        command += [f"--{name}", str(getattr(options, name))]
    # The plain loop runs no autograd.
    command += ["--no-gradients"] * driver_named(options.backend).vocabulary().autograd
    start = time.monotonic()
    subprocess.run(command + ["--slow"] * options.slow, stdout=subprocess.DEVNULL, check=False)
    seconds, summary = time.monotonic() - start, read_run(Path(folder))[0]
    if not summary.complete:
        sys.exit("The run stopped early, so it has no rate.")
    return 60 * summary.lanes[0].programs / seconds


@contextlib.contextmanager
def empty_kernel_cache():
    """Or a later side would reuse an earlier one's kernels."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["CUDA_CACHE_PATH"] = cache
        yield cache


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", required=True)
    parser.add_argument("--programs", type=int, required=True)
    parser.add_argument("--plain-programs", type=int, default=100, help="the first so many")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--slow", action="store_true")
    options = parser.parse_args()
    with empty_kernel_cache() as scratch:
        rate = campaign_rate(options, f"{scratch}/run")
    print(f"fusecheck run: {rate:.0f} programs a minute", flush=True)
    vocabulary = driver_named(options.backend).vocabulary()
    vocabulary = replace(vocabulary, gradient_share=0) if vocabulary.autograd else vocabulary
    numbers = range(options.plain_programs)
    cases = [campaign_case(options.seed, n, vocabulary, options.slow) for n in numbers]
    with empty_kernel_cache():
        plain = plain_rate(options, cases, observes=False)
    print(f"plain compiles: {plain:.0f} a minute; the run has {rate / plain:.2f} times as many")
    with empty_kernel_cache():
        observed = plain_rate(options, cases, observes=True)
    print(f"with probes: {observed:.0f} a minute, which is {1 - observed / plain:.0%} fewer")


if __name__ == "__main__":
    # The compiler's process finds a job by its module's name.
    import throughput

    throughput.main()
