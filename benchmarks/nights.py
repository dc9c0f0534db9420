"""Nights on a planted compiler: green with old faults, and red for a new one alone.

PYTHONPATH=tests/compilers python benchmarks/nights.py [--nights N] [--programs N] [--only-old]
"""

import argparse
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OLD = ",".join(
    [
        "product_off_by_a_ten_thousandth",
        "sum_skips_expanded_axes",
        "pad_ignores_its_value",
        "flip_is_wrong_in_some_compiles",
    ]
)
# The second needs the same op as an old fault, which has been accepted by then.
NEW = ("cat_reverses_its_parts", "pad_of_integers_is_one_off")


def fusecheck(folder, faults, *arguments):
    environment = os.environ | {"FAULTS": faults}
    paths = map(os.path.abspath, environment["PYTHONPATH"].split(os.pathsep))
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    command = [sys.executable, "-m", "fusecheck", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def night(folder, faults, programs):
    seed, began = secrets.randbits(32), time.monotonic()
    run = fusecheck(
        *(folder, faults, "run", "--backend", "builds:Compiler", "--workers", 1, "--seed", seed),
        *("--programs", programs, "--fail-on", "regression"),
        *("--baseline", f"env FAULTS={OLD} {sys.executable}"),
    )
    verdict = (run.stdout + run.stderr).splitlines()[-1].partition(" | ")[0]
    print(
        f"seed {seed}: exit {run.returncode} in {time.monotonic() - began:.0f} s. {verdict}",
        flush=True,
    )
    for finding in json.loads(Path(folder, "reports/latest/summary.json").read_text())["findings"]:
        if finding["change"] != "old":
            print(f"    {finding['change']} x{finding['hits']}: {finding['title']}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=10)
    parser.add_argument("--programs", type=int, default=300)
    parser.add_argument("--only-old", action="store_true", help="leave out the red nights")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(options.nights):
            night(folder, OLD, options.programs)
        fusecheck(folder, OLD, "accept", "reports/latest")
        for fault in () if options.only_old else NEW:
            print(f"With {fault}:")
            for _ in range(options.nights):
                night(folder, f"{OLD},{fault}", options.programs)


if __name__ == "__main__":
    main()
