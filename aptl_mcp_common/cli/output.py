"""Prints untrusted text safely, by escaping the control characters that a terminal would act on."""

import json
import os
import sys
from functools import partial

import click

from ..text.cleaning import printable


def say(text: object, *, err: bool = False) -> None:
    """Print a line to stdout, or to stderr if `err` is true, with control characters escaped.

    If the line cannot be written, as when a pipe's reader has gone, the command still does all its work.
    It fails when it ends.
    """
    try:
        click.echo(printable(str(text)).encode(), err=err)  # as UTF-8, whatever the locale
    except OSError as error:
        if not (context := click.get_current_context(silent=True)):
            raise
        _discard_output(err=err)
        context.find_root().call_on_close(partial(_fail_unless_failing, error))


def say_or_stop(text: str) -> None:
    """Print one of many lines, for a command that has nothing left to do once no one reads them."""
    try:
        click.echo(printable(text).encode())
    except OSError as error:
        _discard_output(err=False)
        raise _failure(error) from None


def say_json(value: object) -> None:
    """Print a value as indented JSON."""
    say(json.dumps(value, indent=2, ensure_ascii=False))


def _discard_output(*, err: bool) -> None:
    """Send a stream nowhere, so that neither a later line nor the flush at exit fails again."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, (sys.stderr if err else sys.stdout).fileno())
    os.close(nowhere)


def _fail_unless_failing(error: OSError) -> None:
    if not sys.exception():
        raise _failure(error)


def _failure(error: OSError) -> Exception:
    if isinstance(error, BrokenPipeError):  # as with `| head`, which needs no message
        return click.exceptions.Exit(1)
    return click.ClickException(f"Cannot write the output: {error.strerror}.")
