"""What an ordinary campaign's cases contain.

python benchmarks/generator_reach.py [--backend NAME] [--programs N] [--seed N]
"""

import argparse
import statistics

from fusecheck.backends import driver_named
from fusecheck.eager.trace import runs_in_eager
from fusecheck.ops import OPS
from fusecheck.strategies.campaign import campaign_case
from fusecheck.triage.labels import coverage_labels

INGREDIENTS = {"layout:expanded", "layout:size-1 broadcast", "write:to an input"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="nvfuser")
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    vocabulary, count = driver_named(options.backend).vocabulary(), options.programs
    cases = [campaign_case(options.seed, index, vocabulary) for index in range(count)]
    labels = list(map(coverage_labels, cases))
    valid = sum(all(runs_in_eager(case.program, call) for call in case.calls) for case in cases)
    seen = {node.op for case in cases for node in case.program.nodes}
    offered = {name for name in OPS if vocabulary.weight(name)}
    print(f"ops seen: {len(seen)} of {len(OPS)}")
    print(f"offered and not seen: {', '.join(sorted(offered - seen)) or 'none'}")
    print(f"valid in eager: {valid / count:.1%}")
    print(f"distinct programs: {len({case.program for case in cases}) / count:.1%}")
    print(f"median live ops: {statistics.median(len(case.program.nodes) for case in cases)}")
    print(f"calls per program: {statistics.mean(len(case.calls) for case in cases):.1f}")
    for wanted in (*({label} for label in sorted(INGREDIENTS)), INGREDIENTS):
        print(
            f"{' and '.join(sorted(wanted))}: {sum(wanted <= each for each in labels) / count:.1%}"
        )


if __name__ == "__main__":
    main()
