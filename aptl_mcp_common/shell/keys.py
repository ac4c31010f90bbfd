"""The bytes that a terminal sends for each key."""

from string import ascii_lowercase

from ..errors import ToolError, suggestion

_KEYS = {
    "enter": "\r",
    "tab": "\t",
    "escape": "\x1b",
    "space": " ",
    "backspace": "\x7f",
    "delete": "\x1b[3~",
    "up": "\x1b[A",
    "down": "\x1b[B",
    "right": "\x1b[C",
    "left": "\x1b[D",
    "home": "\x1b[1~",
    "end": "\x1b[4~",
    "page-up": "\x1b[5~",
    "page-down": "\x1b[6~",
    **{f"f{number}": f"\x1b[[{letter}" for number, letter in enumerate("ABCDE", 1)},
    **{f"f{number}": f"\x1b[{code}~" for number, code in enumerate((17, 18, 19, 20, 21, 23, 24), 6)},
    **{f"ctrl-{letter}": chr(code) for code, letter in enumerate(ascii_lowercase + "[\\]^_", 1)},
}
_OTHER_NAMES = {"esc": "escape", "return": "enter", "pageup": "page-up", "pagedown": "page-down"}


def key_text(name: str) -> str:
    """Names are taken as people write them: `Ctrl-C`, `ctrl+c`, `C-c`, `^C`, `ArrowUp`."""
    plain = name.strip().lower().replace("+", "-").replace(" ", "-").removeprefix("arrow").lstrip("-")
    for prefix in ("^", "c-", "control-", "ctrl_"):
        if plain.startswith(prefix) and plain != prefix:
            plain = f"ctrl-{plain.removeprefix(prefix)}"
    if text := _KEYS.get(_OTHER_NAMES.get(plain, plain)):
        return text
    if len(name) == 1:
        return name
    raise ToolError(f"There is no key named {name[:40]}.{suggestion(plain, _KEYS)} Nothing was sent.")
