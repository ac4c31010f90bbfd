"""Converts between the encoding of a target and UTF-8, which the rest of the engine works in."""

import codecs

from ...channels.sinks import Sink
from ...errors import ToolError


class Transcoder:
    """Passes a target's output on to a sink in UTF-8. Bytes that are not valid pass unchanged."""

    def __init__(self, encoding: str, sink: Sink) -> None:
        self._sink = sink
        try:
            decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
        except LookupError:
            raise ToolError(f"The encoding {encoding!r} is not known.", config_key="encoding") from None
        self._decoder = None if encoding == "utf-8" else decoder

    def write(self, data: bytes) -> None:
        self._sink(self._decoder.decode(data).encode(errors="surrogateescape") if self._decoder else data)

    def flush(self) -> None:
        """Pass on the bytes of an incomplete last character."""
        if self._decoder:
            self._sink(self._decoder.decode(b"", final=True).encode(errors="surrogateescape"))


def encode_for_target(text: str, encoding: str) -> bytes:
    """Encode text that is about to be sent. Raise `ToolError` if the encoding lacks one of its characters."""
    try:
        return text.encode(encoding, "surrogateescape")
    except UnicodeEncodeError as error:
        reason = f"the config's encoding, {encoding}, has no {text[error.start]!r}"
        raise ToolError(f"Nothing was sent: {reason}.") from None


def as_target_bytes(text: str, encoding: str) -> str:
    """Return text that a POSIX formatter quotes as the bytes that `text` has in the target's encoding.

    Quoting must see bytes, not characters: in GBK or Shift JIS, a character's second byte can be a backslash.
    """
    if encoding == "utf-8":
        return text
    return encode_for_target(text, encoding).decode("ascii", "surrogateescape")
