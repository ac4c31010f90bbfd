"""Keeps events in a temporary file, so that they can be read several times in little memory."""

import marshal
import tempfile
from collections.abc import Iterator

from aptl_mcp_common.errors import ConfigError

from ..sensors.events import Event
from .linking import Key

_BATCH_SIZE = 250

KeyedEvent = tuple[Event, list[Key]]
"""An event, and the parts of red's commands that it holds."""


class Spool:
    """A list of events on disk. The file has no name, and is gone once it is closed."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by close()
        self._batches: list[tuple[float, int, int]] = []
        """The time of each batch's earliest event, and the batch's position and size in the file."""
        self._unwritten: list[KeyedEvent] = []

    def append(self, event: Event, keys: list[Key]) -> None:
        self._unwritten.append((event, keys))
        if len(self._unwritten) < _BATCH_SIZE:
            return
        batch, self._unwritten = self._unwritten, []
        data = marshal.dumps([(tuple(event), keys) for event, keys in batch])
        try:
            self._batches.append((min(one.time for one, _ in batch), self._file.seek(0, 2), len(data)))
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise ConfigError(
                f"Cannot keep the alerts in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a "
                "folder with more room."
            ) from None

    def events(self, before: float = float("inf")) -> Iterator[KeyedEvent]:
        """Yield at least all the events that are earlier than `before`."""
        for earliest, position, size in self._batches:
            if earliest < before:
                self._file.seek(position)
                yield from [(Event._make(row), keys) for row, keys in marshal.loads(self._file.read(size))]
        yield from self._unwritten

    def close(self) -> None:
        self._file.close()
