"""Translates key names into the characters that a terminal sends for them."""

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
_ALIASES = {"esc": "escape", "return": "enter", "pageup": "page-up", "pagedown": "page-down"}


def key_text(name: str) -> str:
    """Return what a key sends. Common spellings work: `Ctrl-C`, `ctrl+c`, `C-c`, `^C`, `ArrowUp`."""
    normalised = name.strip().lower().replace("+", "-").replace(" ", "-").removeprefix("arrow").lstrip("-")
    for prefix in ("^", "c-", "control-", "ctrl_"):
        if normalised.startswith(prefix) and normalised != prefix:
            normalised = f"ctrl-{normalised.removeprefix(prefix)}"
    if text := _KEYS.get(_ALIASES.get(normalised, normalised)):
        return text
    if len(name) == 1:
        return name
    raise ToolError(
        f"There is no key named {name[:40]}.{suggestion(normalised, _KEYS)} Nothing was sent. "
        "Use a name such as ctrl-c, enter, up or f1, and pass ordinary characters as text."
    )
