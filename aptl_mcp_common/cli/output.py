"""Prints untrusted text safely, by escaping the control characters that a terminal would act on."""

import json
import re

import click

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Replace control characters with JSON-style escapes, so that JSON text keeps its meaning."""
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def say(text: object, *, err: bool = False) -> None:
    """Print a line to stdout, or to stderr if `err` is true, with control characters escaped."""
    click.echo(printable(str(text)).encode(), err=err)  # as UTF-8, whatever the locale


def say_json(value: object) -> None:
    """Print a value as indented JSON."""
    say(json.dumps(value, indent=2, ensure_ascii=False))
