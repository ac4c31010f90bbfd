"""Where events come from, and the reader of files."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pydantic_core import from_json

from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.files.lines import LimitError, expanded, numbered_lines

from .events import Event, parse_event

MAX_FILE_BYTES = 16 * 2**30
"""The most that a file may hold, once it is decompressed."""
MAX_LINE_CHARACTERS = 4 * 2**20
MAX_BAD_LINES = 50_000
"""A file is read no further once its unreadable lines outnumber the others by this many."""


@dataclass
class SourceStatus:
    """How the reading of one source went."""

    name: str
    events: int = 0
    is_live: bool = False
    """Whether it was asked just now. A file may have been copied before its last alerts came."""
    failures: list[str] = field(default_factory=list)
    """Why events may be missing. While there is a reason, no action can be called missed."""
    notes: list[str] = field(default_factory=list)


class Source(Protocol):
    """A file or a SIEM. It reports its failures in `status`, and may yield events outside the period."""

    name: str

    def events(self, since: float, until: float, status: SourceStatus) -> Iterator[Event]:
        """Yield the alerts of a period, and any other records that are stored with them."""

    def archived_events(self, since: float, until: float, status: SourceStatus) -> Iterator[Event]:
        """Yield the records that are stored apart from the alerts. They are many, so the period is short."""


class AlertFile:
    """A file of Wazuh alerts or Suricata EVE records as JSON Lines, plain or gzipped."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.name = str(path)

    def events(self, since: float, until: float, status: SourceStatus) -> Iterator[Event]:
        # Rotated files, such as eve.json and eve.json.1.gz, are from one sensor and share its clock.
        sensor = f"Suricata {self._path.parent.name}/{self._path.name.partition('.')[0]}".replace(" /", " ")
        file_name, first_bad, bad_lines, good_lines = self._path.name, 0, 0, 0
        for number, line in self._lines(status):
            try:
                event = parse_event(_parse_json(line), f"{file_name}:{number}", sensor)
            except (ValueError, RecursionError):
                if good_lines and not line.endswith("\n") and len(line) < MAX_LINE_CHARACTERS:
                    status.notes.append(f"Line {number}, the last, is unfinished and was left out.")
                else:
                    first_bad, bad_lines = first_bad or number, bad_lines + 1
                if bad_lines - good_lines > MAX_BAD_LINES:
                    status.failures.append(
                        f"It was not read beyond line {number:,}, as most lines are no alerts."
                    )
                    break
            else:
                good_lines += 1
                yield event
        if bad_lines and not good_lines:
            raise ConfigError(
                f"{self._path} holds no Wazuh alert or Suricata EVE record. Each line should be one JSON "
                "object. To convert a JSON array, run: jq -c '.[]'"
            )
        if bad_lines:
            status.failures.append(
                f"{bad_lines:,} of its lines could not be read as an alert, starting with line {first_bad}."
            )

    def archived_events(self, since: float, until: float, status: SourceStatus) -> Iterator[Event]:
        return iter(())

    def _lines(self, status: SourceStatus) -> Iterator[tuple[int, str]]:
        """Yield each line that is not blank, with its number. Of a line that is too long, yield the start."""
        try:
            with self._path.open("rb") as raw:
                file = expanded(raw, MAX_FILE_BYTES)
                with io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "replace") as text:
                    yield from numbered_lines(text, MAX_LINE_CHARACTERS, cut_long=True)
        except LimitError as error:
            raise ConfigError(
                f"Cannot read {self._path}: {error}. Give a plain file with only the exercise's days."
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            status.failures.append("Its compressed data is cut short or damaged.")
        except OSError as error:
            raise ConfigError(f"Cannot read {self._path}: {error.strerror}.") from None


def _parse_json(line: str) -> object:
    try:
        return from_json(line)
    except ValueError:
        # The faster parser refuses half of a surrogate pair, which an attacker can put into a log.
        return json.loads(line)
