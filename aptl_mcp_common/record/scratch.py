"""A table in a temporary file, for work on all the record's lines in level memory."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

from ..errors import ConfigError


@contextmanager
def scratch_table(columns: str, rows: Iterable[Sequence[object]]) -> Iterator[sqlite3.Connection]:
    """Put rows in a table named `scratch`, and yield its database, which is deleted afterwards."""
    try:
        with closing(sqlite3.connect("")) as database:
            database.execute(f"CREATE TABLE scratch ({columns})")
            values = ", ".join("?" for _ in columns.split(","))
            database.executemany(f"INSERT INTO scratch VALUES ({values})", rows)
            yield database
    except sqlite3.OperationalError as error:
        raise ConfigError(
            f"Cannot keep a temporary file: {error}. Set TMPDIR to a folder with room."
        ) from None


def key_of(text: str) -> bytes:
    """Return any text in a form that SQLite can store, which half a surrogate pair is not."""
    return text.encode(errors="backslashreplace")
