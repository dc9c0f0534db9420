"""The distinct ATen ops that a slow run hands to Inductor, without the hours that the run takes.

It draws as the run does, and compiles the programs with a new op, as such or with gradients.
Each compile ends at Inductor's first pass. So the run itself reaches at least as many.

python benchmarks/aten_reach.py [--programs N] [--seed N]
"""

import argparse
import contextlib
import warnings
from unittest import mock

import torch

from fusecheck.backends import driver_named
from fusecheck.backends.inductor.aten_ops import implemented_ops
from fusecheck.eager.arguments import make_arguments, tracking_gradients
from fusecheck.execution.child import ChildLost
from fusecheck.execution.executor import Executor
from fusecheck.ir.finding import ATEN
from fusecheck.readers.seeds import seed_case
from fusecheck.settings import settle
from fusecheck.strategies.campaign import campaign_case
from fusecheck.triage.features import op_feature

TARGET = 400


def handed_over(case):
    from torch._inductor import compile_fx

    driver = driver_named("inductor")
    compiled = driver.load(driver.script(case), "cpu")
    inputs = tracking_gradients(case.program, make_arguments(case.program, case.calls[0], "cpu"))
    stop = mock.patch.object(compile_fx, "_recursive_joint_graph_passes", side_effect=RuntimeError)
    with stop, contextlib.suppress(Exception):
        compiled.run(0, inputs)
    return {fact for fact in compiled.facts() if fact.startswith(f"{ATEN}:")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    settings = settle(["inductor"], "cpu", slow=True, **vars(options))
    vocabulary, seed = settings.vocabulary("inductor"), options.seed
    seen, reached, compiles = set(), set(), 0
    target = settings.target("inductor")
    # Importing OpInfo changes global settings, so its seeds are drawn in a process of their own.
    with Executor(target) as executor, Executor(target) as seeds:
        for number in range(options.programs):
            with contextlib.suppress(ChildLost):
                if number % 3:
                    case = campaign_case(seed, number, vocabulary, slow=True)
                elif not (case := seeds.ask(seed_case, seed, number // 3, vocabulary)):
                    continue
                ops = {(op_feature(n), case.program.has_gradients) for n in case.program.nodes}
                if not ops <= seen:
                    seen, compiles = seen | ops, compiles + 1
                    reached |= executor.ask(handed_over, case)
            if number % 250 == 249:
                print(f"{number + 1} programs, {compiles} compiled: {len(reached)} ops", flush=True)
                if len(reached) >= TARGET:
                    break
    never = sorted(label.partition(":")[2] for label in implemented_ops() - reached)
    print(f"never reached: {', '.join(never)}")


if __name__ == "__main__":
    # The compiler's process finds a job by its module's name.
    import aten_reach

    aten_reach.main()
