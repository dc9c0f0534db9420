"""How time and memory grow at ten times the program length, tensor size, findings and run length.

python benchmarks/scale.py [--backend NAME] [--programs N]
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

from fusecheck.backends import driver_for
from fusecheck.eager.arguments import make_arguments
from fusecheck.eager.execute import eager_function
from fusecheck.execution.executor import Executor
from fusecheck.execution.judge import judge
from fusecheck.ir.case import Case, Input, Program, Storage, Values, make_node, unshared_call
from fusecheck.ir.finding import Totals
from fusecheck.ir.layout import dense_layout
from fusecheck.ir.signature import signature_of
from fusecheck.ir.verdict import FailedCase
from fusecheck.report.folder import read_run
from fusecheck.report.progress import Progress
from fusecheck.settings import settle
from fusecheck.store.run import Run
from fusecheck.strategies import cases as drawn_cases
from fusecheck.strategies.examples import examples
from fusecheck.triage.recorder import Recorder

CASES = 40
EAGER = driver_for(lambda function: function)


def judged(case, driver=EAGER, wanted="passed", repeats=1):
    """A check that ends early is quick, so its time would mean nothing."""
    verdict = judge(case, driver, "cpu", repeats=repeats)
    if verdict.status != wanted:
        why = verdict.failure.message if verdict.failure else verdict.reason
        sys.exit(f"A check came out as {verdict.status}, not {wanted}, so it is not timed. {why}")
    return verdict


def timed(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def length_seconds(ops):
    def draw():
        strategy = drawn_cases(min_ops=ops, max_ops=ops, max_calls=1)
        return [examples(strategy, 0, i)[-1] for i in range(CASES)]

    generating, cases = timed(draw)
    return generating, timed(lambda: [judged(case) for case in cases])[0]


def normalisation(rows):
    nodes = (
        make_node("t0", "exp", "x"),
        make_node("t1", "sum", "t0", dims=(1,), keepdim=True),
        make_node("t2", "div", "t0", "t1"),
        make_node("", "add_", "x", "t2"),
    )
    layout = dense_layout((rows, 512))
    call = unshared_call([(layout, Storage("float32", layout.extent, Values("real")))])
    return Case(Program((Input("x", "float32"),), nodes, ("t1",)), (call,))


def size_seconds(rows):
    """Of checking, and of running the same program in eager alone. Each is the best of three."""
    case = normalisation(rows)
    function = eager_function(case.program, "cpu")
    works = (
        lambda: judged(case, repeats=3),
        lambda: function(*make_arguments(case.program, case.calls[0])),
    )
    return [min(timed(work)[0] for _ in range(3)) for work in works]


def report_seconds(findings):
    case = normalisation(2)
    failure = judged(case, driver_for(lambda f: lambda x: (f(x)[0] + 1,)), "failed").failure
    with tempfile.TemporaryDirectory() as out:
        settings = settle(["aot_eager"], "cpu", known=["none"], out=out)
        run = Run(settings, Progress(print))
        store = run.open(Totals("aot_eager", "cpu"), (), time.monotonic)
        recorder = Recorder(Executor(settings.target("aot_eager")), {})

        def report():
            for number in range(findings):
                signature = signature_of("aot_eager", failure, frozenset({f"op:{number}"}))
                store.findings.add(recorder.record(signature, FailedCase(case, (failure,))))
            status, lines = run.finish()
            if status != 1:
                sys.exit("\n".join((f"Reporting gave exit status {status}, not 1:", *lines[-1:])))

        return timed(report)[0]


def ran_to_its_end(status, folder):
    """Status 1 stands for a new finding, which is fine here, and hides any other trouble."""
    if status not in (0, 1) or not Path(folder, "summary.json").exists():
        return False
    summary = read_run(Path(folder))[0]
    return summary.complete and not any(totals.faults for totals in summary.lanes)


def memory_by_tenth(backend, programs):
    """The most that the worker and its children held in each tenth of one run, in MiB."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "fusecheck", "run", "--backend", backend, "--out", out]
        command += ["--programs", str(programs), "--workers", "1", "--no-shrink"]
        run, samples = psutil.Popen(command, stdout=subprocess.DEVNULL), []
        while run.poll() is None:
            with contextlib.suppress(psutil.Error):
                samples.append(sum(p.memory_full_info().pss for p in run.children(recursive=True)))
            time.sleep(0.5)
        if not ran_to_its_end(run.returncode, out):
            sys.exit(
                f"The memory run faulted or did not finish (exit status {run.returncode}). To see "
                f"why, run: fusecheck run --backend {backend} --programs {programs} --no-shrink"
            )
    tenth = len(samples) // 10
    if not tenth:
        sys.exit("The memory run was too short to sample. Raise --programs.")
    return [max(samples[i * tenth : (i + 1) * tenth]) // 2**20 for i in range(10)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="aot_eager", help="for the memory run")
    parser.add_argument("--programs", type=int, default=2500, help="for the memory run")
    options = parser.parse_args()
    torch.set_num_threads(1)
    length_seconds(2)
    short, long = length_seconds(4), length_seconds(40)
    print(f"generating, 40 ops against 4: {long[0] / short[0]:.1f} times")
    print(f"checking, 40 ops against 4: {long[1] / short[1]:.1f} times")
    size_seconds(2)
    small, large = size_seconds(1000), size_seconds(10_000)
    for name, before, after in zip(("checking", "eager alone"), small, large, strict=True):
        print(f"{name}, 5,120,000 elements against 512,000: {after / before:.1f} times")
    report_seconds(2)
    print(
        f"reporting, 500 findings against 50: {report_seconds(500) / report_seconds(50):.1f} times"
    )
    print("MiB by tenth of the run:", *memory_by_tenth(options.backend, options.programs))


if __name__ == "__main__":
    main()
