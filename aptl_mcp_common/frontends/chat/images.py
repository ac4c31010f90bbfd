"""Keeps an answer from making a chat page load anything by itself.

Text in the lab can tell the model to write an image whose URL holds lab data. A page would send that data
out as soon as it showed the answer. One added space turns such markup into a plain link or plain text.
"""

import re

_LOADING_TAGS = (
    "img image picture source video audio track iframe frame embed object svg link style script input"
)
_OPENING = re.compile(rf"!(?=\[)|<(?={'|'.join(_LOADING_TAGS.split())})", re.IGNORECASE)
_UNFINISHED_OPENING = re.compile(r"(?:!|<[a-z]{0,6})\Z", re.IGNORECASE)
_LONGEST_OPENING = len("<picture")


def without_images(text: str) -> str:
    """Return the text with a space after the `!` of each Markdown image and the `<` of each loading tag."""
    return _OPENING.sub(r"\g<0> ", text)


class ImageFilter:
    """Applies `without_images` to a text that arrives in pieces, wherever the pieces are cut."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, piece: str) -> str:
        """Return what can be shown now. An ending that may begin an image is held back."""
        text = self._held + piece
        unfinished = _UNFINISHED_OPENING.search(text, max(0, len(text) - _LONGEST_OPENING))
        cut = unfinished.start() if unfinished else len(text)
        self._held = text[cut:]
        return without_images(text[:cut])

    def flush(self) -> str:
        """Return what was held back, at the end of the text."""
        held, self._held = self._held, ""
        return without_images(held)
