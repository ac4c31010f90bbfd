"""Records a session as asciicast v2, which `asciinema play` replays."""

import codecs
import json
import os
import re
import time

from ...channels.base import Target
from ...channels.recording_ids import fresh_id
from ...errors import ToolError
from ...record.excerpts import MAX_ARGUMENT_CHARACTERS, redacted_ends
from ...redaction.secrets import Secrets
from ...util.files import create_private, state_folder
from ...util.logs import logger

SWITCH = "APTL_RECORD_SESSIONS"
MAX_OUTPUT_BYTES = 64 * 2**20
MAX_SECRET_CHARACTERS = 8192
"""All output is searched for each line of secret input, while other calls wait."""


def sessions_are_recorded() -> bool:
    return os.environ.get(SWITCH, "").strip().lower() not in ("", "0", "false", "no", "off")


class Cast:
    """What a terminal would have shown: each command after a prompt, then its output. Input is left out."""

    def __init__(self, caller: str, session_id: str, target: Target) -> None:
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self._path = state_folder() / "casts" / caller / f"{stamp}-{fresh_id(session_id)}.cast"
        self._began = time.monotonic()
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._secrets = Secrets()
        self._secret_lines: set[str] = set()
        self._held = ""
        self._size = 0
        self._shows_output = True
        self._at_line_start = True
        header = {
            "version": 2,
            "width": target.columns,
            "height": target.rows,
            "timestamp": int(time.time()),
            "title": f"{caller}: {session_id} on {target.user}@{target.address}",
        }
        self._descriptor: int | None = None
        try:
            self._descriptor = create_private(self._path)
            self._write(header)
        except OSError as error:
            self._stop()
            raise ToolError(
                f"The session cannot be recorded ({error.strerror}), so it was not opened."
            ) from None

    def command(self, text: str) -> None:
        self._release_held()
        lines = redacted_ends(self._secrets.redact(text), MAX_ARGUMENT_CHARACTERS).rstrip("\n").split("\n")
        # Shown and not obeyed, or a command could wipe itself from the replay.
        shown = (re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda c: repr(c[0])[1:-1], one) for one in lines)
        self._show(("" if self._at_line_start else "\r\n") + "$ " + "\r\n> ".join(shown) + "\r\n")

    def output(self, data: bytes) -> None:
        if not self._shows_output:
            return
        text = self._secrets.redact(self._held + self._decode(data))
        # The rest of a secret may come with the next read.
        cut = min((_where_it_may_begin(line, text) for line in self._secret_lines), default=len(text))
        self._held = text[cut:]
        self._show(text[:cut])
        if self._size > MAX_OUTPUT_BYTES:
            self._end_output(f"The recording has reached {MAX_OUTPUT_BYTES // 2**20} MiB.")

    def plain_output(self, data: bytes) -> None:
        """Output whose lines end as in a file."""
        self.output(data.replace(b"\n", b"\r\n"))

    def add_secret_input(self, typed: str) -> None:
        """Redact this input, should a program print it back."""
        lines = self._secret_lines.union(filter(str.strip, typed.splitlines()))
        if sum(map(len, lines)) <= MAX_SECRET_CHARACTERS:
            self._secret_lines = lines
            self._secrets.add(*lines)
        elif self._shows_output:
            self._end_output("The recording cannot redact so much secret input.")

    def close(self) -> None:
        self._release_held()
        self._stop()

    def _end_output(self, why: str) -> None:
        self._shows_output, self._held = False, ""
        self._show(f"\r\n[{why} It goes on with commands alone.]\r\n")

    def _release_held(self) -> None:
        held, self._held = self._held, ""
        self._show(held)

    def _show(self, text: str) -> None:
        if not text:
            return
        self._at_line_start = text.endswith("\n")
        try:
            self._write([round(time.monotonic() - self._began, 6), "o", text])
        except OSError as error:
            logger.error("The recording %s ends early: %s.", self._path, error.strerror)
            self._stop()

    def _write(self, value: object) -> None:
        if self._descriptor is not None:
            self._size += os.write(self._descriptor, json.dumps(value).encode() + b"\n")

    def _stop(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


def _where_it_may_begin(secret: str, text: str) -> int:
    """The first place from which the text's end is a start of the secret."""
    starts = range(max(0, len(text) - len(secret) + 1), len(text))
    return next((start for start in starts if secret.startswith(text[start:])), len(text))
