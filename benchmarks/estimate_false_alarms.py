"""False alarms of the estimated bounds, on generated programs and compilers that round otherwise.

PYTHONPATH=tests/compilers python benchmarks/estimate_false_alarms.py [--programs N] [--seed N]
"""

import argparse
from collections import Counter
from functools import partial

import torch
from correct import NUMERICALLY_DIFFERENT

from fusecheck.backends import driver_for
from fusecheck.eager.arguments import make_arguments
from fusecheck.eager.execute import eager_function
from fusecheck.eager.user_file import UserFile
from fusecheck.errors import Unsupported
from fusecheck.execution.judge import judge
from fusecheck.ops.source import function_source
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.readers.pytorch.as_written import EagerRun, check_as_written
from fusecheck.readers.pytorch.case import other_traces
from fusecheck.strategies.campaign import campaign_case


def verdicts(case, compiler):
    """The program as written, and then as its most literal trace, which has generic nodes."""
    makers = [partial(make_arguments, case.program, call) for call in case.calls[:1]]
    given = {"f": eager_function(case.program, "cpu"), "CALLS": makers}
    file = UserFile("", "generated", "cpu", given=given)
    try:
        yield (
            "as written",
            check_as_written(EagerRun(file), lambda site: compiler(site.function), True),
        )
    except Unsupported:
        return
    for trace in other_traces(EagerRun(file), "cpu", 0)[-1:]:
        yield "generic nodes", judge(trace, driver_for(compiler), "cpu")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    totals = {"as written": Counter(), "generic nodes": Counter()}
    for index in range(options.programs):
        case = campaign_case(options.seed, index, Vocabulary())
        compiler = NUMERICALLY_DIFFERENT[index % len(NUMERICALLY_DIFFERENT)]
        for form, verdict in verdicts(case, compiler):
            counts = {"floats": verdict.float_elements, "decided": verdict.decided_elements}
            totals[form].update({verdict.status: 1, **counts})
            if verdict.status != "passed":
                print(index, form, verdict.reason or verdict.failure, function_source(case.program))
    for form, counts in totals.items():
        share = counts.pop("decided") / counts.pop("floats")
        print(f"{form}: {dict(counts)}, {share:.1%} of float elements decided")


if __name__ == "__main__":
    main()
