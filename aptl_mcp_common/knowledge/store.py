"""The store: one SQLite file, its format, and its transactions."""

import hashlib
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ..errors import ToolError
from .records import Record, Source

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"APTK")
_SECONDS_TO_WAIT_FOR_A_WRITER = 5

_STEMMED = "tokenize='porter unicode61 remove_diacritics 2'"
_SCHEMA = f"""
    CREATE TABLE records(
        key INTEGER PRIMARY KEY, id TEXT NOT NULL, source TEXT NOT NULL, status TEXT NOT NULL,
        updated TEXT, hash BLOB NOT NULL, body BLOB NOT NULL, UNIQUE(id, source));
    CREATE INDEX records_by_source ON records(source, status, updated);
    CREATE TABLE links(
        target TEXT, relation TEXT, source TEXT, id TEXT,
        PRIMARY KEY(target, relation, source, id)) WITHOUT ROWID;
    CREATE INDEX links_by_origin ON links(source, id);
    CREATE TABLE refreshes(source TEXT PRIMARY KEY, attempted_at TEXT, succeeded_at TEXT, failed INTEGER);
    CREATE TABLE generation(mark BLOB NOT NULL);
    INSERT INTO generation VALUES (x'');

    CREATE TABLE cve_facts(number INTEGER PRIMARY KEY, score REAL, kev INTEGER NOT NULL);
    CREATE VIRTUAL TABLE cve_text USING fts5(title, products, description, {_STEMMED});
    CREATE TABLE entry_facts(key INTEGER PRIMARY KEY, id TEXT, source TEXT, names TEXT, examples INTEGER);
    CREATE VIRTUAL TABLE entry_text USING fts5(name, description, more, {_STEMMED});
    CREATE VIRTUAL TABLE example_text USING fts5(example, {_STEMMED});

    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION}
"""

EXAMPLES_PER_KEY = 1 << 20
"""The row of an example is its record's key times this, plus its place."""

Database = sqlite3.Connection


@contextmanager
def reading(path: Path) -> Iterator[Database]:
    """The store as it is now, whatever is written meanwhile. One that is not there reads as empty."""
    with _explained(path):
        if path.exists():
            # A write-ahead log needs files beside the store, which a read-only folder cannot have.
            frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
            with closing(
                _connect(f"{path.absolute().as_uri()}?{'immutable=1' if frozen else 'mode=rw'}")
            ) as db:
                db.execute("PRAGMA query_only = ON")
                db.execute("BEGIN")
                if _is_set_up(db, path):
                    yield db
                    return
        with closing(_connect(":memory:")) as db:
            _set_up(db)
            yield db


@contextmanager
def writing(path: Path) -> Iterator[Database]:
    """One transaction. Until it ends well, readers and the next start see the old data."""
    with _explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(_connect(path.absolute().as_uri())) as db:
            _is_set_up(db, path)  # before anything changes in a file that may be somebody else's
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA cache_size = -65536")
            db.execute("BEGIN IMMEDIATE")
            if not _is_set_up(db, path):
                _set_up(db)
            yield db
            db.execute("COMMIT")


@contextmanager
def private_copy(db: Database) -> Iterator[Database]:
    """In a temporary file with no name, which goes when it is closed or the process ends.

    It stays open after the block, unless the block fails.
    """
    copy = _connect("")
    try:
        db.backup(copy)
        copy.execute("PRAGMA journal_mode = OFF")
        yield copy
    except BaseException:
        copy.close()
        raise


def generation(db: Database) -> bytes:
    """Changes whenever the records do."""
    return bytes(db.execute("SELECT mark FROM generation").fetchone()[0])


def packed(record: Record) -> bytes:
    return zlib.compress(json.dumps(vars(record), ensure_ascii=False, separators=(",", ":")).encode(), 3)


def text_of(body: bytes) -> str:
    return zlib.decompress(body).decode()


def unpacked(body: bytes) -> Record:
    return Record(**json.loads(text_of(body)))


def content_hash(record: Record) -> bytes:
    content = {key: value for key, value in vars(record).items() if not key.startswith("retrieved_")}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).digest()


def records_of(db: Database, record_id: str) -> dict[Source, Record]:
    """A CVE may have two: its own, and KEV's."""
    rows = db.execute(
        f"SELECT source, body FROM records WHERE id {'GLOB' if '*' in record_id else '='} ?", [record_id]
    )
    return {source: unpacked(body) for source, body in rows}


def _connect(uri: str) -> Database:
    return sqlite3.connect(
        uri, uri=True, isolation_level=None, check_same_thread=False, timeout=_SECONDS_TO_WAIT_FOR_A_WRITER
    )


def _set_up(db: Database) -> None:
    for statement in _SCHEMA.split(";"):  # executescript would end the transaction
        db.execute(statement)


def _is_set_up(db: Database, path: Path) -> bool:
    if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        return False
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise ToolError(f"{path} is a database, but not a knowledge store. Name another file.")
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) != FORMAT_VERSION:
        raise ToolError(
            f"{path} has format {version}, and this release reads format {FORMAT_VERSION}. Upgrade aptl-mcp."
        )
    return True


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            raise ToolError(f"Another import or sync is writing to {path}. Try again after it.") from None
        raise ToolError(f"The store {path} cannot be used: {error}.") from None
    except OSError as error:
        raise ToolError(f"The store {path} cannot be used: {error.strerror}.") from None
