"""The programs and seconds until a campaign first meets each of a set of defects.

python benchmarks/recall.py RUN...                      from runs with the shipped known issues
python benchmarks/recall.py --screen BACKEND [--seed N] compiling only the programs with a trigger
PYTHONPATH=tests/compilers python benchmarks/recall.py  the planted faults, over five seeds
"""

import argparse
import sys
import time
from pathlib import Path

import torch

from fusecheck.backends import driver_for
from fusecheck.errors import UsageError
from fusecheck.execution.executor import Executor, Target
from fusecheck.execution.judge import judge
from fusecheck.execution.machine import default_device
from fusecheck.ir.signature import same_symptom
from fusecheck.ops import OPS
from fusecheck.report.folder import read_run
from fusecheck.rewrite.candidate import valid_case
from fusecheck.rewrite.edits import excised
from fusecheck.settings import SHIPPED
from fusecheck.strategies.campaign import campaign_case
from fusecheck.triage.features import whole_case_features
from fusecheck.triage.known import load_known, read_entries
from fusecheck.triage.triggers import sites_of, trigger_of

# Defects that were known before fusecheck, each with the causes or ids of its shipped entries.
KINDS = {
    "nvfuser": {
        "Update of a strided input": ["mutation-3ced515ecf"],
        "Swap of two inputs": ["mutation-306b224dc4"],
        "take_along_axis of a computed tensor": ["moving take_along_axis leaves stale uses"],
        "Reduction beside an expanded axis": ["rfactor drops an expanded axis"],
        "cat of an expanded tensor with itself": ["repeat rejects an expanded axis"],
        "index_select plus its source": ["value-bfd66aa2d0"],
        "Store of an input's own transpose": ["mutation-4f28a4c873"],
    },
    "inductor": {
        "Copy, then update of its source": ["copy of a written input is removed"],
        "index_copy into an expanded tensor": ["scatter writes into an expanded tensor"],
        "Output that shares an input": ["aliasing-075ab28d8c", "aliasing-2dbe30f7e6"],
        "slice_scatter, then a write to its base": ["value-f26e19924f"],
        "Second call with overlapping inputs": ["mutation-19edeb1059", "value-8324495dca"],
        "Rows shifted in place": ["reinplaced op reads its own target"],
        "Update through unfold": ["unfold's inverse zeroes the gaps"],
    },
}
SEEDS = range(5)
MAX_PROGRAMS = 4000
SCREENED_PROGRAMS = 1250


def cell(first):
    return f"{first[0] + 1} ({first[1]:.0f} s)" if first else "-"


def row(name, cells):
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def from_runs(folders):
    try:
        summaries = [read_run(Path(folder))[0] for folder in folders]
    except UsageError as error:
        sys.exit(str(error))
    backends = {lane.backend for summary in summaries for lane in summary.lanes}
    if len(backends) != 1 or not backends <= KINDS.keys():
        sys.exit(f"Name runs of one backend alone: {' or '.join(KINDS)}.")
    causes = {entry.signature.id: entry.cause for entry in read_entries(SHIPPED)}
    row("Seed", [str(summary.seed) for summary in summaries])
    row("Whole run", [cell((s.lanes[0].programs - 1, s.lanes[0].seconds)) for s in summaries])
    for kind, names in KINDS[summaries[0].lanes[0].backend].items():
        sightings = [
            [
                (finding.first_program, finding.first_seconds)
                for finding in summary.findings
                if finding.hits and finding.first_program is not None
                if finding.id in names or causes.get(finding.id) in names
            ]
            for summary in summaries
        ]
        row(kind, [cell(min(found, default=None)) for found in sightings])


def meets(executor, case, positions, signature):
    """Whether the case fails as the entry does, also when cut down to its trigger and glue."""
    nodes = case.program.nodes
    glue = {i for i, node in enumerate(nodes) if OPS[node.op].elementwise and not node.written}
    others = set(range(len(nodes))) - glue - set(positions)
    cases = (valid_case(lambda: excised(case, others, keep_layouts=True)), case)
    return all(
        each and any(same_symptom(signature, failure) for failure in executor.check(each).failures)
        for each in cases
    )


def screened(backend, seed):
    """When a quick run meets each kind at the latest, since a trigger misses some programs."""
    issues, first = load_known(SHIPPED, [backend]), {}
    triggers = [
        (kind, issue.entry.signature, trigger)
        for kind, names in KINDS[backend].items()
        for issue in issues
        if issue.entry.signature.id in names or issue.entry.cause in names
        if (trigger := trigger_of(issue))
    ]
    with Executor(Target(backend, default_device(), 60)) as executor:
        for index in range(SCREENED_PROGRAMS):
            case, tried = campaign_case(seed, index, executor.driver.vocabulary()), set(first)
            features = whole_case_features(case)
            sites = [sites_of(case, call) for call in case.distinct_calls]
            for kind, signature, trigger in triggers:
                found = filter(None, map(trigger.find, sites))
                if kind not in tried and trigger.needs <= features and (at := next(found, None)):
                    tried.add(kind)
                    first |= {kind: index + 1} if meets(executor, case, at, signature) else {}
            if len(first) == len(KINDS[backend]):
                break
    row(f"Seed {seed}", [str(first.get(kind, "-")) for kind in KINDS[backend]])


def first_failure(compiler, seed, slow):
    driver, start = driver_for(compiler), time.monotonic()
    for index in range(MAX_PROGRAMS):
        if judge(campaign_case(seed, index, driver.vocabulary(), slow), driver, "cpu").failure:
            return index, time.monotonic() - start
    return None


def from_planted_faults():
    from planted import FAULTS
    from planted_faults import NEEDS_SLOW

    torch.set_num_threads(1)
    row("Seed", map(str, SEEDS))
    for name, (compiler, _) in FAULTS.items():
        row(name, [cell(first_failure(compiler, seed, name in NEEDS_SLOW)) for seed in SEEDS])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*")
    parser.add_argument("--screen", choices=KINDS)
    parser.add_argument("--seed", type=int, action="append")
    options = parser.parse_args()
    if options.runs:
        from_runs(options.runs)
    elif options.screen:
        torch.set_num_threads(1)
        row("", KINDS[options.screen])
        for seed in options.seed or SEEDS:
            screened(options.screen, seed)
    else:
        from_planted_faults()


if __name__ == "__main__":
    main()
