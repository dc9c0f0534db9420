"""Findings against correct compilers whose numbers differ from eager's. There should be none.

PYTHONPATH=tests/compilers python benchmarks/oracle_false_alarms.py [--programs N] [--slow]
    [--source fresh|varied|seeds|constructs]
"""

import argparse
import itertools
import random
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch
from control_flow import replacing_functions
from correct import NUMERICALLY_DIFFERENT

from fusecheck.backends import driver_for, driver_named
from fusecheck.eager.arguments import make_arguments
from fusecheck.eager.execute import eager_function
from fusecheck.execution.judge import judge
from fusecheck.ops.casefile import save_case
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.readers.pytorch.inputs import same_bits
from fusecheck.readers.seeds import seed_case
from fusecheck.strategies.campaign import campaign_case, varied_cases
from fusecheck.strategies.choices import Details
from fusecheck.strategies.constructs import with_constructs
from fusecheck.strategies.examples import examples

# One varied program in this many starts a new line, and parents are among the latest.
_VARIATIONS, _KEPT = 7, 20


def results(function, case, call):
    """The outputs, and the inputs afterwards."""
    arguments = make_arguments(case.program, call)
    torch.manual_seed(0)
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


def drawn(source, seed, slow):
    """Cases by number. Each varied one comes of an earlier one, as in a corpus."""
    vocabulary, kept = driver_named("aot_eager").vocabulary(), []
    for index in itertools.count():
        choose = random.Random(f"{seed}/{index}")
        if source == "varied" and index % _VARIATIONS and kept:
            strategy = varied_cases(vocabulary, *choose.choices(kept[-_KEPT:], k=2))
            case = examples(strategy, seed, index)[-1]
        elif source == "seeds" or (source == "varied" and choose.random() < 0.5):
            case = seed_case(
                seed, index // _VARIATIONS if source == "varied" else index, vocabulary
            )
        elif source == "constructs":
            own = replace(with_constructs(Details(f"{seed}/{index}"), vocabulary), constructs=False)
            case = campaign_case(seed, index, own, slow)
        else:
            case = campaign_case(seed, index, Vocabulary(), slow)
        if case:
            kept.append(case)
            yield index, case


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--slow", action="store_true")
    parser.add_argument(
        "--source", choices=("fresh", "varied", "seeds", "constructs"), default="fresh"
    )
    parser.add_argument("--out", type=Path, help="a folder for the cases that do not pass")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    # These compilers would not see into torch.cond, nor into what a checkpoint computes again.
    plain = replacing_functions({"torch.utils.checkpoint.checkpoint": lambda body, **_: body()})
    drivers = [driver_for(lambda f, each=each: plain(each(f))) for each in NUMERICALLY_DIFFERENT]
    for driver in drivers:
        driver.random_settings = {}
    statuses, floats, decided, differing = Counter(), 0, 0, 0
    cases = drawn(options.source, options.seed, options.slow)
    for index, case in itertools.islice(cases, options.programs):
        ran = True
        for number, driver in enumerate(drivers):
            verdict = judge(case, driver, "cpu")
            statuses[verdict.status] += 1
            ran &= verdict.status == "passed" or bool(verdict.failure and verdict.failure.wrong)
            if verdict.status != "passed":
                why = verdict.failure.message if verdict.failure else verdict.reason
                print(f"program {index}, compiler {number}: {verdict.status}: {why}", flush=True)
                if options.out:
                    save_case(case, options.out / f"{options.source}-{options.seed}-{index}.json")
        differing += ran and bits_differ(case)
        floats, decided = floats + verdict.float_elements, decided + verdict.decided_elements
    print(f"{options.programs} programs on {len(drivers)} compilers: {dict(statuses)}")
    share = differing / options.programs
    print(f"programs whose bits differ from eager's on some compiler: {differing} ({share:.1%})")
    print(f"float output elements decided: {decided / floats:.2%} of {floats}")


if __name__ == "__main__":
    main()
