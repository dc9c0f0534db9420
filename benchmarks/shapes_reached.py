"""How often the general search draws the shapes of known defects, for which it has no motif.

python benchmarks/shapes_reached.py [--programs N] [--backend NAME]
"""

import argparse
import random
import time
import warnings
from collections import Counter

import torch

from fusecheck.backends import driver_named
from fusecheck.eager.trace import trace
from fusecheck.ir.dtypes import INT
from fusecheck.ops import OPS
from fusecheck.rewrite.spelling import plain_nodes
from fusecheck.strategies.campaign import campaign_case, varied_cases
from fusecheck.strategies.examples import examples


def shapes(case):
    program, infos = case.program, trace(case.program, case.calls[0])
    nodes = list(plain_nodes(case))
    maker = {name: node for node in nodes for name in node.results}
    roots = [infos[name].root for name in set(program.outputs) if name in infos]
    if any(roots.count(root) > 1 for root in roots if root not in program.input_names):
        yield "two outputs that alias a computed tensor"
    for node in nodes:
        first = maker.get(node.args[0]) if node.args else None
        is_large = any(type(arg) is int and abs(arg) >= 10**9 for arg in node.args)
        if first and first.op == "arange" and first.keywords["dtype"] in INT and is_large:
            yield "an integer arange meets a constant of 10**9 or more"
        if first and first.op in ("arange", "full") and OPS[node.op].family == "pointwise":
            yield "arithmetic on a constant tensor"
        if first and OPS[first.op].ulps and node.op in ("amax", "amin") and program.has_gradients:
            yield "the gradient of an extremum of a library function"
        if node.op == "slice_scatter" and node.keywords["step"] > 1:
            yield "slice_scatter with a step"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=4000)
    parser.add_argument("--backend", default="inductor")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    vocabulary, kept, counts = driver_named(options.backend).vocabulary(), [], Counter()
    choose, start = random.Random(0), time.process_time()
    for index in range(options.programs):
        if index % 3:
            strategy = varied_cases(vocabulary, *choose.choices(kept, k=2))
            kept.append(examples(strategy, 0, index)[-1])
        else:
            kept.append(campaign_case(0, index, vocabulary))
        counts.update(set(shapes(kept[-1])))
    each = (time.process_time() - start) / options.programs
    print(f"{options.programs} programs, a third fresh and the rest varied, {each:.3f} s each")
    for shape, count in counts.most_common():
        print(f"{count:5} {shape}")


if __name__ == "__main__":
    main()
