"""Records a session as asciicast v2, which `asciinema play` replays."""

import asyncio
import codecs
import errno
import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ...channels.base import Target
from ...channels.recording_ids import fresh_id
from ...concurrency.budgets import RateLimit
from ...concurrency.workers import run_in_worker, run_on_loop
from ...errors import ToolError
from ...files.writing import create_private, state_folder
from ...logs import logger
from ...record import switches
from ...record.excerpts import MAX_ARGUMENT_CHARACTERS, MAX_CHARACTERS_ON_LOOP, redacted_ends
from ...redaction.commands import credentials_in, redact_text
from ...redaction.secrets import Secrets, active_secrets
from ...tool import RecordingPosition
from .screen import after_prompt

MAX_OUTPUT_BYTES = 64 * 2**20
MAX_CALLER_BYTES = 2**30
MAX_PROCESS_BYTES = 8 * 2**30
"""How much output all recordings may take at once. This allowance and each caller's refill in a day."""
# All output is searched for each line of secret input, and that blocks the event loop.
MAX_SECRET_LINES = 200
MAX_SECRET_CHARACTERS = 8192
MAX_SECRETS_PER_READ = 5000
_MIN_TYPED_CREDENTIAL = 4  # a shorter one would match ordinary output

_TOO_MUCH_SECRET_INPUT = "The recording cannot redact so much secret input."
RETRY_SECONDS = 1.0
"""How often a gap's mark is tried while no output comes. The session may end before there is room."""
_MAX_EVENT_CHARACTERS = 2**18  # so that no line is too long to be read back


def _daily_allowance(size: int) -> RateLimit:
    return RateLimit(per_second=size / (24 * 3600), burst=size)


_process_allowance = _daily_allowance(MAX_PROCESS_BYTES)
_caller_allowances: defaultdict[str, RateLimit] = defaultdict(lambda: _daily_allowance(MAX_CALLER_BYTES))


def sessions_are_recorded() -> bool:
    return switches.is_on(switches.SESSIONS)


class Cast:
    """The recording of one session, or of one command outside a session, in an asciicast file.

    It shows each command after a prompt, followed by its output. Input to a running command is not recorded.
    """

    def __init__(self, caller: str, session_id: str, target: Target) -> None:
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self._name = f"casts/{caller}/{stamp}-{fresh_id(session_id)}.cast"
        self._began = time.monotonic()
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._credentials = Secrets.union([active_secrets(), target.secrets])
        self._secret_input = Secrets()
        self._secret_lines: set[str] = set()
        self._pending = ""
        self._allowances = (_caller_allowances[caller], _process_allowance)
        self._records_output = True
        self._at_line_start = True
        header = {
            "version": 2,
            "width": target.columns,
            "height": target.rows,
            "timestamp": int(time.time()),
            "title": f"{caller}: {session_id} on {target.user}@{target.address}",
        }
        self._ended = False
        try:
            self._file = CastFile(state_folder() / self._name, header, self._seconds, self._allowances)
        except OSError as error:
            raise ToolError(
                f"The shell cannot be recorded ({error.strerror}), so it was not started. Tell the "
                "server's operator."
            ) from None

    def position(self) -> RecordingPosition:
        """Return the present place in the recording. Whatever is recorded next comes after it."""
        return RecordingPosition(self._name, self._seconds())

    async def bounded_redacted(self, command: str) -> str:
        """Return a command as the recording shows it. Only the part that is kept is searched for secrets."""
        arguments = command, self._credentials, self._secret_input
        if len(command) <= MAX_CHARACTERS_ON_LOOP:
            return await run_on_loop(_redacted, *arguments)
        return await run_in_worker(_redacted, *arguments, lane="quick")

    def redacted_command(self, redacted: str) -> None:
        """Record a command that `bounded_redacted` has returned, as if it had been typed at a prompt."""
        self._flush_pending()
        self._write_output(("" if self._at_line_start else "\r\n") + after_prompt(redacted) + "\r\n")

    def output(self, data: bytes) -> None:
        """Record output from a terminal, with any secret input redacted."""
        if not self._records_output:
            return
        text = self._pending + self._decode(data)
        if sum(map(text.count, self._secret_lines)) > MAX_SECRETS_PER_READ:
            self._stop_recording_output(_TOO_MUCH_SECRET_INPUT)
            return
        text = self._secret_input.redact(text)
        # Text that may be the start of a secret is held back, as the rest may arrive in the next read.
        cut = min((_partial_secret_start(line, text) for line in self._secret_lines), default=len(text))
        self._pending = text[cut:]
        self._write_output(text[:cut])
        if self._file.size > MAX_OUTPUT_BYTES:
            self._stop_recording_output(f"The recording has reached {MAX_OUTPUT_BYTES // 2**20} MiB.")
        elif any(allowance.available <= 0 for allowance in self._allowances):
            self._stop_recording_output("Recordings have used up their daily allowance.")

    def plain_output(self, data: bytes) -> None:
        """Record output whose lines end in LF, rather than a terminal's CRLF."""
        self.output(data.replace(b"\n", b"\r\n"))

    def add_secret_input(self, typed: str) -> None:
        """Redact this input from the recording if a program prints it."""
        if not self._add_secrets(typed.splitlines()) and self._records_output:
            self._stop_recording_output(_TOO_MUCH_SECRET_INPUT)

    def add_typed_input(self, typed: str) -> None:
        """Redact the credentials in ordinary input from the recording, since a terminal echoes them."""
        found = credentials_in(typed[:MAX_SECRET_CHARACTERS])
        self._add_secrets(value for value in found if len(value) >= _MIN_TYPED_CREDENTIAL)

    def close(self) -> None:
        self._flush_pending()
        self._ended = True

    def _seconds(self) -> float:
        return round(time.monotonic() - self._began, 6)

    def _add_secrets(self, added: Iterable[str]) -> bool:
        """Add lines that are redacted from the output, and return whether they fit within the limits."""
        lines = self._secret_lines.union(filter(str.strip, added))
        if fit := len(lines) <= MAX_SECRET_LINES and sum(map(len, lines)) <= MAX_SECRET_CHARACTERS:
            self._secret_input.add(*lines - self._secret_lines)
            self._secret_lines = lines
        return fit

    def _stop_recording_output(self, reason: str) -> None:
        self._records_output, self._pending = False, ""
        self._write_output(f"\r\n[{reason} From here on, it records commands alone.]\r\n")

    def _flush_pending(self) -> None:
        pending, self._pending = self._pending, ""
        self._write_output(pending)

    def _write_output(self, text: str) -> None:
        if not text or self._ended:
            return
        self._at_line_start = text.endswith("\n")
        self._file.write(text)


