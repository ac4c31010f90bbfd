"""Prints untrusted text safely, by escaping the control characters that a terminal would act on."""

import json

import click

from ..util.text import printable


def say(text: object, *, err: bool = False) -> None:
    """Print a line to stdout, or to stderr if `err` is true, with control characters escaped."""
    click.echo(printable(str(text)).encode(), err=err)  # as UTF-8, whatever the locale


def say_json(value: object) -> None:
    """Print a value as indented JSON."""
    say(json.dumps(value, indent=2, ensure_ascii=False))
