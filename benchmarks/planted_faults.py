"""Recall, shrinking and grouping over the planted faults, through the real campaign.

PYTHONPATH=tests/compilers python benchmarks/planted_faults.py [--programs N] [--seed N] [FAULT...]
"""

import argparse
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

from planted import FAULTS

from fusecheck.campaign.ledger import Ledger
from fusecheck.campaign.shard import run_shard
from fusecheck.report.folder import read_run
from fusecheck.settings import settle

# Only slow runs make tensors this large.
NEEDS_SLOW = {"one_wrong_element_in_a_million"}


def campaign(name, programs, seed):
    slow = name in NEEDS_SLOW
    with tempfile.TemporaryDirectory() as out:
        settings = settle([f"planted:{name}"], "cpu", seed=seed, known=["none"], out=out, slow=slow)
        settings = replace(settings, seconds=None, programs=programs // 10 if slow else programs)
        ledger = Ledger(settings, lambda line: None)
        run_shard(settings, settings.backends[0], ledger)
        ledger.finish()
        return read_run(Path(out))[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", default=list(FAULTS))
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    findings, caught, repeats, compiles = [], 0, 0, 0
    for name in options.faults:
        summary = campaign(name, options.programs, options.seed)
        (lane,) = summary.lanes
        first = min((finding.first_program for finding in summary.findings), default=None)
        print(
            f"{name}: first at program {first}, {lane.failed} failures, {lane.faults} faults, "
            f"{lane.repeat_compiles} compiles for {lane.repeats} repeats",
            flush=True,
        )
        for finding in summary.findings:
            print(
                f"    x{finding.hits} {finding.kind} {finding.ops} {finding.signature.features} "
                f"{finding.shrink_compiles} compiles, repro fails: {finding.repro_fails}"
            )
        findings += summary.findings
        caught += bool(summary.findings)
        repeats, compiles = repeats + lane.repeats, compiles + lane.repeat_compiles
    print(f"caught: {caught} of {len(options.faults)}")
    print(f"reports per fault: {len(findings) / caught:.2f}")
    print(f"shrunk to 3 ops or fewer: {sum(len(f.ops) <= 3 for f in findings) / len(findings):.0%}")
    print(f"median compiles per shrink: {statistics.median(f.shrink_compiles for f in findings)}")
    print(f"extra compiles per repeat: {compiles / max(repeats, 1):.2f}")


if __name__ == "__main__":
    main()
