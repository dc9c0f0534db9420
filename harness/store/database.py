"""A history's SQLite file. Its transactions outlast a kill, and let runs share the folder."""

import contextlib
import json
import sqlite3
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from fusecheck import storage
from fusecheck.errors import UsageError
from fusecheck.ir.case import Case
from fusecheck.ops.casefile import case_json, parse_case

Record = TypeVar("Record")

FORMAT = 3
FILE_NAME = "history.sqlite"
# Another run holds the lock for a fraction of a second.
_LOCK_SECONDS = 60
_APPLICATION = int.from_bytes(b"fuse")
# `lane` is a backend, device and hardware. A `record` is JSON, and a `packed` a zlib of case.json.
_CORPUS = "CREATE TABLE corpus (lane, id, record, packed, PRIMARY KEY (lane, id))"
_SCHEMA = (
    "CREATE TABLE nights (lane, run, started, record, PRIMARY KEY (lane, run))",
    "CREATE TABLE defects (lane, id, rank, is_open, record, packed, PRIMARY KEY (lane, id))",
    "CREATE INDEX by_rank ON defects (lane, rank, is_open)",
    "CREATE TABLE trials (lane, id, time, PRIMARY KEY (lane, id))",
    "CREATE TABLE backlog (lane, id, rank, record, packed, PRIMARY KEY (lane, id))",
    _CORPUS,
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
)


class Database:
    def __init__(self, folder: Path) -> None:
        """Open the history in `folder`, creating it if it is missing. Raises UsageError."""
        self._path = folder / FILE_NAME
        if folder.is_file():
            raise UsageError(f"{folder} is a file. Name a folder for the history.")
        if not self._path.exists():
            self._create(folder)
        with self.transaction() as sql:
            (application,) = sql.execute("PRAGMA application_id").fetchone()
            (version,) = sql.execute("PRAGMA user_version").fetchone()
            if application != _APPLICATION:
                raise self._broken("it is empty, or not a fusecheck history")
            if version > FORMAT:
                raise UsageError(
                    f"{self._path} has format {version}, and this fusecheck reads up to {FORMAT}. "
                    "Upgrade fusecheck."
                )
            if version < FORMAT:
                _migrate(sql)

    def _create(self, folder: Path) -> None:
        """Whole or not at all, so that an empty file is always a loss."""
        with storage.writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as drafts:
                with contextlib.closing(sqlite3.connect(draft := Path(drafts, FILE_NAME))) as sql:
                    sql.executescript(f"BEGIN; {'; '.join(_SCHEMA)}; COMMIT")
                with contextlib.suppress(FileExistsError):
                    self._path.hardlink_to(draft)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """A connection that holds the write lock, and commits unless an exception is raised."""
        try:
            connection = sqlite3.connect(self._path, _LOCK_SECONDS, isolation_level=None)
            with contextlib.closing(connection), connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection
        except sqlite3.OperationalError as error:
            raise UsageError(
                f"cannot use {self._path}: {error}. It needs a folder that you can write to, "
                "with free space."
            ) from None
        except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
            raise self._broken(error) from None

    def decoded(self, data: bytes, kind: type[Record]) -> Record:
        try:
            return msgspec.json.decode(data, type=kind)
        except (msgspec.MsgspecError, TypeError, UnicodeError) as error:
            raise self._broken(f"a record is damaged ({error})") from None

    def unpacked(self, data: bytes) -> Case | None:
        """None if the case uses an op that this run has not imported."""
        try:
            return parse_case(zlib.decompress(data).decode(), "a case")
        except (UsageError, zlib.error, TypeError, UnicodeError) as error:
            if "--import" in str(error):
                return None
            raise self._broken(f"a case is damaged ({error})") from None

    def _broken(self, why: object) -> UsageError:
        return UsageError(
            f"{self._path} is broken: {why}. Restore it, or start afresh in a new folder."
        )


def packed(case: Case) -> bytes:
    return zlib.compress(case_json(case).encode())


def _migrate(sql: sqlite3.Connection) -> None:
    """From the one format that both earlier releases wrote. Only the corpus has changed."""
    rows = sql.execute("SELECT lane, id, time, build, signal, packed FROM corpus").fetchall()
    sql.execute("DROP TABLE corpus")
    for statement in (_CORPUS, f"PRAGMA user_version = {FORMAT}"):
        sql.execute(statement)
    for lane, key, time, build, signal, data in rows:
        passed = {"time": time, "build": build}
        record = {"signal": signal.split("\n"), "passed": passed, "checked": time}
        row = (lane, key, json.dumps(record).encode(), data)
        sql.execute("INSERT INTO corpus VALUES (?, ?, ?, ?)", row)
