"""Keeps the lab's secrets, and the folders of the instructor's machine, out of a pack."""

import os.path
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from aptl_mcp_common.redaction.secrets import REDACTED, TOKEN_PREFIX, Secrets

from ..sensors.sources import Source

_encode = msgspec.json.Encoder(enc_hook=str).encode
_TOKEN = re.compile(rf"{TOKEN_PREFIX}[\w-]{{43}}")
_FOLDER = re.compile(r"(?<![\w:/.])(?:[A-Za-z]:)?(?:[/\\][^/\\\n]{1,255}(?=[/\\]))+[/\\]")


def without_folders(message: str) -> str:
    """Return one of our messages with each absolute path of this machine cut down to its last part."""

    def cut(found: re.Match[str]) -> str:
        # A name may hold spaces, so the match can run on into the sentence. The longest real folder counts.
        folder = found[0]
        while not os.path.isdir(folder):  # noqa: PTH112 - Path.is_dir raises for a forbidden or long name
            if (parent := os.path.dirname(folder.rstrip("/\\"))) == os.path.dirname(parent):  # noqa: PTH120
                return found[0]
            folder = parent
        return without_folders(found[0][len(folder) :].lstrip("/\\"))

    return _FOLDER.sub(cut, message)


class Scrubber:
    """Hides our access tokens and the secrets of the sources' configs, wherever a sensor logged one."""

    def __init__(self, sources: Iterable[Source]) -> None:
        configs = [one.config for one in sources if one.config]
        self._secrets = Secrets.union(own for one in configs for own in (one.secrets, one.variable_secrets))

    def line(self, value: object) -> bytes:
        """Return a value as a line of JSON."""
        encoded = _encode(value)
        text = encoded.decode()
        if TOKEN_PREFIX in text or self._secrets.found_in(text):
            encoded = _encode(self._within(msgspec.json.decode(encoded)))
        return encoded + b"\n"

    def _within(self, value: Any) -> Any:
        if isinstance(value, str):
            # A password such as `admin` stays: in a log it names an account, and verdicts rest on that.
            return _TOKEN.sub(REDACTED, self._secrets.redact(value, lambda word: False))
        if isinstance(value, list):
            return list(map(self._within, value))
        if isinstance(value, dict):
            return {self._within(key): self._within(item) for key, item in value.items()}
        return value
