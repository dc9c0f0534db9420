"""Findings against correct compilers whose numbers differ from eager's. There should be none.

PYTHONPATH=tests/compilers python benchmarks/oracle_false_alarms.py [--programs N] [--slow]
"""

import argparse
import warnings
from collections import Counter

import torch
from correct import NUMERICALLY_DIFFERENT

from fusecheck.backends import driver_for
from fusecheck.eager.arguments import make_arguments
from fusecheck.eager.execute import eager_function
from fusecheck.execution.judge import judge
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.readers.pytorch.inputs import same_bits
from fusecheck.strategies.campaign import campaign_case


def results(function, case, call):
    """The outputs, and the inputs afterwards."""
    arguments = make_arguments(case.program, call)
    return [*function(*arguments), *filter(torch.is_tensor, arguments)]


def bits_differ(case):
    """Only such a program can raise a false alarm."""
    function = eager_function(case.program, "cpu")
    for call in dict.fromkeys(case.calls):
        eager = results(function, case, call)
        for compiler in NUMERICALLY_DIFFERENT:
            if not all(map(same_bits, eager, results(compiler(function), case, call))):
                return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--slow", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    drivers = list(map(driver_for, NUMERICALLY_DIFFERENT))
    statuses, floats, decided, differing = Counter(), 0, 0, 0
    for index in range(options.programs):
        case = campaign_case(options.seed, index, Vocabulary(), options.slow)
        ran = True
        for number, driver in enumerate(drivers):
            verdict = judge(case, driver, "cpu")
            statuses[verdict.status] += 1
            ran &= verdict.status == "passed" or bool(verdict.failure and verdict.failure.wrong)
            if verdict.status != "passed":
                why = verdict.failure.message if verdict.failure else verdict.reason
                print(f"program {index}, compiler {number}: {verdict.status}: {why}", flush=True)
        differing += ran and bits_differ(case)
        floats, decided = floats + verdict.float_elements, decided + verdict.decided_elements
    print(f"{options.programs} programs on {len(drivers)} compilers: {dict(statuses)}")
    share = differing / options.programs
    print(f"programs whose bits differ from eager's on some compiler: {differing} ({share:.1%})")
    print(f"float output elements decided: {decided / floats:.2%} of {floats}")


if __name__ == "__main__":
    main()
