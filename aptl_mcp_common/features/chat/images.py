"""Keeps an answer from making a chat page load anything by itself.

Text in the lab can tell the model to write an image whose URL holds lab data. A page would send that data
out as soon as it showed the answer. One added space turns such markup into a plain link or plain text.
"""

import re

_ACTIVE_TAGS = (
    "applet|audio|base|bgsound|body|embed|fencedframe|form|frame|frameset|html|iframe|image|img|input|link"
    "|math|meta|object|picture|portal|script|source|style|svg|track|video"
)
_ACTIVE_ATTRIBUTES = r"style|on\w+|src\w*|background|poster|data|ping|\w*action|is|lowsrc|dynsrc"
_MAX_TAG_CHARS = 200
# A tag stays only if it is plainly inert, so that XML in an answer, such as a detection rule, is unchanged.
# It must be on one line, because Markdown may take a `>` that starts a line for a quotation.
_INERT_TAG = (
    rf"(?=[^<>\r\n]{{1,{_MAX_TAG_CHARS}}}>)(?!(?:{_ACTIVE_TAGS})[\s/>])"
    rf"""(?:[^=<>]*|\w+(?: +(?!(?:{_ACTIVE_ATTRIBUTES})=)\w+=(?:"[^"<>]*"|'[^'<>]*'))+ */?)>"""
)
_OPENING = re.compile(rf"!(?=\[)|<(?=[a-z])(?!{_INERT_TAG})", re.IGNORECASE | re.ASCII)
_UNFINISHED_OPENING = re.compile(r"(?:!|<(?:[a-zA-Z][^<>\r\n]*)?)\Z")


def without_images(text: str) -> str:
    """Return the text with a space after the `!` of each Markdown image and the `<` of each active tag."""
    return _OPENING.sub(r"\g<0> ", text)


class ImageFilter:
    """Applies `without_images` to a text that arrives in pieces, wherever the pieces are cut."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, piece: str) -> str:
        """Return what can be shown now. An ending that may begin an image is held back."""
        text = self._held + piece
        unfinished = _UNFINISHED_OPENING.search(text, max(0, len(text) - _MAX_TAG_CHARS - 1))
        cut = unfinished.start() if unfinished else len(text)
        self._held = text[cut:]
        return without_images(text[:cut])

    def flush(self) -> str:
        """Return what was held back, at the end of the text."""
        held, self._held = self._held, ""
        return without_images(held)
