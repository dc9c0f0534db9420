"""Findings and causes for planted faults, alone and three at once, and the seed after `accept`.

PYTHONPATH=tests/compilers python benchmarks/causes.py [--programs N] [--seed N] [FAULT,...]...
"""

import argparse
import contextlib
import io
import tempfile
from pathlib import Path

from planted import BROAD

from fusecheck import cli
from fusecheck.backends import driver_named
from fusecheck.execution.judge import judge
from fusecheck.report.folder import read_run

BACKEND = "builds:Compiler"
THREES = [",".join(BROAD[:3]), ",".join(BROAD[3:]), ",".join(BROAD[::2])]


def campaign(seed, programs, known):
    out = tempfile.mkdtemp(dir=".")
    options = {"backend": BACKEND, "seed": seed, "programs": programs, "known": known, "out": out}
    with contextlib.redirect_stdout(io.StringIO()):
        cli.main(
            ["run", "--device=cpu", "--workers=1", *(f"--{k}={v}" for k, v in options.items())]
        )
    return out, *read_run(Path(out))


def faults_behind(record, faults):
    """The faults that each make the finding's case fail by themselves."""
    found = set()
    for fault in faults:
        Path("faults").write_text(fault)
        found |= {fault} if judge(record.case, driver_named(BACKEND), "cpu").failures else set()
    Path("faults").write_text(" ".join(faults))
    return found


def trial(faults, seed, programs):
    Path("faults").write_text(" ".join(faults))
    out, summary, records = campaign(seed, programs, "none")
    print(f"{', '.join(faults)}: {summary.lanes[0].failed} failures", flush=True)
    behind = {}
    for record in records:
        finding, own = record.finding, faults_behind(record, faults)
        behind.setdefault(finding.cause, []).append(own)
        print(f"    x{finding.hits} {finding.title} {finding.signature.features}")
    mixed = sum(not set.intersection(*each) for each in behind.values() if any(each))
    missed = set(faults).difference(*(own for each in behind.values() for own in each))
    known = f"{out}/known.toml"
    with contextlib.redirect_stdout(io.StringIO()):
        cli.main(["accept", out, "--known", known])
    new = [f for f in campaign(seed + 1, programs, known)[1].findings if f.status == "new"]
    for finding in new:
        print(f"    next seed: {finding.title} {finding.signature.features}")
    return len(faults), len(records), len(behind), len(missed), mixed, len(new)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", default=[*BROAD, *THREES])
    parser.add_argument("--programs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        rows = [trial(each.split(","), options.seed, options.programs) for each in options.faults]
    names = (
        "faults",
        "findings",
        "causes",
        "missed",
        "causes of two faults",
        "new on the next seed",
    )
    for name, column in zip(names, zip(*rows, strict=True), strict=True):
        print(f"{name}: {sum(column)}")


if __name__ == "__main__":
    main()
