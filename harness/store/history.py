"""What earlier runs left of one backend on one device: defects, unfinished work and totals."""

import functools
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from fusecheck.ir.case import Case
from fusecheck.ir.finding import Night, Totals, hardware_of
from fusecheck.ir.verdict import Evidence
from fusecheck.store.database import Database, packed
from fusecheck.store.defects import Defect, Stamp

PLOTTED_NIGHTS = 30
# Each failure is compared with this many defects, regressions first. The rest are found by id.
RECALLED = 1000
# Beyond this the oldest go. Regressions never do.
MAX_BACKLOG = 200
_WHERE = "WHERE lane = ? AND id = ?"


@dataclass(frozen=True)
class Postponed:
    """A case that an earlier run left unjudged or unshrunk, and what its failure would mean."""

    key: str
    # None if this run cannot read it.
    case: Case | None
    evidence: Evidence
    other_hardware: str = ""


@dataclass(frozen=True)
class Recalled:
    defect: Defect
    case: Case | None
    other_hardware: str = ""


class History:
    """Each write is a transaction on what is stored now, which another run may have changed."""

    def __init__(self, folder: Path, totals: Totals, started: str) -> None:
        self._target = f"{totals.backend}|{totals.device}|"
        # A pass on other hardware is no evidence, so each kind has its own rows.
        self.lane = self._target + hardware_of(totals.environment)
        self.database, self._run = Database(folder), uuid.uuid4().hex
        self.stamp = Stamp(started, totals.build)
        # The defect of an id as earlier runs left it, whatever this one has noted since.
        self.past = functools.cache(self._stored)
        with self.database.transaction() as sql:
            rows = sql.execute("SELECT id, time FROM trials WHERE lane = ?", (self.lane,))
            self.last_tried: dict[str, str] = dict(rows)
        self.earlier_nights = self._nights()

    def recalled(self) -> list[Recalled]:
        """This hardware's defects, and the regressions that are open only on other hardware."""
        query = (
            "SELECT lane, record, packed FROM defects WHERE lane = ?1 OR rank LIKE '1%' "
            "AND substr(lane, 1, length(?2)) = ?2 ORDER BY rank DESC LIMIT ?3"
        )
        with self.database.transaction() as sql:
            rows = sql.execute(query, (self.lane, self._target, RECALLED)).fetchall()
        found = []
        for lane, record, data in rows:
            defect = self.database.decoded(record, Defect)
            other = self._other(lane)
            own = self.past(defect.signature.id) if other else None
            # Once it has shown here too, this hardware can tell whether it is fixed.
            has_shown = own and own.last_seen and own.last_seen.time >= defect.regressed
            if defect.settled and not has_shown:
                found.append(Recalled(defect, data and self.database.unpacked(data), other))
        return found

    def note(self, blank: Defect, update: Callable[[Defect], Defect], case: Case | None) -> None:
        """Update the stored defect, or else `blank`, and replace its case."""
        key = (self.lane, blank.signature.id)
        self.past(blank.signature.id)
        with self.database.transaction() as sql:
            row = sql.execute(f"SELECT record, packed FROM defects {_WHERE}", key).fetchone()
            defect = update(self.database.decoded(row[0], Defect) if row else blank)
            latest = max(filter(None, (defect.last_seen, defect.fixed)), default=self.stamp)
            rank, data = f"{bool(defect.since):d} {latest.time}", packed(case) if case else None
            values = (
                rank,
                not defect.passing,
                msgspec.json.encode(defect),
                data or (row and row[1]),
            )
            sql.execute("REPLACE INTO defects VALUES (?, ?, ?, ?, ?, ?)", (*key, *values))

    def note_trial(self, identity: str) -> None:
        with self.database.transaction() as sql:
            sql.execute(
                "REPLACE INTO trials VALUES (?, ?, ?)", (self.lane, identity, self.stamp.time)
            )

    def backlog(self) -> list[Postponed]:
        """Regressions first, on whatever hardware they were found."""
        query = (
            "SELECT lane, id, record, packed FROM backlog WHERE lane = ?1 OR rank LIKE '1%' "
            "AND substr(lane, 1, length(?2)) = ?2 ORDER BY rank DESC"
        )
        with self.database.transaction() as sql:
            rows = sql.execute(query, (self.lane, self._target)).fetchall()
        found = []
        for lane, key, record, data in rows:
            evidence = replace(self.database.decoded(record, Evidence), on_baseline=None)
            found.append(Postponed(key, self.database.unpacked(data), evidence, self._other(lane)))
        return found

    def postpone(self, case: Case, evidence: Evidence) -> str:
        """Put a case in the backlog. Returns its key."""
        key, rank = uuid.uuid4().hex, f"{bool(evidence.since):d} {self.stamp.time}"
        with self.database.transaction() as sql:
            row = (self.lane, key, rank, msgspec.json.encode(evidence), packed(case))
            sql.execute("INSERT INTO backlog VALUES (?, ?, ?, ?, ?)", row)
            sql.execute(
                "DELETE FROM backlog WHERE rowid IN (SELECT rowid FROM backlog WHERE lane = ? "
                "AND rank LIKE '0%' ORDER BY rank DESC LIMIT -1 OFFSET ?)",
                (self.lane, MAX_BACKLOG),
            )
        return key

    def settle(self, key: str) -> None:
        """Take a case out of the backlog."""
        with self.database.transaction() as sql:
            sql.execute("DELETE FROM backlog WHERE id = ?", (key,))

    def save_night(self, night: Night) -> tuple[Night, ...]:
        """Store this run's totals, with the counts of defects. Returns the recent nights."""
        with self.database.transaction() as sql:
            query = "SELECT total(is_open), count(*) FROM defects WHERE lane = ?"
            still_open, total = map(int, sql.execute(query, (self.lane,)).fetchone())
            record = msgspec.json.encode(replace(night, open=still_open, fixed=total - still_open))
            row = (self.lane, self._run, night.started, record)
            sql.execute("REPLACE INTO nights VALUES (?, ?, ?, ?)", row)
        return self._nights()

    def _other(self, lane: str) -> str:
        return "" if lane == self.lane else lane.removeprefix(self._target) or "other hardware"

    def _nights(self) -> tuple[Night, ...]:
        query = "SELECT record FROM nights WHERE lane = ? ORDER BY started DESC LIMIT ?"
        with self.database.transaction() as sql:
            rows = sql.execute(query, (self.lane, PLOTTED_NIGHTS)).fetchall()
        return tuple(self.database.decoded(record, Night) for (record,) in reversed(rows))

    def _stored(self, identity: str) -> Defect | None:
        with self.database.transaction() as sql:
            query = f"SELECT record FROM defects {_WHERE}"
            row = sql.execute(query, (self.lane, identity)).fetchone()
        return self.database.decoded(row[0], Defect) if row else None
