"""The dialect of cmd.exe.

A frame writes the command to a batch file, and runs that file with an empty stdin. If the command were
typed at the prompt, an unclosed block or a program that reads stdin would consume what we send next.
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
_UNSUPPORTED_CHARACTER = re.compile(r"[\0\r\x1a]")
_SPECIAL = re.compile(r'[\^&|<>()"]')
_SPECIAL_OR_NAME = re.compile(rf"{_SPECIAL.pattern}|(?<=%).")
# A piece has at most one %, so the prompt expands nothing in it. Blanks, quotes and = stay with the piece
# before them, because `set /p` drops them from the start of its text.
_PIECE = re.compile(r'%[^%]{0,900}[\s"=]*|[^%]{1,900}[\s"=]*')
_REFERENCE = re.compile(r"(%([A-Za-z_][\w.#$-]*(?:\(x86\))?)(?::[^%]+)?%)|%")
_LOOP_VARIABLE = re.compile(r"%(\w) +in *\(", re.IGNORECASE)
_ERRORLEVEL = re.compile("%errorlevel%", re.IGNORECASE)
_TESTS_LAST_CODE = re.compile(r"\s*@?if +(not +)?errorlevel ", re.IGNORECASE)
_COMPUTED_VARIABLES = {"__aptl_code", "cd", "date", "errorlevel", "random", "time"}


class Cmd(ShellFormatter):
    """The formatter for cmd.exe. Its setup makes the shell and its programs print in `code_page`."""

    def __init__(self, code_page: int = 65001) -> None:
        self._code_page = code_page

    def quote(self, text: str) -> str:
        """Quote one argument of a program, for a one-line command. cmd cannot quote a line break."""
        return _literal(list2cmdline([text]))

    def change_folder(self, path: str) -> str:
        return "cd /d " + _literal(f'"{path}"')

    def frame(self, command: str, token: str) -> str:
        """Wrap `command` in a frame. One line follows the prompt's rules; several follow a batch file's."""
        first, *rest = _lines_of(command)
        first = _ERRORLEVEL.sub(_LAST_CODE, first)
        writing = [*_write_script([first, *rest])] if rest else [*_write_as_at_prompt(first)]
        if self._code_page == 65001 and not command.isascii():
            # cmd decodes its stdin a byte at a time, so the file is written in code page 437,
            # which preserves every byte.
            writing = [_use_code_page(437), *writing, _use_code_page(65001)]
        # Most built-in commands leave ERRORLEVEL unchanged, so it is set before the command runs.
        set_initial_code = (
            f'"%ComSpec%" /d /c exit {_LAST_CODE} <nul' if _TESTS_LAST_CODE.match(first) else "(call )"
        )
        return _as_input(
            *writing,
            *_print_marker(token, "B"),
            set_initial_code,
            f"{_FILE} <nul & echo off",
            'set "ERRORLEVEL=0" & set "ERRORLEVEL="',  # a variable of that name would hide the code
            'set "__aptl_code=%ERRORLEVEL%"',
            "if not defined __aptl_file exit %__aptl_code%",
            f"del {_FILE} >nul 2>&1",
            *_print_marker(token, f'E{_LAST_CODE} "%CD%"'),
        )

    def setup(self, token: str) -> str:
        """Return the text that prepares a new shell.

        It is sent to an outer cmd that has delayed expansion on. That one starts the session's own cmd,
        and reports its exit code when it ends.
        """
        ending = "& ".join(_print_marker(token, "X!ERRORLEVEL!"))
        return _as_input(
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
            *_print_marker(token, 'S "%CD%"'),
        )

    def _assignment(self, name: str, value: str) -> str:
        return "set " + _literal(f'"{name}={value}"')


def _literal(text: str) -> str:
    if "\n" in text or _UNSUPPORTED_CHARACTER.search(text):
        raise ValueError("cmd cannot quote a line break, Ctrl-Z or NUL")
    return _SPECIAL_OR_NAME.sub(r"^\g<0>", text)


def _lines_of(command: str) -> list[str]:
    lines = _LINE_END.split(command.strip("\r\n"))
    if any(map(_UNSUPPORTED_CHARACTER.search, lines)):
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
    """Yield commands that write `line` to the batch file, so that it means what it would at the prompt.

    The prompt keeps every % that names no variable. A batch file keeps such a % only if it is doubled.
    """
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
    """Yield commands that append `text` to the batch file's last line."""
    if text.startswith((" ", "\t", '"', "=")):
        text = f"%9{text}"  # %9 expands to nothing, and stops `set /p` from dropping the first character
    for piece in _PIECE.findall(text):
        yield f'>>{_FILE} <nul set /p ^"__aptl_unused={_escaped(piece)}^"'


def _escaped(text: str) -> str:
    return _SPECIAL.sub(r"^\g<0>", text)


def _use_code_page(number: int) -> str:
    return f'"%SystemRoot%\\system32\\chcp.com" {number} <nul >nul 2>&1'


def _print_marker(token: str, message: str) -> list[str]:
    """Return commands that print a marker on both streams. The caret keeps their echo from matching."""
    return [f"{redirection}echo:\x1e^{token}{message}\x1f" for redirection in (">&2 ", "")]


def _as_input(*lines: str) -> str:
    return "".join(f"{line}\r\n" for line in lines)
