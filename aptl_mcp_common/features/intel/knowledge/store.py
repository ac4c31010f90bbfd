"""The knowledge store: its SQLite schema, how records are encoded in it, and its transactions."""

import hashlib
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from operator import itemgetter
from pathlib import Path

from aptl_mcp_common.errors import ToolError

from .records import Record, Source

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"APTK")
_BUSY_TIMEOUT_SECONDS = 5

_TOKENIZER = "tokenize='porter unicode61 remove_diacritics 2'"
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
    CREATE VIRTUAL TABLE cve_text USING fts5(title, products, description, {_TOKENIZER});
    CREATE TABLE entry_facts(key INTEGER PRIMARY KEY, id TEXT, source TEXT, names TEXT, examples INTEGER);
    CREATE VIRTUAL TABLE entry_text USING fts5(name, description, more, {_TOKENIZER});
    CREATE VIRTUAL TABLE example_text USING fts5(example, {_TOKENIZER});

    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION}
"""

EXAMPLES_PER_KEY = 1 << 20
"""An example's rowid is its record's key times this number, plus its index in the record's examples."""

Database = sqlite3.Connection


@contextmanager
def open_for_reading(path: Path) -> Iterator[Database]:
    """Open a read transaction, which does not see later writes. A missing store reads as empty."""
    with _store_errors(path):
        if path.exists():
            # A write-ahead log needs files beside the store, which a read-only folder cannot have.
            immutable = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
            with closing(
                _connect(f"{path.absolute().as_uri()}?{'immutable=1' if immutable else 'mode=rw'}")
            ) as db:
                _add_vocabularies(db)
                db.execute("PRAGMA query_only = ON")
                db.execute("BEGIN")
                if _has_schema(db, path):
                    yield db
                    return
        with closing(_connect(":memory:")) as db:
            _create_schema(db)
            _add_vocabularies(db)
            yield db


@contextmanager
def open_for_writing(path: Path) -> Iterator[Database]:
    """Open a write transaction, creating the store if needed.

    It commits only if the block succeeds. Until then, readers and restarted servers see the old data.
    """
    with _store_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(_connect(path.absolute().as_uri())) as db:
            _has_schema(db, path)  # refuses another program's database before we change its journal mode
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA cache_size = -65536")
            db.execute("BEGIN IMMEDIATE")
            if not _has_schema(db, path):
                _create_schema(db)
            yield db
            db.execute("COMMIT")


@contextmanager
def private_copy(db: Database) -> Iterator[Database]:
    """Copy the store to an unnamed temporary file, which is deleted on close or when the process ends.

    The block is one transaction. The copy stays open after it, unless it raises.
    """
    copy = _connect("")
    try:
        db.backup(copy)
        copy.execute("PRAGMA journal_mode = OFF")
        _add_vocabularies(copy)
        copy.execute("BEGIN")
        yield copy
        copy.execute("COMMIT")
    except BaseException:
        copy.close()
        raise


def generation(db: Database) -> bytes:
    """Return a marker that changes whenever the records do."""
    return bytes(db.execute("SELECT mark FROM generation").fetchone()[0])


def encode_record(record: Record) -> bytes:
    """Encode a record as compressed JSON, for the `body` column."""
    return zlib.compress(json.dumps(vars(record), ensure_ascii=False, separators=(",", ":")).encode(), 3)


def text_of(body: bytes) -> str:
    """Decompress a `body` column to its JSON text."""
    return zlib.decompress(body).decode()


def decode_record(body: bytes) -> Record:
    """Decode a `body` column to a record."""
    return Record(**json.loads(text_of(body)))


def content_hash(record: Record) -> bytes:
    """Return the SHA-256 of a record, ignoring where and when it was retrieved."""
    content = {key: value for key, value in vars(record).items() if not key.startswith("retrieved_")}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).digest()


def records_of(db: Database, record_id: str) -> dict[Source, Record]:
    """Return the records with this id, by source. A CVE can have two: its own, and then its KEV entry."""
    rows = db.execute(
        f"SELECT source, body FROM records WHERE id {'GLOB' if '*' in record_id else '='} ?", [record_id]
    )
    return {source: decode_record(body) for source, body in sorted(rows, key=itemgetter(0))}


def _connect(uri: str) -> Database:
    return sqlite3.connect(
        uri, uri=True, isolation_level=None, check_same_thread=False, timeout=_BUSY_TIMEOUT_SECONDS
    )


def _create_schema(db: Database) -> None:
    for statement in _SCHEMA.split(";"):  # executescript would end the transaction
        db.execute(statement)


def _add_vocabularies(db: Database) -> None:
    """Let this connection list the words in the search indexes. Nothing is written to the store."""
    for index in ("cve_text", "entry_text"):
        db.execute(f"CREATE VIRTUAL TABLE temp.{index}_words USING fts5vocab(main, {index}, col)")


def _has_schema(db: Database, path: Path) -> bool:
    """Return False for an empty database. Raises `ToolError` if it is not a store of our format."""
    if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        return False
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise ToolError(f"{path} is a database, but not a knowledge store. Choose another file.")
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) != FORMAT_VERSION:
        raise ToolError(
            f"{path} has format {version}, and this release reads format {FORMAT_VERSION}. Upgrade aptl-mcp."
        )
    return True


@contextmanager
def _store_errors(path: Path) -> Iterator[None]:
    """Turn SQLite and file errors into a `ToolError` that names the store."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            raise ToolError(f"Another import or sync is writing to {path}. Try again when it ends.") from None
        raise ToolError(f"The store {path} cannot be used: {error}.") from None
    except OSError as error:
        raise ToolError(f"The store {path} cannot be used: {error.strerror}.") from None
