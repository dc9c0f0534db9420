"""The peak memory of a run whose history holds the shipped corpus once, and ten times over.

python benchmarks/corpus_memory.py [--seconds S]

Each copy of a program has other data, and three pieces of signal of its own.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil

from fusecheck.fuzz.corpus import Corpus
from fusecheck.fuzz.shipped import read_shipped, shipped_path
from fusecheck.ir.finding import Totals
from fusecheck.ops.casefile import parse_case
from fusecheck.store.history import History


def fill(folder, copies):
    history = History(folder, Totals("inductor", "cpu"), "2026-01-01")
    corpus = Corpus(history.database, history.lane, history.stamp, 1)
    corpus.add_shipped(shipped := read_shipped(shipped_path("inductor", "cpu")))
    for number, (kind, text) in enumerate(shipped.programs):
        case = parse_case(bytes(text).decode(), "a shipped case")
        first, *rest = case.calls
        for copy in range(1, copies):
            storages = (replace(s, values=replace(s.values, seed=copy)) for s in first.storages)
            other = replace(case, calls=(replace(first, storages=tuple(storages)), *rest))
            names = [f"torch/_inductor/ir.py:copy{copy} {number}.{n}+" for n in range(3)]
            corpus.admit(other, names, kind, passed_alone=False)
    return len(corpus.entries)


def peaks(folder, seconds):
    """Of the controller, which holds the corpus, and of all processes together."""
    command = [sys.executable, "-m", "fusecheck", "run", "--backend=inductor", "--device=cpu"]
    command += ["--workers=1", f"--seconds={seconds}", f"--history={folder}", f"--out={folder}/run"]
    own = total = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with contextlib.suppress(psutil.Error):
                own = max(own, run.memory_info().rss)
                family = (run, *run.children(recursive=True))
                total = max(total, sum(each.memory_full_info().pss for each in family))
            time.sleep(1)
    return own / 2**20, total / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            programs = fill(Path(folder), copies)
            own, total = peaks(folder, options.seconds)
        print(f"{programs:,} programs: {own:.0f} MiB in the controller, {total:.0f} MiB in all")


if __name__ == "__main__":
    main()
