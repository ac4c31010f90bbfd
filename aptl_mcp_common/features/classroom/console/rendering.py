"""Renders the pages. Whatever a template prints is escaped, and its control characters are made visible."""

import json
import re
import unicodedata
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from aptl_mcp_common import plugins
from aptl_mcp_common.record.latest import recording_of
from aptl_mcp_common.text import wording
from aptl_mcp_common.text.catalogue_ids import parse_id
from aptl_mcp_common.text.cleaning import printable

from .state import url

_NOT_PLAIN_ASCII = re.compile(r"[^ -~]")
# Python counts these as printable, but they draw nothing: fillers, the blank Braille cell and selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def packages() -> list[str]:
    """Return the packages that have templates and static files: this one, and each section's."""
    return [__package__, *(section.package() for section in plugins.hooks("console_section"))]


def render(template: str, context: Mapping[str, Any]) -> str:
    return _environment().get_template(template).render(context)


def render_block(template: str, block: str, context: Mapping[str, Any]) -> str | None:
    """Render one block of a template by itself, or return `None` if the template has no such block."""
    loaded = _environment().get_template(template)
    function = loaded.blocks.get(block)
    return "".join(function(loaded.new_context(dict(context)))) if function else None


def reveal(text: str, exact: bool = False) -> Markup:
    """Return text as HTML, with a label in place of each character that cannot be seen.

    `exact` also marks line breaks, and every character beyond ASCII, which may imitate one within it.
    """

    def shown(match: re.Match[str]) -> str:
        character = match[0]
        code = f"U+{ord(character):04X}"
        if character == "\n":
            return '<span class="line-break"></span>\n' if exact else character
        if character == "\t" and not exact:
            return character
        if not character.isprintable() or _BLANK.match(character):
            return f'<mark class="invisible">{code}</mark>'
        if exact:
            return (
                f'<mark class="unusual" title="{code} {unicodedata.name(character, "")}">{character}</mark>'
            )
        return character

    return Markup(_NOT_PLAIN_ASCII.sub(shown, str(escape(text))))


def with_code(message: str) -> Markup:
    """Return a message as HTML, with what it has between backticks as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(printable(message)))))


def as_text(value: object) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def gist(arguments: object) -> str:
    """Return what a call did in a few words: its command or input, or else all of its arguments."""
    if not isinstance(arguments, dict):
        return as_text(arguments)
    if "command" in arguments:
        return as_text(arguments["command"])
    return "  ".join(f"{key}={as_text(value)}" for key, value in arguments.items() if value is not None)


def as_utc(time: datetime | str | float) -> datetime:
    if isinstance(time, str):
        time = datetime.fromisoformat(time)
    return time.astimezone(UTC) if isinstance(time, datetime) else datetime.fromtimestamp(time, UTC)


def minutes_and_seconds(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(int(seconds), 60))


def _finalize(value: object) -> object:
    return printable(value) if type(value) is str else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in packages()]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters = (reveal, with_code, as_text, gist, as_utc, minutes_and_seconds, recording_of, parse_id)
    environment.filters.update({function.__name__: function for function in filters})
    icons = {name: path for one in plugins.hooks("console_section") for name, path in one.icons.items()}
    environment.globals.update(url=url, say=wording, section_icons=icons)
    # A block that is rendered by itself does not see a template's imports, so the macros are global.
    environment.globals["ui"] = environment.get_template("parts.html").module
    return environment
