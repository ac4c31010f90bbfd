"""The source of alerts that reads a file."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from typing import ClassVar

from pydantic_core import from_json

from aptl_mcp_common.config.alerts import AlertReading, AlertSource
from aptl_mcp_common.config.base import LocalPath
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.files.lines import LimitError, expanded, numbered_lines

MAX_FILE_BYTES = 16 * 2**30
"""The most that a file may hold, once it is decompressed."""
MAX_LINE_CHARACTERS = 4 * 2**20
MAX_BAD_LINES = 50_000
"""A file is read no further once its unreadable lines outnumber the others by this many."""


class FileAlerts(AlertSource):
    """A file of Wazuh alerts or Suricata EVE records as JSON Lines, plain or gzipped."""

    path: LocalPath
    """The file. A relative path starts at the config's folder."""

    is_live: ClassVar[bool] = False

    def read(self, reading: AlertReading) -> None:
        # Rotated files, such as eve.json and eve.json.1.gz, are from one sensor and share its clock.
        sensor = f"Suricata {self.path.parent.name}/{self.path.name.partition('.')[0]}".replace(" /", " ")
        file_name, first_bad, bad_lines, good_lines = self.path.name, 0, 0, 0
        for number, line in self._lines(reading):
            try:
                reading.add(
                    _parse_json(line), fallback_id=f"{file_name}:{number}", sensor=sensor, strict=True
                )
            except (ValueError, RecursionError):
                if good_lines and not line.endswith("\n") and len(line) < MAX_LINE_CHARACTERS:
                    reading.note(f"Line {number}, the last, is unfinished and was left out.")
                else:
                    first_bad, bad_lines = first_bad or number, bad_lines + 1
                if bad_lines - good_lines > MAX_BAD_LINES:
                    reading.incomplete(
                        f"It was not read beyond line {number:,}, as most lines are no alerts."
                    )
                    break
            else:
                good_lines += 1
        if bad_lines and not good_lines:
            raise ConfigError(
                f"{self.path} holds no Wazuh alert or Suricata EVE record. Each line should be one JSON "
                "object. To convert a JSON array, run: jq -c '.[]'"
            )
        if bad_lines:
            reading.incomplete(
                f"{bad_lines:,} of its lines could not be read as an alert, starting with line {first_bad}."
            )

    def _lines(self, reading: AlertReading) -> Iterator[tuple[int, str]]:
        """Yield each line that is not blank, with its number. Of a line that is too long, yield the start."""
        try:
            with self.path.open("rb") as raw:
                file = expanded(raw, MAX_FILE_BYTES)
                with io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "replace") as text:
                    yield from numbered_lines(text, MAX_LINE_CHARACTERS, cut_long=True)
        except LimitError as error:
            raise ConfigError(
                f"Cannot read {self.path}: {error}. Give a plain file with only the exercise's days."
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            reading.incomplete("Its compressed data is cut short or damaged.")
        except OSError as error:
            raise ConfigError(f"Cannot read {self.path}: {error.strerror}.") from None


def _parse_json(line: str) -> object:
    try:
        return from_json(line)
    except ValueError:
        # The faster parser refuses half of a surrogate pair, which an attacker can put into a log.
        return json.loads(line)
