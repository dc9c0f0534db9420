"""The corpus: passing programs that each reached something new. It lasts in the history."""

import hashlib
import itertools
import random
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import msgspec

from fusecheck.fuzz.tasks import Saved
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Evidence
from fusecheck.store.database import Database, packed
from fusecheck.store.defects import Stamp

# Beyond this the oldest go, if they still pass.
MAX_ENTRIES = 20_000
MAX_CASE_BYTES = 32_000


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
            rows = sql.execute(
                "SELECT id, record FROM corpus WHERE lane = ? ORDER BY rowid", (lane,)
            )
            self.entries = {key: database.decoded(record, Entry) for key, record in rows}
        self.signal = {name for entry in self.entries.values() for name in entry.signal}
        self._first_keys = list(self.entries)
        # Those that have waited longest come first.
        self._due = deque(
            self._batches(sorted(self.entries, key=lambda k: self.entries[k].checked))
        )

    def _batches(self, keys: list[str]) -> Iterator[list[str]]:
        groups: dict[tuple[str, str], list[str]] = {}
        for key in keys:
            entry = self.entries[key]
            groups.setdefault((entry.batch, entry.kind or key), []).append(key)
        chunks = [
            group[start : start + self._batch_size]
            for group in groups.values()
            for start in range(0, len(group), self._batch_size)
        ]
        place = {key: position for position, key in enumerate(keys)}
        yield from sorted(chunks, key=lambda chunk: place[chunk[0]])

    @property
    def has_due(self) -> bool:
        return bool(self._due)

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

    def parent(self, choose: random.Random) -> Case | None:
        """One of those that the run began with."""
        return self.case(choose.choice(self._first_keys)) if self._first_keys else None

    def admit(self, case: Case, signal: Collection[str], kind: str, passed_alone: bool) -> bool:
        """Add a passing case, for the part of `signal` that no other has."""
        data, novel = packed(case), tuple(sorted(set(signal) - self.signal))
        key = hashlib.sha256(data).hexdigest()[:16]
        if not novel or len(data) > MAX_CASE_BYTES or key in self.entries:
            return False
        self.signal.update(novel)
        entry = Entry(novel, kind)
        if passed_alone:
            entry = replace(entry, passed=self._stamp, batch=key, checked=self._stamp.time)
        self.entries[key] = entry
        with self._database.transaction() as sql:
            row = (self._lane, key, msgspec.json.encode(entry), data)
            sql.execute("REPLACE INTO corpus VALUES (?, ?, ?, ?)", row)
            passing = (
                k for k, e in self.entries.items() if not e.passed or e.passed.time == e.checked
            )
            for old in list(itertools.islice(passing, max(len(self.entries) - MAX_ENTRIES, 0))):
                self.signal.difference_update(self.entries.pop(old).signal)
                sql.execute("DELETE FROM corpus WHERE lane = ? AND id = ?", (self._lane, old))
        return True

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