def _redacted(command: str, credentials: Secrets, secret_input: Secrets) -> str:
    with credentials.activate():
        return redacted_ends(
            command, MAX_ARGUMENT_CHARACTERS, lambda part: redact_text(secret_input.redact(part))
        )


def _partial_secret_start(secret: str, text: str) -> int:
    """Return where an incomplete `secret` begins at the end of `text`, or the text's length if none does."""
    starts = range(max(0, len(text) - len(secret) + 1), len(text))
    return next((start for start in starts if secret.startswith(text[start:])), len(text))


class CastFile:
    """An asciicast v2 file that outlasts a full disk, and says where it has a gap.

    `clock` gives the seconds since the recording began. The file is opened for each write, since a class
    can have more sessions than the process has descriptors.

    Raises:
        OSError: The file cannot be created.
    """

    def __init__(
        self,
        path: Path,
        header: Mapping[str, object],
        clock: Callable[[], float],
        allowances: Sequence[RateLimit],
    ) -> None:
        self._path = path
        self._header = json.dumps(header).encode() + b"\n"
        self._clock = clock
        self._allowances = allowances
        self.size = 0
        self._gap: str | None = None
        """The start and the cause of a gap that has not been marked yet."""
        self._retry: asyncio.TimerHandle | None = None
        self._create()

    def write(self, text: str) -> None:
        """Append output. What cannot be written becomes a gap."""
        try:
            if not self._is_whole():
                self._gap = "0.0 s on (its file was removed)"
                self._path.unlink(missing_ok=True)
                self._create()
            if self._gap:
                self._append_output(f"\r\n[The recording has a gap from {self._gap}. It resumes here.]\r\n")
                self._gap = None
            for start in range(0, len(text), _MAX_EVENT_CHARACTERS):
                self._append_output(text[start : start + _MAX_EVENT_CHARACTERS])
        except OSError as error:
            if not self._gap:
                self._gap = f"{self._clock():.1f} s on ({error.strerror})"
                logger.error("The recording %s has a gap: %s.", self._path, error.strerror)
            with suppress(RuntimeError):  # without a loop, only the next output tries again
                self._retry = self._retry or asyncio.get_running_loop().call_later(
                    RETRY_SECONDS, self._mark_gap
                )

    def _mark_gap(self) -> None:
        self._retry = None
        self.write("")

    def _is_whole(self) -> bool:
        """Tell whether the file is still there. An operator may remove or empty it to make room."""
        try:
            return self._path.stat().st_size >= self.size
        except FileNotFoundError:
            return False

    def _create(self) -> None:
        os.close(create_private(self._path))
        self.size = 0
        try:
            self._append(self._header)
        except OSError:
            self._path.unlink()
            raise

    def _append_output(self, text: str) -> None:
        self._append(json.dumps([self._clock(), "o", text]).encode() + b"\n")

    def _append(self, line: bytes) -> None:
        with self._path.open("r+b", buffering=0) as file:
            file.seek(self.size)
            if file.write(line) < len(line):
                file.truncate(self.size)  # a player refuses a file whose last line is cut short
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self.size += len(line)
        for allowance in self._allowances:
            allowance.spend(len(line))
