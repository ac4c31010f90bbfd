"""Works out what a few programs print, since a shell or a loop may read it."""

import base64
import re
from collections.abc import Sequence
from contextlib import suppress

from ...spellings import WILDCARD
from .expansion import MAX_VALUES, counted, unescape
from .shell import Shell

_CONVERSION = re.compile(r"%(?:%|[-+ #\d.]*+[a-zA-Z])")
_ECHO_FLAGS = re.compile(r"-[neE]+")
_NUMBER = re.compile(r"-?\d{1,9}")


def output_of(program: str, arguments: Sequence[str], shell: Shell, stdin: str | None) -> str:
    """Return a program's output, in which `WILDCARD` stands for what is not known."""
    match program:
        case "echo":
            return _echo(arguments)
        case "printf" if arguments:
            return _printf(*(arguments[1:] if arguments[0] == "--" and arguments[1:] else arguments))
        case "tee":
            return stdin or WILDCARD
        case "cat" if list(arguments) in ([], ["-"]):
            return stdin or WILDCARD
        case "base64" if stdin and list(arguments) in (["-d"], ["--decode"]) and WILDCARD not in stdin:
            with suppress(ValueError):
                return base64.b64decode(stdin).decode("ascii")
        case "seq" if 1 <= len(arguments) <= 3 and all(map(_NUMBER.fullmatch, arguments)):
            *start, last = map(int, arguments)
            first, step = [*start, 1, 1][:2]
            return "".join(f"{one}\n" for one in counted(first, last, step or 1))
        case "pwd":
            return f"{shell.folder}\n"
        case "whoami" if shell.user:
            return f"{shell.user}\n"
        case "which" if len(arguments) == 1:
            return f"{WILDCARD}/{arguments[0]}\n"
    return WILDCARD


def _echo(arguments: Sequence[str]) -> str:
    count = next((n for n, one in enumerate(arguments) if not _ECHO_FLAGS.fullmatch(one)), len(arguments))
    flags, text = "".join(arguments[:count]), " ".join(arguments[count:])
    return (unescape(text) if "e" in flags else text) + ("" if "n" in flags else "\n")


def _printf(template: str, *values: str) -> str:
    if len(values) > MAX_VALUES:
        return WILDCARD
    unused = list(values)[::-1]

    def fill(conversion: re.Match[str]) -> str:
        if conversion[0] == "%%":
            return "%"
        value = unused.pop() if unused else ""
        return {"%s": value, "%d": value, "%b": unescape(value)}.get(conversion[0], WILDCARD)

    text = _CONVERSION.sub(fill, unescape(template))
    while 0 < len(unused) < len(values):
        text += _CONVERSION.sub(fill, unescape(template))
    return text
