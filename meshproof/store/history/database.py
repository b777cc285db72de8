"""The file of `--history`: its tables, its version and its transactions.

It keeps SQLite's rollback journal, since a write-ahead log does not work on a shared file system.
"""

import contextlib
import json
import sqlite3
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from meshproof import __version__
from meshproof.core.errors import UsageError
from meshproof.core.serialization import from_data
from meshproof.store.loading import without_collection

T = TypeVar("T")
Database = sqlite3.Connection

VERSION = 1
_APPLICATION_ID = int.from_bytes(b"mshp", "big")
_LONGEST_WAIT = 300.0  # seconds, for other writers
_OF_A_DAMAGED_ROW = (ValueError, TypeError, LookupError, struct.error)  # SQLite has no checksums

# Times are ISO 8601 in UTC. JSON has the fields of results.json, and may gain more.
_TABLES = """
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, started TEXT NOT NULL,
    digest TEXT NOT NULL,  -- of its nodes' verdicts, since a name may be used again
    verdict TEXT NOT NULL, reason TEXT NOT NULL,
    checks TEXT NOT NULL,  -- JSON: those that ran
    worlds TEXT NOT NULL,  -- JSON: the nodes that are known to have run together
    UNIQUE (name, started, digest)
);
CREATE TABLE devices (  -- either name may be empty
    id INTEGER PRIMARY KEY, serial TEXT NOT NULL, uuid TEXT NOT NULL, model TEXT NOT NULL
);
CREATE TABLE inventories (
    id INTEGER PRIMARY KEY, node TEXT NOT NULL,
    devices TEXT NOT NULL,  -- JSON: their ids
    UNIQUE (node, devices)
);
CREATE TABLE verdicts (  -- those that a run reached itself
    run INTEGER NOT NULL REFERENCES runs, node TEXT NOT NULL, verdict TEXT NOT NULL,
    why TEXT NOT NULL,  -- empty for a pass
    inventory INTEGER REFERENCES inventories,
    PRIMARY KEY (run, node)
) WITHOUT ROWID;
CREATE TABLE findings (
    run INTEGER NOT NULL REFERENCES runs, node TEXT NOT NULL, finding TEXT NOT NULL
);
CREATE TABLE suspects (
    run INTEGER NOT NULL REFERENCES runs, suspect TEXT NOT NULL,  -- JSON
    places TEXT NOT NULL  -- JSON: [node, local rank, serial and UUID] of each of its ranks
);
CREATE TABLE nodes (
    name TEXT PRIMARY KEY,
    latest TEXT NOT NULL,  -- JSON: its latest verdict, which an open failure overrules
    ranks TEXT NOT NULL,  -- JSON
    seen TEXT NOT NULL,  -- when it had those
    judged TEXT NOT NULL,  -- when the run of `latest` started
    tested TEXT NOT NULL,  -- the same, of its last verdict other than untested
    tried TEXT NOT NULL,  -- and of the last run that took it, and reached none
    passed INTEGER REFERENCES runs,  -- the run of `latest`, if that is a pass
    reached TEXT  -- JSON: what that pass covered, or is presumed to have
);
CREATE TABLE failures (
    id INTEGER PRIMARY KEY,
    node TEXT NOT NULL,  -- empty for a device's, which follows the device
    device INTEGER REFERENCES devices,
    run TEXT NOT NULL, tested TEXT NOT NULL, verdict TEXT NOT NULL, why TEXT NOT NULL,
    ended TEXT NOT NULL,  -- a pass that began before this may not have come after the failure
    failure TEXT NOT NULL,  -- JSON
    closed INTEGER  -- the run that cleared it or found it again, or 0 if its node was forgotten
);
CREATE INDEX failures_by_run ON failures (run, tested, node);
CREATE INDEX open_failures ON failures (id) WHERE closed IS NULL;
CREATE TABLE settings (id INTEGER PRIMARY KEY, json TEXT NOT NULL UNIQUE);
CREATE TABLE layouts (
    id INTEGER PRIMARY KEY, node TEXT NOT NULL,
    work INTEGER NOT NULL REFERENCES settings,  -- the model, the profile and the sizes
    columns TEXT NOT NULL,  -- JSON: [local rank, device or null, metric] of each number
    UNIQUE (node, work, columns)
);
CREATE TABLE figures (
    layout INTEGER NOT NULL REFERENCES layouts, started TEXT NOT NULL,
    peers INTEGER NOT NULL REFERENCES peers,
    numbers BLOB NOT NULL  -- little-endian float32
);
CREATE INDEX figures_by_layout ON figures (layout, started);
CREATE TABLE peers (  -- the like devices of one run
    id INTEGER PRIMARY KEY, run INTEGER NOT NULL REFERENCES runs,
    work INTEGER NOT NULL REFERENCES settings,
    conditions INTEGER NOT NULL REFERENCES settings,  -- the software and the length of the test
    nodes INTEGER NOT NULL,
    medians TEXT NOT NULL  -- JSON: by metric
);
"""


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Database | None]:
    """None if nothing has been written yet. Raises UsageError."""
    with _explained(path, "read"):
        if not path.exists():
            yield None
            return
        # Not `ro`, which could not undo a killed writer's work. A read-only file opens too.
        with _connected(path, "rw") as database:
            database.execute("BEGIN")
            yield database if _has_tables(database, path) else None


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Database]:
    """One transaction, which is kept whole or not at all. Raises UsageError."""
    with _explained(path, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with _connected(path, "rwc") as database:
            database.execute("BEGIN IMMEDIATE")
            if not _has_tables(database, path):
                for statement in _TABLES.split(";\n"):
                    database.execute(statement)
                database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            # Being a write, this also shows that the file and its folder take one.
            database.execute(f"PRAGMA user_version = {VERSION}")
            yield database
            database.execute("COMMIT")


def _connected(path: Path, mode: str) -> contextlib.closing[Database]:
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    return contextlib.closing(sqlite3.connect(uri, _LONGEST_WAIT, isolation_level=None, uri=True))


def _has_tables(database: Database, path: Path) -> bool:
    (application,) = database.execute("PRAGMA application_id").fetchone()
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if application != _APPLICATION_ID:
        if path.stat().st_size:
            raise _foreign(path)
        return False
    if version > VERSION:
        raise UsageError(
            f"the history {path} has format {version}, and meshproof {__version__} reads up to "
            f"{VERSION}. Upgrade meshproof."
        )
    return True


def _foreign(path: Path) -> UsageError:
    return UsageError(
        f"--history {path} is not a history of meshproof. Name a new file. "
        "`meshproof history --add` takes a results.json into it."
    )


@contextlib.contextmanager
def _explained(path: Path, verb: str) -> Iterator[None]:
    try:
        if path.is_dir():
            raise UsageError(f"--history {path} is a folder. Name a file in it.")
        if path.exists() and not path.is_file():  # SQLite would wait long on a device or a pipe
            raise _foreign(path)
        with without_collection():
            yield
    except (OSError, sqlite3.OperationalError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise UsageError(
            f"cannot {verb} the history {path}: {why}. Mend that, or change --history."
        ) from None
    except (sqlite3.DatabaseError, *_OF_A_DAMAGED_ROW) as error:
        if "not a database" in str(error):  # Python 3.10 gives no error code
            raise _foreign(path) from None
        raise UsageError(
            f"the history {path} is damaged: {error}. Restore a copy of it, or name a new file."
        ) from None


def dumped(value: object) -> str:
    """As `to_data` would give it, and several times as fast."""
    return json.dumps(value, separators=(",", ":"), default=vars)


def loaded(kind: type[T], text: str) -> T:
    return from_data(kind, json.loads(text))


def inserted(database: Database, table: str, **row: Any) -> int:
    statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    return database.execute(statement, tuple(row.values())).lastrowid or 0


def found(database: Database, table: str, **row: Any) -> int:
    """The id of such a row, or 0."""
    statement = f"SELECT id FROM {table} WHERE {' AND '.join(f'{name} IS ?' for name in row)}"
    return int((database.execute(statement, tuple(row.values())).fetchone() or [0])[0])


def id_of(database: Database, table: str, **row: Any) -> int:
    return found(database, table, **row) or inserted(database, table, **row)
