"""Recall, shrinking and grouping over the planted faults, through the real campaign.

PYTHONPATH=tests/compilers python benchmarks/planted_faults.py [--programs N] [--seed N] [FAULT...]
"""

import argparse
import contextlib
import io
import statistics
import tempfile
from pathlib import Path

from planted import FAULTS

from fusecheck import cli
from fusecheck.report.folder import read_run

# Only slow runs make tensors this large.
NEEDS_SLOW = {"one_wrong_element_in_a_million"}


def campaign(name, programs, seed):
    budget = [f"--programs={programs // 10}", "--slow"] * (name in NEEDS_SLOW)
    words = ["run", f"--backend=planted:{name}", "--device=cpu", "--workers=1", "--known=none"]
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        cli.main(
            [*words, f"--seed={seed}", f"--out={out}", *(budget or [f"--programs={programs}"])]
        )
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
        (totals,) = summary.lanes
        first = min((finding.first_program for finding in summary.findings), default=None)
        print(
            f"{name}: first at program {first}, {totals.failed} failures, {totals.faults} faults, "
            f"{totals.repeat_compiles} compiles for {totals.repeats} repeats",
            flush=True,
        )
        for finding in summary.findings:
            print(
                f"    x{finding.hits} {finding.kind} {finding.ops} {finding.signature.features} "
                f"{finding.shrink_compiles} compiles, repro fails: {finding.repro_fails}"
            )
        findings += summary.findings
        caught += bool(summary.findings)
        repeats, compiles = repeats + totals.repeats, compiles + totals.repeat_compiles
    print(f"caught: {caught} of {len(options.faults)}")
    print(f"reports per fault: {len(findings) / caught:.2f}")
    print(f"shrunk to 3 ops or fewer: {sum(len(f.ops) <= 3 for f in findings) / len(findings):.0%}")
    print(f"median compiles per shrink: {statistics.median(f.shrink_compiles for f in findings)}")
    print(f"extra compiles per repeat: {compiles / max(repeats, 1):.2f}")


if __name__ == "__main__":
    main()
