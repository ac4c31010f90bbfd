"""Renders a debrief for people and for other tools. Each `as_` function takes a `Report` and returns text."""

from .data import as_csv, as_grades, as_json
from .exports import as_attire, as_navigator_layer
from .page import as_html
from .saving import save, save_handouts
from .summary import as_summary

__all__ = [
    "as_attire",
    "as_csv",
    "as_grades",
    "as_html",
    "as_json",
    "as_navigator_layer",
    "as_summary",
    "save",
    "save_handouts",
]
