"""The history of one backend on one kind of machine, as a run reads and extends it."""

import uuid
from pathlib import Path

import msgspec

from fusecheck.history.database import Database
from fusecheck.history.defects import DefectLog
from fusecheck.history.records import Stamp
from fusecheck.history.saved_cases import SavedCases
from fusecheck.ir.finding import Lane, Night, hardware_of

PLOTTED_NIGHTS = 30


class LaneHistory:
    def __init__(self, folder: Path, lane: Lane, started: str) -> None:
        # A pass on other hardware is no evidence, so each kind has a history of its own.
        self._lane = "|".join((lane.backend, lane.device, hardware_of(lane.environment)))
        self._database, self._run = Database(folder), uuid.uuid4().hex
        self.stamp = Stamp(started, lane.build)
        self.defects = DefectLog(self._database, self._lane)
        self.cases = SavedCases(self._database, self._lane, self.stamp)

    def save(self, programs: int, regressions: int) -> tuple[Night, ...]:
        """Store all that has been noted, or none of it. Returns the recent nights, oldest first."""
        with self._database.transaction() as sql:
            self.defects.save(sql)
            self.cases.save(sql)
            stamp = self.stamp
            night = Night(stamp.time, stamp.build, programs, regressions, *self.defects.counts(sql))
            row = (self._lane, self._run, stamp.time, msgspec.json.encode(night))
            sql.execute("REPLACE INTO nights VALUES (?, ?, ?, ?)", row)
            query = "SELECT record FROM nights WHERE lane = ? ORDER BY started DESC LIMIT ?"
            rows = sql.execute(query, (self._lane, PLOTTED_NIGHTS)).fetchall()
        self.defects.forget_notes()
        self.cases.forget_notes()
        return tuple(msgspec.json.decode(record, type=Night) for (record,) in reversed(rows))
