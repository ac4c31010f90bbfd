"""cmd.

A frame writes the command to a batch file, and runs that with an empty stdin. Typed at the prompt,
an unclosed block or a program that reads its input would swallow what we send next.
"""

import re
from collections.abc import Iterator
from subprocess import list2cmdline

from .base import ShellFormatter

MAX_LINE = 8191
LIST_PROCESSES = "wmic process get CommandLine,ParentProcessId,ProcessId <nul"

_FILE = '"%__aptl_file%"'
_LAST_CODE = "%__aptl_code%"
_LINE_END = re.compile(r"\r?\n")
_UNTYPABLE = re.compile(r"[\0\r\x1a]")
_SPECIAL = re.compile(r'[\^&|<>()"]')
_SPECIAL_OR_NAME = re.compile(rf"{_SPECIAL.pattern}|(?<=%).")
# With one % at most, the prompt expands nothing. `set /p` would drop a blank, quote or = at the start.
_PIECE = re.compile(r'%[^%]{0,900}[\s"=]*|[^%]{1,900}[\s"=]*')
_REFERENCE = re.compile(r"(%([A-Za-z_][\w.#$-]*(?:\(x86\))?)(?::[^%]+)?%)|%")
_LOOP_VARIABLE = re.compile(r"%(\w) +in *\(", re.IGNORECASE)
_ERRORLEVEL = re.compile("%errorlevel%", re.IGNORECASE)
_TESTS_LAST_CODE = re.compile(r"\s*@?if +(not +)?errorlevel ", re.IGNORECASE)
_COMPUTED_VARIABLES = {"__aptl_code", "cd", "date", "errorlevel", "random", "time"}


class Cmd(ShellFormatter):
    """`code_page` is the one in which cmd and its programs are asked to print."""

    def __init__(self, code_page: int = 65001) -> None:
        self._code_page = code_page

    def quote(self, text: str) -> str:
        """One argument of a program, in a command of one line. cmd has no way to quote a line break."""
        return _literal(list2cmdline([text]))

    def change_folder(self, path: str) -> str:
        return "cd /d " + _literal(f'"{path}"')

    def frame(self, command: str, token: str) -> str:
        """One line is read as at the prompt, and several as a batch file."""
        first, *rest = _lines_of(command)
        first = _ERRORLEVEL.sub(_LAST_CODE, first)
        writing = [*_write_script([first, *rest])] if rest else [*_write_as_at_prompt(first)]
        if self._code_page == 65001 and not command.isascii():
            # cmd decodes its stdin a byte at a time, so the bytes pass through a page that keeps each.
            writing = [_use_code_page(437), *writing, _use_code_page(65001)]
        # Most of cmd's own commands leave the code of an earlier one in place.
        first_code = (
            f'"%ComSpec%" /d /c exit {_LAST_CODE} <nul' if _TESTS_LAST_CODE.match(first) else "(call )"
        )
        return _typed(
            *writing,
            *_mark(token, "B"),
            first_code,
            f"{_FILE} <nul & echo off",
            'set "ERRORLEVEL=0" & set "ERRORLEVEL="',  # a variable of that name would hide the code
            'set "__aptl_code=%ERRORLEVEL%"',
            "if not defined __aptl_file exit %__aptl_code%",
            f"del {_FILE} >nul 2>&1",
            *_mark(token, f'E{_LAST_CODE} "%CD%"'),
        )

    def setup(self, token: str) -> str:
        """For a cmd with delayed expansion. It starts the session's own, and reports the code of its end."""
        ending = "& ".join(_mark(token, "X!ERRORLEVEL!"))
        return _typed(
            "@echo off",
            f'set "__aptl_file=%TEMP%\\aptl-{token}.bat"',
            'set "__aptl_code=0"',
            _use_code_page(self._code_page),
            f"cmd /d /q /e:on /v:off /k rem {token} & {ending}& del {_FILE} >nul 2>&1 & exit",
            "@echo off",
            f">{_FILE} echo:",
            f"if not exist {_FILE} exit",
            f"del {_FILE}",
            f"if defined WINECONFIGDIR {LIST_PROCESSES}",
            *_mark(token, 'S "%CD%"'),
        )

    def _assignment(self, name: str, value: str) -> str:
        return "set " + _literal(f'"{name}={value}"')


def _literal(text: str) -> str:
    if "\n" in text or _UNTYPABLE.search(text):
        raise ValueError("cmd cannot quote a line break, Ctrl-Z or NUL")
    return _SPECIAL_OR_NAME.sub(r"^\g<0>", text)


def _lines_of(command: str) -> list[str]:
    lines = _LINE_END.split(command.strip("\r\n"))
    if any(map(_UNTYPABLE.search, lines)):
        raise ValueError("cmd cannot read Ctrl-Z, NUL or a carriage return inside a line")
    if (longest := max(map(len, lines))) > MAX_LINE:
        raise ValueError(f"cmd reads at most {MAX_LINE} characters a line, and one has {longest}")
    return lines


def _write_script(lines: list[str]) -> Iterator[str]:
    for line in lines:
        if line.count("%") <= 1 and len(line) <= 900:
            yield f">>{_FILE} echo:{_escaped(line)}"
        else:
            yield from _append(line)
            yield f">>{_FILE} echo:"


def _write_as_at_prompt(line: str) -> Iterator[str]:
    """The prompt keeps every % that names no variable. A batch file does so only if it is doubled."""
    loop_variables = set(_LOOP_VARIABLE.findall(line))
    written = position = 0
    while found := _REFERENCE.search(line, position):
        reference, name = found.groups()
        yield from _append(line[written : found.start()])
        if not reference or name in loop_variables:
            yield from _append("%")
            written, position = found.start(), found.start() + 1
            continue
        if name.lower() in _COMPUTED_VARIABLES:
            yield from _append(reference)
        else:
            doubling = [f"if not defined {name} {step}" for step in _append("%")]
            yield from (*doubling, *_append(reference), *doubling)
        written = position = found.end()
    yield from _write_script([line[written:]])


def _append(text: str) -> Iterator[str]:
    """Add text to the file's last line."""
    if text.startswith((" ", "\t", '"', "=")):
        text = f"%9{text}"  # an argument that is not there
    for piece in _PIECE.findall(text):
        yield f'>>{_FILE} <nul set /p ^"__aptl_unused={_escaped(piece)}^"'


def _escaped(text: str) -> str:
    return _SPECIAL.sub(r"^\g<0>", text)


def _use_code_page(number: int) -> str:
    return f'"%SystemRoot%\\system32\\chcp.com" {number} <nul >nul 2>&1'


def _mark(token: str, message: str) -> list[str]:
    """On both streams. The caret keeps an echo of this from being a marker."""
    return [f"{redirection}echo:\x1e^{token}{message}\x1f" for redirection in (">&2 ", "")]


def _typed(*lines: str) -> str:
    return "".join(f"{line}\r\n" for line in lines)
