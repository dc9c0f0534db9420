"""Findings against correct compilers whose numbers differ from eager's. There should be none.

PYTHONPATH=tests/compilers python benchmarks/oracle_false_alarms.py [--programs N] [--slow]
"""

import argparse
import warnings
from collections import Counter

import torch
from correct import NUMERICALLY_DIFFERENT

from fusecheck.backends import driver_for
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.runner.judge import judge
from fusecheck.strategies.generate import campaign_case


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--slow", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    drivers = list(map(driver_for, NUMERICALLY_DIFFERENT))
    statuses, floats, decided = Counter(), 0, 0
    for index in range(options.programs):
        case = campaign_case(options.seed, index, Vocabulary(), options.slow)
        for number, driver in enumerate(drivers):
            verdict = judge(case, driver, "cpu")
            statuses[verdict.status] += 1
            if verdict.status != "passed":
                why = verdict.failure.message if verdict.failure else verdict.reason
                print(f"program {index}, compiler {number}: {verdict.status}: {why}", flush=True)
        floats, decided = floats + verdict.float_elements, decided + verdict.decided_elements
    print(f"{options.programs} programs on {len(drivers)} compilers: {dict(statuses)}")
    print(f"float output elements decided: {decided / floats:.2%} of {floats}")


if __name__ == "__main__":
    main()
