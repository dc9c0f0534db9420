"""How far Hypothesis's own shrinker takes a failure that needs two ops, when the test is free.

python benchmarks/hypothesis_shrinking.py
"""

import time
from random import Random

import torch
from hypothesis import HealthCheck, Phase, find, settings

from fusecheck.strategies import cases

SEARCH = settings(
    max_examples=5000,
    database=None,
    phases=[Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
)


def has_sum_and_cat(case):
    return {"sum", "cat"} <= {node.op for node in case.program.nodes}


def slice_feeds_add(case):
    slices = {node.target for node in case.program.nodes if node.op == "slice"}
    return any(node.op == "add" and slices.intersection(node.reads) for node in case.program.nodes)


def main():
    torch.set_num_threads(1)
    for fails in (has_sum_and_cat, slice_feeds_add):
        for seed in range(10):
            start = time.monotonic()
            case = find(cases(), fails, settings=SEARCH, random=Random(seed))
            ops, seconds = len(case.program.nodes), time.monotonic() - start
            print(f"{fails.__name__}, seed {seed}: {ops} ops in {seconds:.0f} s")


if __name__ == "__main__":
    main()
