"""Renders a debrief for people and for other tools. Each function takes a `Report` and returns text."""

from .attire import as_attire
from .data import as_csv, as_json
from .navigator import as_navigator_layer
from .page import as_html
from .summary import as_summary

__all__ = ["as_attire", "as_csv", "as_html", "as_json", "as_navigator_layer", "as_summary"]
