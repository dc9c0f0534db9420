"""Useful programs a minute, beside a bare loop that only compiles and runs them one by one.

A program is useful unless it is lost to a known issue. The bare loop's start-up is not timed.

python benchmarks/throughput.py --backend NAME --seconds S --programs N [--workers N] [--slow]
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

import torch

from fusecheck.backends import driver_named
from fusecheck.eager.arguments import make_arguments
from fusecheck.eager.trace import META_IMPORT
from fusecheck.errors import Unsupported
from fusecheck.execution import machine
from fusecheck.execution.batching import Batcher, combined
from fusecheck.execution.executor import Executor, Target
from fusecheck.execution.fork_server import start_fork_server
from fusecheck.execution.sandbox import ChildLost
from fusecheck.report.folder import read_run
from fusecheck.strategies.campaign import campaign_case


def compile_and_run(backend, device, case, script):
    """Returns whether the case ran to its end, and whether the process can go on."""
    ran = False
    with contextlib.suppress(Exception):
        compiled = driver_named(backend).load(script, device)
        for call, expression in zip(case.calls, script.calls, strict=True):
            inputs = make_arguments(case.program, call, device)
            eval(expression, compiled.namespace, {"inputs": inputs})
        ran = True
    try:
        return ran, torch.zeros(1, device=device).item() == 0
    except RuntimeError:
        return False, False


def bare_rate(options, device, count, batch=1):
    """Generating and lowering happen before the clock starts."""
    driver, batcher, batches, jobs = driver_named(options.backend), Batcher(batch), [], []
    vocabulary = driver.vocabulary()
    vocabulary = replace(vocabulary, gradient_share=0) if vocabulary.autograd else vocabulary
    for index in range(count):
        case = campaign_case(options.seed, index, vocabulary, options.slow)
        batches += batcher.add(index, case)
    for members in batches + batcher.rest():
        case = combined([case for _, case in members])
        with contextlib.suppress(Unsupported):
            jobs.append((case, driver.script(case)))
    waiting, finished = iter(jobs), []

    def work(executor):
        start = time.monotonic()
        for job in waiting:
            with contextlib.suppress(ChildLost):
                ran, usable = executor.ask(compile_and_run, options.backend, device, *job)
                finished.append(ran)
                if not usable:
                    executor.restart()
        return time.monotonic() - start

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(options.workers) as pool:
        start_fork_server([*driver.preload(device), *[META_IMPORT] * options.slow])
        target = Target(options.backend, device, 120)
        checkers = [stack.enter_context(Executor(target, n)) for n in range(options.workers)]
        list(pool.map(Executor.wait_until_ready, checkers))
        # The mean, or waiting for the last long program would count against a short loop.
        seconds = statistics.mean(pool.map(work, checkers))
    print(f"{sum(finished)} of {len(jobs)} bare compiles ran without an error", flush=True)
    return 60 * count / seconds


def campaign(options, folder):
    """The run's summary, and its seconds from start to exit."""
    command = [sys.executable, "-m", "fusecheck", "run", "--out", folder, "--known", "shipped"]
    for name in ("backend", "seconds", "workers", "seed"):
        command += [f"--{name}", str(getattr(options, name))]
    # The bare loop runs no autograd.
    command += ["--no-gradients"] * driver_named(options.backend).vocabulary().autograd
    start = time.monotonic()
    subprocess.run(command + ["--slow"] * options.slow, stdout=subprocess.DEVNULL, check=False)
    whole = time.monotonic() - start
    summary = read_run(Path(folder))[0]
    if not summary.complete:
        sys.exit("The run stopped early, so it has no rate.")
    return summary, whole


@contextlib.contextmanager
def empty_kernel_cache():
    """Or a later side would reuse an earlier one's kernels."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["CUDA_CACHE_PATH"] = cache
        yield cache


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", required=True)
    parser.add_argument("--seconds", type=float, required=True, help="for the campaign")
    parser.add_argument("--programs", type=int, required=True, help="for the bare loop")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--slow", action="store_true")
    parser.add_argument("--out", help="keep the run's report here")
    options, device = parser.parse_args(), machine.default_device()
    with empty_kernel_cache() as scratch:
        summary, whole = campaign(options, options.out or f"{scratch}/run")
    (lane,) = summary.lanes
    lost = min(lane.failed, sum(f.hits for f in summary.findings if f.status == "known"))
    rate = 60 * (lane.programs - lost) / whole
    print(
        f"campaign: {lane.programs} programs in {whole:.0f} s from start to exit, "
        f"{lane.seconds:.0f} s of them checking; {lost / lane.programs:.1%} lost to known issues; "
        f"{lane.faults} faults; {rate:.0f} useful programs a minute",
        flush=True,
    )
    segments = lane.coverage.get("segment", {})
    for scheduler, count in segments.items():
        print(f"  {scheduler}: {count / sum(segments.values()):.1%} of segments")
    for batch in sorted({1, driver_named(options.backend).batch}):
        with empty_kernel_cache():
            bare = bare_rate(options, device, options.programs * min(batch, 4), batch)
        print(
            f"bare loop, {batch} at once: {bare:.0f} programs a minute; ratio {rate / bare:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
