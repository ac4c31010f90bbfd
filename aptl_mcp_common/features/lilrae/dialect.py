"""Writes commands so that the lab's transcript has them as the agent typed them.

The lab hides the secrets in a transcript by their patterns, which any quoting of ours would break. So a
command is sent as a here-document, unless it has something that a terminal would alter.
"""

import re
from collections.abc import Callable

from aptl_mcp_common.channels.markers import new_token
from aptl_mcp_common.shell.dialects.base import script_in
from aptl_mcp_common.shell.dialects.login import quoted_assignment
from aptl_mcp_common.shell.dialects.posix import Bash

MAX_UNCUT_BYTES = 16 * 2**10
"""Longer input may reach the broker cut inside a character, and a chunk that is not UTF-8 fails the seal."""

_NEEDS_ESCAPES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\udc80-\udcff]")
_MAX_LINE_BYTES = 4000  # a Linux terminal drops the rest of a longer line
_MAX_VERBATIM_BYTES = 60_000  # a longer here-document needs a temporary file, and the transcript has no room


class VerbatimBash(Bash):
    """The bash dialect behind the broker."""

    def setup(self, token: str, folder: str | None) -> str:
        return script_in(__package__, "functions.sh") + super().setup(token, folder)

    def _frame(self, command: str, token: str, flags: str) -> str:
        quoted = super()._frame

        def frame(text: str) -> str:
            if not _passes_a_terminal(text):
                return quoted(text, token, flags)
            # The brace closes last, so that a frame which a broken link has cut short runs nothing.
            take = f"\\__aptl_take {token} -{flags} <<\\{token}\n{text}\n{token}\n"
            return f"{{ {take}}} >/dev/null 2>&1{self._run_loaded_command}\n"

        return _safe_to_cut(frame, command)


def verbatim_assignment(command: str) -> str:
    """Return the input of a one-shot, which sets `$__aptl` to its command."""

    def assignment(text: str) -> str:
        if not _passes_a_terminal(text):
            return quoted_assignment(text)
        end = new_token()
        # The dot protects final newlines, which a substitution would drop.
        assign = "__aptl=$(__aptl && echo .) && __aptl=${__aptl%??} || unset __aptl; unset -f __aptl"
        return f"__aptl() {{ cat <<\\{end}\n{text}\n{end}\n}}; {assign}\n"

    return _safe_to_cut(assignment, command)


def may_be_cut(text: str) -> bool:
    return not text.isascii() and len(text.encode(errors="surrogateescape")) > MAX_UNCUT_BYTES


def _passes_a_terminal(text: str) -> bool:
    if _NEEDS_ESCAPES.search(text) or len(data := text.encode()) > _MAX_VERBATIM_BYTES:
        return False
    return max(map(len, data.split(b"\n"))) <= _MAX_LINE_BYTES


def _safe_to_cut(spell: Callable[[str], str], command: str) -> str:
    """Spell a command, and if that is long, do so in ASCII. A dialect writes a surrogate as an escape."""
    if may_be_cut(text := spell(command)):
        return spell(command.encode(errors="surrogateescape").decode("ascii", "surrogateescape"))
    return text
