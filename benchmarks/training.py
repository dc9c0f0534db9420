"""Gradients and the long tail: false alarms on correct compilers, and recall of planted faults.

PYTHONPATH=tests/compilers python benchmarks/training.py false-alarms|recall [--programs N]
"""

import argparse
import warnings
from collections import Counter

import torch
from backward_faults import FAULTS
from correct import NUMERICALLY_DIFFERENT

from fusecheck.backends import driver_for
from fusecheck.execution.judge import judge
from fusecheck.ops import OPS
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.readers.seeds import seed_case
from fusecheck.reduce.shrink import shrink
from fusecheck.rewrite.input_edits import without_gradients
from fusecheck.strategies.campaign import campaign_case

VOCABULARY = Vocabulary(gradient_share=1)


def programs(seed, numbers):
    """As a slow run with --gradients mixes them, but with no large tensors."""
    for number in numbers:
        if number % 4 != 2:
            yield number, campaign_case(seed, number, VOCABULARY)
        elif case := seed_case(seed, number // 4, VOCABULARY):
            yield number, case


def false_alarms(cases):
    """Each program runs on one of the correct compilers, in turn."""
    drivers, counts = list(map(driver_for, NUMERICALLY_DIFFERENT)), Counter()
    for number, case in cases:
        driver = drivers[number % len(drivers)]
        verdict = judge(case, driver, "cpu")
        counts[verdict.status] += 1
        if verdict.status != "passed":
            print(f"program {number}: {verdict.status}: {verdict.failure or verdict.reason}"[:300])
            continue
        forward = (
            judge(without_gradients(case), driver, "cpu") if case.program.has_gradients else verdict
        )
        group = (
            "long tail" if any(OPS[node.op].generic for node in case.program.nodes) else "forward"
        )
        counts["with gradients"] += case.program.has_gradients
        for field in ("float_elements", "decided_elements"):
            counts[group, field] += getattr(forward, field)
            counts["gradients", field] += getattr(verdict, field) - getattr(forward, field)
    return counts


def show(counts):
    print({key: count for key, count in counts.items() if isinstance(key, str)})
    for group in ("forward", "gradients", "long tail"):
        share = counts[group, "decided_elements"] / counts[group, "float_elements"]
        print(f"{group}: {share:.1%} of float elements decided", flush=True)


def recall(cases):
    waiting = {name: driver_for(compiler) for name, compiler in FAULTS.items()}
    for number, case in cases:
        for name, driver in list(waiting.items()):

            def check(case, repeats=1, driver=driver):
                return judge(case, driver, "cpu", repeats=repeats)

            if failure := check(case).failure:
                shrunk = shrink(case, failure, check)
                ops = [node.op for node in shrunk.case.program.nodes]
                print(f"{name}: program {number + 1}, {shrunk.failure.kind} in {ops}", flush=True)
                del waiting[name]
        if not waiting:
            return
    print(f"not found: {', '.join(waiting)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["false-alarms", "recall"])
    parser.add_argument("--programs", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    cases = programs(options.seed, range(options.programs))
    if options.measure == "recall":
        recall(cases)
    else:
        show(false_alarms(cases))


if __name__ == "__main__":
    main()
