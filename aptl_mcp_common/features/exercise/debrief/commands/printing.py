"""Works out what a few programs print, since a shell or a loop may read it."""

import base64
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise, takewhile

from ...spellings import WILDCARD
from .expansion import MAX_VALUES, counted, unescape
from .shell import Shell

_CONVERSION = re.compile(r"%(?:%|[-+ #\d.]*+[a-zA-Z])")
_ECHO_FLAGS = re.compile(r"-[neE]+")
_FLAG_OR_NUMBER = re.compile(r"-[nru]|-?\d++")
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
        case "seq":
            return _seq(arguments)
        case "find":
            return "".join(f"{one}\n" for one in found_by(arguments))
        case "ls" if arguments and all("*" in one for one in arguments):
            return "".join(f"{one}\n" for one in arguments)
        case "head" | "tail" | "sort" | "uniq" if stdin and stdin.count("\n") == 1:
            return stdin if all(map(_FLAG_OR_NUMBER.fullmatch, arguments)) else WILDCARD
        case "pwd":
            return f"{shell.folder}\n"
        case "whoami" if shell.user:
            return f"{shell.user}\n"
        case "which" if len(arguments) == 1:
            return f"{WILDCARD}/{arguments[0]}\n"
    return WILDCARD


def find_roots(arguments: Sequence[str]) -> list[str]:
    rest = [one for one in arguments if one not in ("-H", "-L", "-P")]
    return list(takewhile(lambda one: not one.startswith(("-", "(", "!")), rest)) or ["."]


def found_by(arguments: Sequence[str]) -> list[str]:
    """Return a pattern of the paths that `find` finds in each of its folders."""
    names = [name for flag, name in pairwise(arguments) if flag == "-name"]
    is_by_name = len(names) == 1 and {"-o", "-or", "!", "-not"}.isdisjoint(arguments)
    name = names[0].lstrip("*") if is_by_name else ""
    return [f"{root.rstrip('/')}/{WILDCARD}{name}" for root in find_roots(arguments)]


def _seq(arguments: Sequence[str]) -> str:
    numbers = [one for one in arguments if one != "-w"]
    if not (1 <= len(numbers) <= 3 and all(map(_NUMBER.fullmatch, numbers))):
        return WILDCARD
    *start, last = map(int, numbers)
    first, step = [*start, 1, 1][:2]
    width = max(map(len, numbers)) if "-w" in arguments else 0
    return "".join(f"{one}\n" for one in counted(first, last, step or 1, width))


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
