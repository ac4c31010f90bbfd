"""Splits a line of cmd or PowerShell into commands. A backslash is an ordinary character in both."""

import re
import shlex

from ...spellings import WILDCARD
from .syntax import Node, Redirect, Script, Simple, Unparsed, script_of

_CMDLET = r"(?:Get|Set|New|Remove|Add|Invoke|Start|Stop|Test|Copy|Move|Out|Write|Select|Resolve|Import)-[A-Z]"
_POWERSHELL = re.compile(rf"^(?:[(& \t]*+{_CMDLET}|[ \t]*+\$\w++ = |[^'\n]*?\$[Ee]nv:\w)", re.MULTILINE)
_QUOTED = re.compile(r"""'[^']*+'|"[^"]*+\"""")
_WINDOWS_WORD = re.compile(r"(?<![\w\\])(?:[A-Za-z]:|HK[A-Z_]++:?|\.\.?|~|%\w++%|\\\\[\w.$-]++)\\(?![\\\s])")
_WINDOWS_PROGRAM = re.compile(
    r'\s*+(?:"[A-Za-z]:\\|[^\s/]*?\.(?:exe|bat|cmd|ps1)\b|(?:cmd|copy|del|dir|icacls|move|net|powershell|reg'
    r"|runas|sc|schtasks|type|wmic|xcopy)\s)",
    re.IGNORECASE,
)
_POSIX_START = re.compile(r"\s*+(?:(?:ssh|sshpass|sudo|bash|sh|for|while|if)\s|\w++=)|.*<<", re.DOTALL)

_REDIRECT = r"(?P<redirect>[\d*]?>>?(?:&\d)?|<)"
_CMD_TOKEN = re.compile(
    rf'{_REDIRECT}|(?P<operator>&&|\|\||[|&\n])|(?P<word>(?>(?:"[^"]*+"?|\^.|[^\s&|<>"])+))', re.DOTALL
)
_POWERSHELL_TOKEN = re.compile(
    rf"""\#[^\n]*+|{_REDIRECT}|(?P<operator>&&|\|\||[|;\n(){{}}])
       |(?P<word>(?>(?:"(?>(?:`.|[^"])*)"?|'[^']*+'?|`.|[^\s&|<>;(){{}}"'])+))""",
    re.VERBOSE | re.DOTALL,
)
_CMD_PART = re.compile(r'(?P<unknown>%\w++%)|\^(?P<escaped>.)|"')
_POWERSHELL_PART = re.compile(r"""'(?P<escaped>[^'"]*+)'|(?P<unknown>\$(?:env:)?\w++)|["`]""")
_ASSIGNED = re.compile(r"(?<![^\s;({])\$[\w:]++\s*+=(?!=)")


def windows_shell_of(line: str) -> str | None:
    """Return `cmd` or `powershell` if a line can hardly be meant for a POSIX shell."""
    if (not line.islower() or "$" in line) and _POWERSHELL.search(line) and not _POSIX_START.match(line):
        return "powershell"
    if "\\" not in line or _POSIX_START.match(line):
        return None
    unquoted = _QUOTED.sub("", line)
    if not (_WINDOWS_PROGRAM.match(line) or _WINDOWS_WORD.search(unquoted)):
        return None
    return "powershell" if ";" in unquoted or "'" in re.sub('"[^"]*+"', "", line) else "cmd"


def parse_windows(line: str, shell: str) -> Script:
    """Return the commands of a line, with their words quoted as those of a POSIX shell."""
    is_cmd = shell == "cmd"
    items: list[Node | str] = []
    words: list[str] = []
    redirects: list[Redirect] = []
    redirection = None
    for token in (_CMD_TOKEN if is_cmd else _POWERSHELL_TOKEN).finditer(f"{line}\n"):
        if token["word"]:
            word = shlex.quote((_CMD_PART if is_cmd else _POWERSHELL_PART).sub(_value, token[0]).strip("\n"))
            if redirection:
                redirects.append(Redirect(redirection, word))
            elif words or is_cmd or not (token[0] == "=" or _ASSIGNED.match(line, token.start())):
                words.append(word)
            if not is_cmd and "$(" in token[0]:
                items.append(Unparsed())
        elif token["operator"]:
            items += [Simple(words, redirects), token[0] if token[0] in ("&&", "||", "|") else ";"]
            words, redirects = [], []
        redirection = token["redirect"] if "&" not in token[0] else None
    return script_of([*items, Simple(words, redirects)])


def _value(part: re.Match[str]) -> str:
    return WILDCARD if part["unknown"] else part["escaped"] or ""
