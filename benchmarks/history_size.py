"""The size of a history after a year, and the time to open it.

Each simulated night sees new defects and old ones, fixes some, leaves a backlog and adds to the
corpus, with generated cases, which are larger than shrunk ones.

python benchmarks/history_size.py [--nights N] [--new-defects N]
"""

import argparse
import datetime
import random
import tempfile
import time
from pathlib import Path

from fusecheck.fuzz.corpus import Corpus
from fusecheck.ir.finding import Night, Totals
from fusecheck.ir.signature import Signature
from fusecheck.ir.verdict import Evidence
from fusecheck.ops.vocabulary import Vocabulary
from fusecheck.store.defects import Defect
from fusecheck.store.history import History
from fusecheck.store.issues import Issues
from fusecheck.strategies.campaign import campaign_case

TARGET = Totals("inductor", "cpu", build="torch 2.13.0+cpu (cf30153c4c)")


def corpus_of(history):
    return Corpus(history.database, history.lane, history.stamp, 1)


def simulate(history, cases, defects, new_defects, draw):
    stamp, corpus = history.stamp, corpus_of(history)
    for _ in range(new_defects):
        features = (f"op:{len(defects)}", "layout:expanded", "dtype:half")
        defects.append(Defect(Signature("inductor", "value", "", features), "Wrong values " * 5))
    for defect in defects[-new_defects:] + draw.choices(defects, k=200):
        history.note(defect, lambda old: old.seen(stamp, ()), draw.choice(cases))
        history.note_trial(defect.signature.id)
    for defect in draw.choices(defects, k=10):
        history.note(defect, lambda old: old.passed(stamp), None)
    for _ in range(20):
        history.postpone(draw.choice(cases), Evidence("old"))
        corpus.admit(draw.choice(cases), [f"op:{draw.random()}" for _ in range(20)], "", True)
    history.save_night(Night(stamp.time, stamp.build, 100_000, 0, 0, 0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--new-defects", type=int, default=100)
    options = parser.parse_args()
    cases = [case for i in range(1500) if (case := campaign_case(0, i, Vocabulary(), False))]
    draw, defects, first = random.Random(0), [], datetime.date(2026, 1, 1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number in range(options.nights):
            history = History(folder, TARGET, str(first + datetime.timedelta(number)))
            simulate(history, cases, defects, options.new_defects, draw)
        began = time.monotonic()
        history = History(folder, TARGET, "2030-01-01")
        Issues((), history.recalled(), history.last_tried, 0)
        corpus_of(history)
        seconds = time.monotonic() - began
        size = sum(path.stat().st_size for path in folder.iterdir())
    print(f"{len(defects):,} defects: {size / 1e6:.0f} MB, opened in {seconds:.2f} s")


if __name__ == "__main__":
    main()
