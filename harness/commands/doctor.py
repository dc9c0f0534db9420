"""fusecheck doctor: which backends work here, shown by running a small program on each."""

import argparse

from fusecheck.backends import BUILT_IN, driver_named
from fusecheck.errors import UsageError
from fusecheck.execution import jobs, machine
from fusecheck.execution.executor import PROBE, Executor, Target
from fusecheck.settings import DEFAULT_TIMEOUT


def main(options: argparse.Namespace) -> int:
    device = machine.default_device()
    print(", ".join(f"{name} {text}" for name, text in jobs.environment(device).items()))
    workers = [machine.automatic_workers(device, slow) for slow in (False, True)]
    print(f"GPUs: {machine.gpu_count()}. Workers: {workers[0]}, or {workers[1]} with --slow.")
    working = 0
    for name in BUILT_IN:
        problem = driver_named(name).unavailable(device) or _probe(name, device)
        working += not problem
        state = (
            f"not available. {problem}"
            if problem
            else f"works on {device}, version {driver_named(name).version()}"
        )
        print(f"{name}: {state}", flush=True)
        if not problem and (advice := driver_named(name).advice()):
            print(f"  {advice}")
    return 0 if working else 2


def _probe(name: str, device: str) -> str:
    try:
        with Executor(Target(name, device, DEFAULT_TIMEOUT)) as executor:
            verdict = executor.check(PROBE)
    except UsageError as error:
        return str(error)
    if verdict.status == "passed":
        return ""
    return f"It fails on x + x: {verdict.failure.message if verdict.failure else verdict.reason}"
