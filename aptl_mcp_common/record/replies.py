"""Makes the excerpts of replies that `--record-replies` keeps."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ..redaction.secrets import Secrets
from .excerpts import bounded_redacted_ends

MAX_REPLY_CHARACTERS = 2000
# Every excerpt is searched for every line of its caller's secret input, often on the event loop.
MAX_SECRET_LINES = 200
MAX_SECRET_CHARACTERS = 8192
TOO_MUCH_SECRET_INPUT = "[not recorded: this caller has sent more secret input than can be redacted]"


class ReplyExcerpts:
    """Cuts and redacts replies. It remembers each caller's secret input, which any later reply may echo."""

    def __init__(self) -> None:
        self._secret_lines: defaultdict[str, set[str]] = defaultdict(set)
        self._secrets: defaultdict[str, Secrets] = defaultdict(Secrets)
        self._callers_over_limit: set[str] = set()

    def note_concealed(self, caller: str, sent: Mapping[str, Any], recorded: Mapping[str, Any]) -> None:
        """Remember each text that a caller sent, and that its tool kept out of the record."""
        for key, text in sent.items():
            if isinstance(text, str) and recorded.get(key) != text:
                self._add_secret_input(caller, text)

    async def excerpt(self, caller: str, reply: str) -> str:
        if caller in self._callers_over_limit:
            return TOO_MUCH_SECRET_INPUT
        with self._secrets[caller].activate():
            return await bounded_redacted_ends(reply, MAX_REPLY_CHARACTERS)

    def _add_secret_input(self, caller: str, text: str) -> None:
        lines = self._secret_lines[caller].union(text[: MAX_SECRET_CHARACTERS + 1].splitlines())
        size = max(len(text), sum(map(len, lines)))
        if size > MAX_SECRET_CHARACTERS or len(lines) > MAX_SECRET_LINES:
            self._callers_over_limit.add(caller)
        else:
            self._secret_lines[caller] = lines
            self._secrets[caller].add(*lines)
