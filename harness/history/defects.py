"""The defects that a history has seen or seen fixed, and when each known issue was last tried."""

import functools
import sqlite3
from collections.abc import Callable

import msgspec

from fusecheck.history.database import Database
from fusecheck.history.packing import packed, unpacked
from fusecheck.history.records import Defect
from fusecheck.ir.case import Case

# Each failure is compared with this many of the defects. The others are found by their ids.
RECALLED = 1000

Update = Callable[[Defect], Defect]

_decode = msgspec.json.Decoder(Defect).decode


class DefectLog:
    """One lane's defects. Reads give what earlier runs left, whatever this one has noted since."""

    def __init__(self, database: Database, lane: str) -> None:
        self._database, self._lane = database, lane
        self._updates: list[tuple[Defect, Update, bytes | None]] = []
        self._trials: dict[str, str] = {}
        self.past = functools.cache(self._past)
        with database.transaction() as sql:
            rows = sql.execute(
                "SELECT record FROM defects WHERE lane = ? ORDER BY rank DESC LIMIT ?",
                (lane, RECALLED),
            )
            # Regressions first, then the most recent.
            self.recalled = [_decode(record) for (record,) in rows]
            rows = sql.execute("SELECT id, time FROM trials WHERE lane = ?", (lane,))
            self.last_tried: dict[str, str] = dict(rows)

    def _past(self, identity: str) -> Defect | None:
        with self._database.transaction() as sql:
            record = self._column(sql, "record", identity)
        return _decode(record) if record else None

    def case(self, identity: str) -> Case | None:
        with self._database.transaction() as sql:
            data = self._column(sql, "packed", identity)
        return unpacked(data) if data else None

    def note(self, blank: Defect, update: Update, case: Case | None = None) -> None:
        """Have the next `save` update the stored defect, or else `blank`, and replace its case."""
        self.past(blank.signature.id)
        self._updates.append((blank, update, packed(case) if case else None))

    def note_trial(self, identity: str, time: str) -> None:
        self._trials[identity] = time

    def save(self, sql: sqlite3.Connection) -> None:
        # Each update applies to what is stored now, which another run may have changed.
        for blank, update, data in self._updates:
            identity, record = blank.signature.id, self._column(sql, "record", blank.signature.id)
            defect = update(_decode(record) if record else blank)
            latest = max(filter(None, (defect.last_seen, defect.fixed)), default=None)
            rank = f"{bool(defect.since):d} {latest.time if latest else ''}"
            data = data or self._column(sql, "packed", identity)
            row = (
                self._lane,
                identity,
                rank,
                not defect.passing,
                msgspec.json.encode(defect),
                data,
            )
            sql.execute("REPLACE INTO defects VALUES (?, ?, ?, ?, ?, ?)", row)
        rows = ((self._lane, *trial) for trial in self._trials.items())
        sql.executemany("REPLACE INTO trials VALUES (?, ?, ?)", rows)

    def forget_notes(self) -> None:
        self._updates, self._trials = [], {}

    def counts(self, sql: sqlite3.Connection) -> tuple[int, int]:
        """How many defects are open, and how many fixed."""
        query = "SELECT total(is_open), count(*) FROM defects WHERE lane = ?"
        still_open, total = sql.execute(query, (self._lane,)).fetchone()
        return int(still_open), total - int(still_open)

    def _column(self, sql: sqlite3.Connection, name: str, identity: str) -> bytes | None:
        query = f"SELECT {name} FROM defects WHERE lane = ? AND id = ?"
        row = sql.execute(query, (self._lane, identity)).fetchone()
        return row[0] if row else None
