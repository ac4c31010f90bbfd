"""Cleans text from third parties before an agent or a terminal sees it."""

import re
from functools import lru_cache

# Control characters, and characters that a model reads but a person cannot see.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff\ud800-\udfff"
    "\U000e0000-\U000e007f]"
)
_PLAIN = b"\t\n" + bytes(range(0x20, 0x7F))
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@lru_cache(maxsize=1024)  # most strings in a CVE record are short and recur in many other records
def clean_text(text: str | None) -> str:
    """Return the text on one line, with invisible characters removed and whitespace collapsed."""
    return " ".join(_INVISIBLE.sub("", text or "").split())


def printable(text: str) -> str:
    """Replace control characters with JSON-style escapes, so that JSON text keeps its meaning."""
    # A report has megabytes, and its plain ASCII is dropped ten times as fast as it is searched.
    rest = text.encode(errors="surrogatepass").translate(None, _PLAIN).decode(errors="surrogatepass")
    if not _CONTROLS.search(rest):
        return text
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
