"""Cases that a run leaves for later ones: its unfinished work, and a corpus that passes."""

import sqlite3
from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import msgspec

from fusecheck.history.database import Database
from fusecheck.history.packing import key_of, packed, unpacked
from fusecheck.history.records import Stamp
from fusecheck.ir.case import Case
from fusecheck.ir.verdict import Evidence

# Beyond these the oldest go, regressions last. With the size limit, a corpus is at most 32 MB.
MAX_BACKLOG = 200
MAX_CORPUS = 1000
MAX_CORPUS_CASE_BYTES = 32_000


@dataclass(frozen=True)
class SavedCase:
    key: str
    case: Case
    # What it means if the case fails now.
    evidence: Evidence


class SavedCases:
    """One lane's backlog and corpus."""

    def __init__(self, database: Database, lane: str, stamp: Stamp) -> None:
        self._database, self._lane, self._stamp = database, lane, stamp
        self._writes: list[tuple[str, tuple[object, ...]]] = []
        with database.transaction() as sql:
            query = "SELECT id, record FROM backlog WHERE lane = ? ORDER BY rank DESC"
            self._backlog: deque[tuple[str, Evidence]] = deque(
                (key, msgspec.json.decode(record, type=Evidence))
                for key, record in sql.execute(query, (lane,))
            )
            query = "SELECT id, time, build, signal FROM corpus WHERE lane = ? ORDER BY time"
            rows = sql.execute(query, (lane,)).fetchall()
        self._corpus: deque[tuple[str, Evidence]] = deque(
            (key, Stamp(time, build).as_evidence) for key, time, build, _ in rows
        )
        self._signal = {label for *_, signal in rows for label in signal.split("\n")}

    def next(self) -> SavedCase | None:
        """The backlog first, then the corpus cases that have waited longest."""
        for table, queue in (("backlog", self._backlog), ("corpus", self._corpus)):
            while queue:
                key, evidence = queue.popleft()
                with self._database.transaction() as sql:
                    query = f"SELECT packed FROM {table} WHERE lane = ? AND id = ?"
                    row = sql.execute(query, (self._lane, key)).fetchone()
                if row and (case := unpacked(row[0])):
                    return SavedCase(key, case, evidence)
        return None

    def settle(self, key: str, passed: bool) -> None:
        """A saved case has been dealt with. Only one of the corpus that passed stays."""
        where = "WHERE lane = ? AND id = ?"
        self._writes.append((f"DELETE FROM backlog {where}", (self._lane, key)))
        if passed:
            values = (self._stamp.time, self._stamp.build, self._lane, key)
            self._writes.append((f"UPDATE corpus SET time = ?, build = ? {where}", values))
        else:
            self._writes.append((f"DELETE FROM corpus {where}", (self._lane, key)))

    def postpone(self, case: Case, evidence: Evidence) -> str:
        """Put a case in the backlog. Returns its key."""
        data = packed(case)
        rank = f"{bool(evidence.since):d} {self._stamp.time}"
        # Not the key under which an earlier run left the same case, as that is about to be settled.
        key = f"{key_of(data)} {self._stamp.time}"
        row = (self._lane, key, rank, msgspec.json.encode(evidence), data)
        self._writes.append(("REPLACE INTO backlog VALUES (?, ?, ?, ?, ?)", row))
        return key

    def is_novel(self, signal: Iterable[str]) -> bool:
        return not self._signal.issuperset(signal)

    def admit(self, case: Case, signal: Collection[str]) -> None:
        """Add a passing case to the corpus, for the part of `signal` that no other there has."""
        data, novel = packed(case), sorted(set(signal) - self._signal)
        if novel and len(data) <= MAX_CORPUS_CASE_BYTES:
            self._signal.update(novel)
            time, build = self._stamp.time, self._stamp.build
            row = (self._lane, key_of(data), time, time, build, "\n".join(novel), data)
            self._writes.append(("REPLACE INTO corpus VALUES (?, ?, ?, ?, ?, ?, ?)", row))

    def save(self, sql: sqlite3.Connection) -> None:
        for statement, values in self._writes:
            sql.execute(statement, values)
        for table, order, limit in (
            ("backlog", "rank", MAX_BACKLOG),
            ("corpus", "added", MAX_CORPUS),
        ):
            sql.execute(
                f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE lane = ? "
                f"ORDER BY {order} DESC LIMIT -1 OFFSET ?)",
                (self._lane, limit),
            )

    def forget_notes(self) -> None:
        self._writes = []
