"""The parts of a parsed command line.

A word is its text as it was typed, quotes and all. Each command substitution in it is replaced by one
character, `placeholder(n)`, and its script is the command's `substitutions[n]`.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

PLACEHOLDERS = "\ue100-\uf8ff"
"""The range of private-use characters that stand for substitutions."""


class Redirect(NamedTuple):
    """A redirection. A here-document has the operator `<<`, or `<<'` if its text is not expanded."""

    operator: str
    word: str


class Simple(NamedTuple):
    """One program with its arguments, after any assignments."""

    words: Sequence[str]
    redirects: Sequence[Redirect] = ()
    substitutions: Sequence["Script"] = ()
    is_plain: bool = False
    """Whether the words have nothing to expand or to unquote."""


class Group(NamedTuple):
    """Commands that run together. A `branch` may not run at all, and a `loop` any number of times."""

    kind: Literal["braces", "subshell", "background", "branch", "loop"]
    body: "Script"


class For(NamedTuple):
    """A loop that gives a variable each of some words."""

    variable: str
    values: Simple
    body: "Script"


class Function(NamedTuple):
    """The definition of a function."""

    name: str
    body: "Script"


class Redirected(NamedTuple):
    """A compound command, with the redirections that follow it as a command without words."""

    body: "Node"
    redirections: Simple


class Unparsed(NamedTuple):
    """Text that is too long or is not understood, and that may do anything."""


Node = Simple | Group | For | Function | Redirected | Unparsed


class Pipeline(NamedTuple):
    """Commands joined by `|`. The condition is the `&&` or `||` before them, or else empty."""

    condition: str
    stages: list[Node]


Script = list[Pipeline]


def placeholder(number: int) -> str:
    return chr(ord(PLACEHOLDERS[0]) + number)


def script_of(items: Iterable[Node | str]) -> Script:
    """Group commands, and the operators between them, by the shell's precedence."""
    script: Script = []
    operator, start_of_list = "", 0
    for item in items:
        if item == "&":
            script[start_of_list:] = [Pipeline("", [Group("background", script[start_of_list:])])]
        if isinstance(item, str):
            operator = item
            continue
        if operator in ("|", "|&") and script:
            script[-1].stages.append(item)
        elif operator in ("&&", "||"):
            script.append(Pipeline(operator, [item]))
        else:
            start_of_list = len(script)
            script.append(Pipeline("", [item]))
        operator = ""
    return script
