"""fusecheck's rate beside a bare loop's that only compiles and runs the same programs, one by one.

python benchmarks/throughput.py --backend NAME --programs N [--workers N] [--shrink]
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from fusecheck.backends import driver_named
from fusecheck.eager.arguments import make_arguments
from fusecheck.errors import Unsupported
from fusecheck.execution import machine
from fusecheck.execution.batching import Batcher, combined
from fusecheck.execution.checker import Checker, Target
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


def bare_seconds(options, device, batch=1):
    """Generating and lowering happen before the clock starts."""
    driver, batcher, batches, jobs = driver_named(options.backend), Batcher(batch), [], []
    for index in range(options.programs):
        batches += batcher.add(index, campaign_case(options.seed, index, driver.vocabulary()))
    for members in batches + batcher.rest():
        case = combined([case for _, case in members])
        with contextlib.suppress(Unsupported):
            jobs.append((case, driver.script(case)))
    waiting, finished = iter(jobs), []

    def work(checker):
        for job in waiting:
            with contextlib.suppress(ChildLost):
                ran, usable = checker.ask(compile_and_run, options.backend, device, *job)
                finished.append(ran)
                if not usable:
                    checker.restart()

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(options.workers) as pool:
        target = Target(options.backend, device, 120)
        checkers = [stack.enter_context(Checker(target, n)) for n in range(options.workers)]
        list(pool.map(Checker.wait_until_ready, checkers))
        start = time.monotonic()
        list(pool.map(work, checkers))
        seconds = time.monotonic() - start
    print(f"{sum(finished)} of {len(jobs)} bare compiles ran without an error", flush=True)
    return seconds


def campaign_lane(options, folder, shrink):
    command = [sys.executable, "-m", "fusecheck", "run", "--out", folder]
    for name in ("backend", "programs", "workers", "seed"):
        command += [f"--{name}", str(getattr(options, name))]
    start = time.monotonic()
    subprocess.run(command + ["--no-shrink"] * (not shrink), stdout=subprocess.DEVNULL, check=False)
    whole = time.monotonic() - start
    summary = read_run(Path(folder))[0]
    (lane,) = summary.lanes
    if not summary.complete or lane.drawn < options.programs:
        sys.exit(f"The run stopped after {lane.drawn} programs, so it has no rate.")
    return lane, whole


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
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shrink", action="store_true", help="also measure with shrinking on")
    parser.add_argument("--out", help="keep the runs' reports here")
    options = parser.parse_args()
    with empty_kernel_cache():
        bare = bare_seconds(options, machine.default_device())
    print(f"bare loop: {60 * options.programs / bare:.0f} programs a minute", flush=True)
    if (batch := driver_named(options.backend).batch) > 1:
        with empty_kernel_cache():
            batched = bare_seconds(options, machine.default_device(), batch)
        print(
            f"bare loop over batches: {60 * options.programs / batched:.0f} programs a minute, "
            f"ratio {bare / batched:.2f}",
            flush=True,
        )
    for shrink in (False, True)[: 1 + options.shrink]:
        name = "shrinking" if shrink else "no-shrinking"
        with empty_kernel_cache() as scratch:
            lane, whole = campaign_lane(options, f"{options.out or scratch}/{name}", shrink)
        print(
            f"{name}: {60 * options.programs / lane.seconds:.0f} programs a minute, "
            f"ratio {bare / lane.seconds:.2f}, {lane.calls / lane.programs:.1f} calls a program, "
            f"first result after {lane.first_result_seconds:.0f} s, {lane.faults} faults; "
            f"{lane.seconds:.0f} s for the programs, {whole:.0f} s for the whole command",
            flush=True,
        )


if __name__ == "__main__":
    main()
