"""Renders a debrief for people and for other tools. Each `as_` function takes a `Report` and returns text."""

from pathlib import Path

from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.files.writing import replace_file

from .data import as_attire, as_csv, as_json, as_navigator_layer
from .page import as_html
from .summary import as_summary

__all__ = ["as_attire", "as_csv", "as_html", "as_json", "as_navigator_layer", "as_summary", "save"]


def save(path: Path, text: str) -> None:
    """Write a rendered debrief, or raise `ConfigError`."""
    try:
        if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
            path.write_text(f"{text}\n", encoding="utf-8")
        else:
            replace_file(path.resolve(), f"{text}\n")
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None
