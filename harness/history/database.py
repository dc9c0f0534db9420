"""The history's SQLite file. Its transactions outlast a kill, and let runs share the folder."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from fusecheck import storage
from fusecheck.errors import UsageError

FORMAT = 1
FILE_NAME = "history.sqlite"
# Another run holds the lock for a fraction of a second.
_LOCK_SECONDS = 60
_APPLICATION = int.from_bytes(b"fuse")

# `lane` is a backend, device and hardware. A `record` is JSON, and a `packed` a zlib of case.json.
_TABLES = (
    "nights (lane, run, started, record, PRIMARY KEY (lane, run))",
    "defects (lane, id, rank, is_open, record, packed, PRIMARY KEY (lane, id))",
    "trials (lane, id, time, PRIMARY KEY (lane, id))",
    "backlog (lane, id, rank, record, packed, PRIMARY KEY (lane, id))",
    "corpus (lane, id, added, time, build, signal, packed, PRIMARY KEY (lane, id))",
)


class Database:
    def __init__(self, folder: Path) -> None:
        """Open the history in `folder`, creating it if it is missing. Raises UsageError."""
        self._path = folder / FILE_NAME
        if folder.is_file():
            raise UsageError(f"{folder} is a file. Name a folder for the history.")
        with storage.writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        with self.transaction() as database:
            application, version, tables = (
                database.execute(query).fetchone()[0]
                for query in (
                    "PRAGMA application_id",
                    "PRAGMA user_version",
                    "SELECT count(*) FROM sqlite_master",
                )
            )
            if not tables:
                for table in _TABLES:
                    database.execute(f"CREATE TABLE {table}")
                database.execute("CREATE INDEX by_rank ON defects (lane, rank, is_open)")
                database.execute(f"PRAGMA application_id = {_APPLICATION}")
                database.execute(f"PRAGMA user_version = {FORMAT}")
            elif application != _APPLICATION:
                raise UsageError(f"{self._path} is not a fusecheck history. Name another folder.")
            elif version > FORMAT:
                raise UsageError(
                    f"{self._path} has format {version}, and this fusecheck reads up to {FORMAT}. "
                    "Upgrade fusecheck."
                )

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
        except sqlite3.DatabaseError as error:
            raise UsageError(
                f"{self._path} is broken: {error}. Restore it, or start afresh in a new folder."
            ) from None
