"""Lists the recordings of a state folder, and draws their frames. These functions run in a worker."""

import json
from collections import deque
from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.files.lines import LimitError, numbered_lines
from aptl_mcp_common.record.reading import Filter, lines_from_end

from .frames import Frame, Terminal

NO_SUCH_RECORDING = "There is no such recording in the state folder."
MAX_FILE_BYTES = 2**30
MAX_LINE_BYTES = 4 * 2**20
MAX_FRAMES = 400
"""The most frames in one reply. The player asks for the next ones as it goes."""
_FRAME_SECONDS = 0.04
_BYTES_BEFORE_SEEK = 2**20
"""How much earlier output is drawn to find what the screen showed at a moment."""
_MAX_BYTES_PER_REPLY = 2**21
_MAX_SIDE = 1000


@dataclass(frozen=True, kw_only=True)
class Recording:
    """The facts about one asciicast file."""

    name: str
    """Its path in the state folder, as the record gives it."""
    caller: str
    title: str
    began: datetime
    seconds: float
    columns: int
    rows: int
    first_command: str

    def overlaps(self, since: datetime | None, until: datetime | None) -> bool:
        # Its beginning is known only to the second.
        ended = self.began + timedelta(seconds=self.seconds + 1)
        return not ((since and ended < since) or (until and self.began >= until))


class Selection(NamedTuple):
    """A page of the recordings that pass a filter's callers and times, and have its text."""

    filter: Filter
    with_text: Set[str]
    """The recordings that have the text in a call. Any other must have it in its name."""
    offset: int
    limit: int


def select(state: Path, selection: Selection) -> list[Recording]:
    """Return the selected recordings, newest first. Damaged ones are left out."""
    wanted = selection.filter
    by_caller = replace(
        wanted, since=None, until=None, text=None, servers=(), tools=(), sessions=(), outcomes=()
    )
    folders = [one for one in state.glob("casts/*/") if by_caller.matches({"caller": one.name}, datetime.min)]
    paths = sorted((path for one in folders for path in one.glob("*.cast")), key=lambda path: path.name)
    names = (path.relative_to(state).as_posix() for path in reversed(paths))
    if text := wanted.text:
        names = (
            name
            for name in names
            if name in selection.with_text or text.search(name[len("casts/") : -len(".cast")])
        )
    found = (one for one in _described(state, names) if one.overlaps(wanted.since, wanted.until))
    return list(islice(found, selection.offset, selection.offset + selection.limit))


def _described(state: Path, names: Iterator[str]) -> Iterator[Recording]:
    for name in names:
        with suppress(ToolError):
            yield describe(state, name)


def describe(state: Path, name: str) -> Recording:
    """Return the facts about a recording, or raise `ToolError` if there is none of that name."""
    try:
        path = (state / name).resolve()
        if path.suffix != ".cast" or not path.is_relative_to((state / "casts").resolve()):
            raise FileNotFoundError
        if path.stat().st_size > MAX_FILE_BYTES:
            raise LimitError(f"it is larger than the limit of {MAX_FILE_BYTES:,} bytes")
        with path.open("rb") as file:
            header = json.loads(file.readline(2**16))
            first_output = _output_of(file.readline(2**16))
        if not (0 < header["width"] <= _MAX_SIDE and 0 < header["height"] <= _MAX_SIDE):
            raise ValueError
        return Recording(
            name=name,
            caller=path.parent.name,
            title=str(header.get("title", path.stem)),
            began=datetime.fromtimestamp(header.get("timestamp", 0), UTC),
            seconds=next((time for time, _ in _timed(lines_from_end(path))), 0),
            columns=int(header["width"]),
            rows=int(header["height"]),
            first_command=first_output[2:].replace("\r\n> ", "\n") if first_output.startswith("$ ") else "",
        )
    except OSError:
        raise ToolError(NO_SUCH_RECORDING) from None
    except LimitError as error:
        raise _past_a_limit(error) from None
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        raise ToolError("This file is not an asciicast v2 recording, or its first line is damaged.") from None


def screen_at(state: Path, name: str, seconds: float) -> list[str]:
    """Return the styled rows that a recording shows at a moment."""
    frame = frames_from(state, name, seconds, 1)["frames"][0][1]
    return [row for number, row in frame["rows"].items() if number >= frame["top"]]


def frames_from(state: Path, name: str, start: float, limit: int = MAX_FRAMES) -> dict[str, Any]:
    """Return the screen at `start` and the frames that follow it, each as its time and its changes."""
    recording = describe(state, name)
    terminal, frame = Terminal(recording.columns, recording.rows), Frame()
    frames: list[tuple[float, dict[str, Any]]] = []
    time = frame_end = start
    size, has_more = 0, False

    def add_frame() -> None:
        nonlocal frame
        before, frame = frame, terminal.frame()
        frames.append((time, frame.changes_since(before)))

    with (state / name).open("rb") as file:
        for event_time, line in _events_for(start, _timed(_lines(file))):
            if event_time > frame_end:
                add_frame()
                if has_more := len(frames) >= limit or size > _MAX_BYTES_PER_REPLY:
                    break
                frame_end = event_time + _FRAME_SECONDS
            time = max(time, event_time)
            size += len(line) if frames else 0
            _draw(terminal, line)
        else:
            add_frame()
    return {"frames": frames, "has_more": has_more, "seconds": recording.seconds}


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    try:
        yield from (line for _, line in numbered_lines(file, MAX_LINE_BYTES))
    except LimitError as error:
        raise _past_a_limit(error) from None


def _past_a_limit(error: LimitError) -> ToolError:
    return ToolError(f"This recording cannot be played: {error}.")


def _timed(lines: Iterator[bytes]) -> Iterator[tuple[float, bytes]]:
    """Yield the lines that are events, with their times. Parsing only the time makes seeking fast."""
    for line in lines:
        with suppress(ValueError):
            if 0 <= (time := float(line[1 : line.index(b",")])) < 10**9:
                yield time, line


def _events_for(start: float, events: Iterator[tuple[float, bytes]]) -> Iterator[tuple[float, bytes]]:
    """Leave out the events that lie far before `start`."""
    kept: deque[tuple[float, bytes]] = deque()
    size = 0
    for event in events:
        kept.append(event)
        if event[0] > start:
            break
        size += len(event[1])
        while size - len(kept[0][1]) > _BYTES_BEFORE_SEEK:
            size -= len(kept.popleft()[1])
    return chain(kept, events)


def _draw(terminal: Terminal, line: bytes) -> None:
    output = _output_of(line).encode(errors="replace")
    while output:
        output = terminal.feed(output)


def _output_of(line: bytes) -> str:
    with suppress(ValueError, RecursionError):  # the last line may still be being written
        match json.loads(line):
            case [_, "o", str(text)]:
                return text
    return ""
