"""The corpus: passing programs that each reached something new. It lasts in the history."""

import hashlib
import itertools
import random
import sqlite3
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import msgspec

from fusecheck.execution.batching import cost
from fusecheck.fuzz.shipped import Shipped
from fusecheck.fuzz.tasks import Saved
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Evidence
from fusecheck.store.database import Database, packed
from fusecheck.store.defects import Stamp

# Beyond this the oldest go, if they still pass.
MAX_ENTRIES = 20_000
MAX_CASE_BYTES = 32_000
# The rarest of this many is a candidate for variation, and one of so many candidates is varied.
_TOURNAMENT, CANDIDATES = 4, 3


@dataclass(frozen=True)
class Entry:
    """It is stored as JSON, so a new field means a new format."""

    # What it was the first to reach.
    signal: tuple[str, ...]
    # Entries of one kind can share a batch. One with none is compiled alone.
    kind: str = ""
    # The last run in which it passed. That shows something only of the very same `batch`.
    passed: Stamp | None = None
    batch: str = ""
    # The start of the last run in which it had its turn.
    checked: str = ""


class Corpus:
    """An index in memory of cases on disk. No entry leaves because it has stopped passing."""

    def __init__(self, database: Database, lane: str, stamp: Stamp, batch_size: int) -> None:
        self._database, self._lane, self._stamp = database, lane, stamp
        self._batch_size = batch_size
        with database.transaction() as sql:
            query = "SELECT id, record FROM corpus WHERE lane = ? ORDER BY rowid"
            rows = sql.execute(query, (lane,))
            self.entries = {key: database.decoded(record, Entry) for key, record in rows}
        self._shipped, self._shipped_keys = dict[str, tuple[int, ...]](), list[str]()
        # The entry that was the first to reach each piece of signal.
        self.holders = {name: key for key, entry in self.entries.items() for name in entry.signal}
        self._first_keys, self._varied = list(self.entries), Counter[str]()
        self._due = deque[list[str]]()
        # How often this run has reached each piece of signal, up to a limit.
        self.hits = Counter[str]()

    def add_shipped(self, shipped: Shipped) -> None:
        held = defaultdict[int, list[str]](list)
        for name, numbers in shipped.reachers.items():
            held[numbers[0]].append(name)
        self._shipped, self._shipped_keys = shipped.reachers, []
        with self._database.transaction() as sql:
            for number, (kind, text) in enumerate(shipped.programs):
                self._insert(sql, data := zlib.compress(text), Entry(tuple(held[number]), kind))
                self._shipped_keys.append(_key(data))

    def reachers(self, name: str) -> list[str]:
        """The entries that are known to reach a piece of signal."""
        shipped = (self._shipped_keys[number] for number in self._shipped.get(name, ()))
        return [
            k for k in dict.fromkeys((self.holders.get(name, ""), *shipped)) if k in self.entries
        ]

    def schedule(self, closeness: Mapping[str, float]) -> None:
        """Give every entry a turn: the closest first, and then those that have waited longest."""
        order = sorted(self.entries, key=lambda k: (-closeness.get(k, 0), self.entries[k].checked))
        self._due = deque(self._batches(order, closeness))

    def _batches(self, keys: list[str], closeness: Mapping[str, float]) -> Iterator[list[str]]:
        groups: dict[tuple[str, str], list[str]] = {}
        for key in keys:
            entry = self.entries[key]
            groups.setdefault((entry.batch, entry.kind or key), []).append(key)
        chunks = [
            group[start : start + self._batch_size]
            for group in groups.values()
            for start in range(0, len(group), self._batch_size)
        ]
        # Full batches are worth most for their time, and a shipped corpus has its best first.
        places = {key: place for place, key in enumerate(keys)}
        chunks.sort(key=lambda c: (self.entries[c[0]].checked, -len(c), places[c[0]]))
        yield from sorted(chunks, key=lambda chunk: -closeness.get(chunk[0], 0))

    @property
    def next_due(self) -> str:
        """The closest entry of the next batch. Empty once all have had their turn."""
        return self._due[0][0] if self._due else ""

    def next_batch(self) -> tuple[Saved, ...]:
        saved = []
        for key in self._due.popleft():
            if case := self.case(key):
                passed = self.entries[key].passed
                saved.append(Saved(key, case, passed.as_evidence if passed else Evidence()))
        return tuple(saved)

    def case(self, key: str) -> Case | None:
        with self._database.transaction() as sql:
            query = "SELECT packed FROM corpus WHERE lane = ? AND id = ?"
            row = sql.execute(query, (self._lane, key)).fetchone()
        return self._database.unpacked(row[0]) if row and key in self.entries else None

    def parent(self, choose: random.Random, is_guided: bool) -> Case | None:
        """Unless guided, one of those that the run began with, so that a run can be repeated."""
        if not (keys := list(self.entries) if is_guided else self._first_keys):
            return None
        if not is_guided:
            return self.case(choose.choice(keys))
        drawn = (choose.choices(keys, k=_TOURNAMENT) for _ in range(CANDIDATES))
        rarest = [min(each, key=self._commonness) for each in drawn]
        cases = {key: self.case(key) for key in rarest}
        chosen = likely_cheap(choose, cases.values())
        self._varied.update(key for key, case in cases.items() if case is chosen)
        return chosen

    def _commonness(self, key: str) -> int:
        return self._varied[key] + min((self.hits[n] for n in self.entries[key].signal), default=0)

    def admit(self, case: Case, signal: Collection[str], kind: str, passed_alone: bool) -> int:
        """Add a passing case, for the part of `signal` that no other has, and count that part."""
        data, entry = packed(case), Entry(tuple(sorted(signal)), kind)
        if len(data) > MAX_CASE_BYTES:
            return 0
        if passed_alone:
            entry = replace(entry, passed=self._stamp, batch=_key(data), checked=self._stamp.time)
        with self._database.transaction() as sql:
            gained = self._insert(sql, data, entry)
            passing = (
                k for k, e in self.entries.items() if not e.passed or e.passed.time == e.checked
            )
            for old in list(itertools.islice(passing, max(len(self.entries) - MAX_ENTRIES, 0))):
                for name in self.entries.pop(old).signal:
                    self.holders.pop(name, None)
                sql.execute("DELETE FROM corpus WHERE lane = ? AND id = ?", (self._lane, old))
        return gained

    def _insert(self, sql: sqlite3.Connection, data: bytes, entry: Entry) -> int:
        key, novel = _key(data), tuple(name for name in entry.signal if name not in self.holders)
        if not novel:
            return 0
        held = self.entries.get(key, replace(entry, signal=()))
        self.entries[key] = replace(held, signal=held.signal + novel)
        self.holders.update(dict.fromkeys(novel, key))
        row = (self._lane, key, msgspec.json.encode(self.entries[key]), data)
        sql.execute("REPLACE INTO corpus VALUES (?, ?, ?, ?)", row)
        return len(novel)

    def note_replay(self, keys: Collection[str], failed: Collection[str], passed: bool) -> None:
        """One that failed is compiled alone from now on, so that it spoils no batch."""
        with self._database.transaction() as sql:
            for key in self.entries.keys() & keys:
                entry = replace(self.entries[key], checked=self._stamp.time)
                if passed:
                    entry = replace(entry, passed=self._stamp, batch=min(keys))
                elif key in failed:
                    entry = replace(entry, kind="", batch="")
                self.entries[key] = entry
                values = (msgspec.json.encode(entry), self._lane, key)
                sql.execute("UPDATE corpus SET record = ? WHERE lane = ? AND id = ?", values)


def likely_cheap(choose: random.Random, cases: Iterable[Case | None]) -> Case | None:
    """A variation of a small program is quick to check, and likely to touch what matters."""
    found = list(filter(None, cases))
    return choose.choices(found, [1 / cost(case) for case in found])[0] if found else None


def _key(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
