"""Recording ids, and the `APTL_*` environment variables that carry them to the target.

APTL's Kali container records every channel, in a file that it names after the recording id.
"""

import re
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import BinaryIO, NamedTuple

from ..errors import ToolError
from ..files.writing import make_private_folder, state_folder
from ..record.trace_context import given_trace_id, read_trace_context, trace_context_path

MAX_ID_LENGTH = 128
_USED_ID_SLOTS = 2**20
_SAFE_ID = re.compile(r"(?!.*\.\.)[A-Za-z0-9_][A-Za-z0-9._-]*")


class Recording(NamedTuple):
    """The two names under which the target files its capture of a channel."""

    run_id: str | None
    id: str


_collected: ContextVar[list[Recording] | None] = ContextVar("collected_recordings", default=None)


@contextmanager
def collecting_recordings() -> Iterator[list[Recording]]:
    """Yield a list that gets the recording of each channel that the block, or a task that it starts, opens.

    A session opens further channels long after the block, whenever it needs a new shell.
    """
    recordings: list[Recording] = []
    token = _collected.set(recordings)
    try:
        yield recordings
    finally:
        _collected.reset(token)


def is_safe_id(text: object) -> bool:
    """Return whether the target can safely use `text` as a file name."""
    return isinstance(text, str) and len(text) <= MAX_ID_LENGTH and bool(_SAFE_ID.fullmatch(text))


def check_session_id(session_id: str) -> None:
    """Raise `ToolError` unless the session id can serve as a recording id."""
    if not is_safe_id(session_id):
        raise ToolError(
            f"A session_id may have at most {MAX_ID_LENGTH} letters, digits, dots, dashes and underscores. "
            "It must not start with a dot or a dash, or contain two dots in a row."
        )


def fresh_id(prefix: str) -> str:
    """Return the prefix with a random suffix, within `MAX_ID_LENGTH`."""
    suffix = f"-{secrets.token_hex(6)}"
    return prefix[: MAX_ID_LENGTH - len(suffix)] + suffix


def reserve_recording_id(wanted: str, scope: str = "") -> str:
    """Return `wanted` if it was never used in `scope`, even before a restart, or else add a random suffix.

    Using an id twice would overwrite the first recording. The used ids are kept as one byte for each hash,
    so the file never passes 1 MiB. An id that shares its hash with another only gets a needless suffix.
    """
    from filelock import FileLock  # slow to import, and only a session needs it

    path = state_folder() / "used-session-ids"
    with suppress(OSError):  # which includes finding the lock taken
        make_private_folder(path.parent)
        with FileLock(f"{path}.lock", blocking=False):
            path.touch(0o600)
            with path.open("r+b") as slots:
                _absorb_folder_of_ids(slots)
                if _take_slot(slots, scope + wanted):
                    return wanted
    return fresh_id(wanted)


def _take_slot(slots: BinaryIO, recording_id: str) -> bool:
    """Mark an id as used, and return whether it was free."""
    position = slots.seek(zlib.crc32(recording_id.encode(errors="replace")) % _USED_ID_SLOTS)
    was_free = slots.read(1) != b"x"
    slots.seek(position)
    slots.write(b"x")
    return was_free


def _absorb_folder_of_ids(slots: BinaryIO) -> None:
    """Migrate a state folder that has an empty file for each used id."""
    if (folder := state_folder() / "session-ids").is_dir():
        for file in folder.iterdir():
            _take_slot(slots, file.name)
        slots.flush()
        shutil.rmtree(folder)


def recording_variables(recording_id: str) -> dict[str, str]:
    """Return the environment variables that tie a channel to its recording and to the exercise."""
    trace = _trace_id()
    if (collected := _collected.get()) is not None:
        collected.append(Recording(trace, recording_id))
    return {"APTL_SESSION_ID": recording_id} | (
        {"APTL_RUN_ID": trace, "APTL_TRACE_ID": trace} if trace else {}
    )


def _trace_id() -> str | None:
    # The file is read for each channel, because APTL rewrites it when an exercise starts.
    trace = given_trace_id() or read_trace_context(trace_context_path()).get("trace_id")
    return trace if is_safe_id(trace) else None
