"""Knows where common programs take a password on their command line."""

import re
from collections.abc import Iterator

OPENING_QUOTE = r"""(?:\\?(?P<quote>["']))?"""
"""Every pattern that finds a credential has this once, and ends where the credential begins.

If it looks ahead to a group named `value`, the credential ends with that group.
"""

_USER = r"""[^\s"':%;&|]{0,100}"""
_REST_OF_COMMAND = r"""(?:[^;&|\n"'\\]|\\.|'[^'\n]*'|"[^"\n]*"|["'])*+"""
_ECHO = r"\b(?:echo|printf)(?: -[ne]+| '%s(?:\\n)?')? +"
_ECHOED_WORD = r"""[^|\n]{1,200}\| *(?:sudo +)?"""


def _option(letter: str, *long_names: str) -> str:
    """Match an option up to its value. The letter may follow other letters, as in `-sku`."""
    long_forms = "".join(f"|--{name}[ =]+" for name in long_names)
    return rf"\s(?:-{letter} *|-[a-zA-Z]{{1,5}}{letter} +{long_forms})(?!-)"


# The same letter is a port or a path to most programs, so a pattern applies only to the programs beside it.
_BY_PROGRAM = {
    "curl": rf"{_option('[uU]', 'user', 'proxy-user')}{OPENING_QUOTE}{_USER}:",
    "https?|xh": rf"{_option('a', 'auth')}{OPENING_QUOTE}{_USER}:",
    "lftp": rf"{_option('u')}{OPENING_QUOTE}[\w.@-]{{1,100}},",
    "sshpass": rf"(?<=sshpass)(?: +-v)? +-p *{OPENING_QUOTE}",
    "hydra|medusa|nxc|netexec|crackmapexec|cme|evil-winrm|smbmap|enum4linux(?:-ng)?|bloodhound-python|certipy"
    "|rdesktop|mongo(?:sh|dump|restore)?|(?:docker|podman|registry|az|oc) login|useradd|usermod": (
        rf"\s-p *(?!-){OPENING_QUOTE}"
    ),
    "(?:mysql|mariadb)(?:-?dump|-?admin)?|7z[ar]?|(?:un)?rar": rf"\s-p{OPENING_QUOTE}",
    "sqlcmd|sqsh|ipmitool|(?:un)?zip|mosquitto_[ps]ub": rf"\s-P *{OPENING_QUOTE}",
    "ldap(?:search|add|modify|delete|whoami|passwd)": rf"{_option('w')}{OPENING_QUOTE}",
    "redis-cli": rf"{_option('a')}{OPENING_QUOTE}",
    "plink|pscp|psftp|putty": rf"\s-pw +{OPENING_QUOTE}",
    "smbclient|rpcclient|smbget|winexe|net (?:rpc|ads)": rf"{_option('U', 'user')}{OPENING_QUOTE}{_USER}%",
    "[xw]freerdp3?|cmdkey": rf"\s/p(?:ass)?:{OPENING_QUOTE}",
    "openssl": rf"\s{OPENING_QUOTE}pass:",
    "htpasswd": rf"(?<=htpasswd) +-[a-zA-Z]{{0,5}}b[a-zA-Z]{{0,5}} +\S+ +\S+ +{OPENING_QUOTE}",
    "net user": rf"(?<=user) +[^\s/]+ +(?![/*]){OPENING_QUOTE}",
    "ConvertTo-SecureString": rf"(?<=String) +(?!-){OPENING_QUOTE}",
    r"impacket-\w+|(?:ps|wmi|smb|at|dcom)exec\.py|(?:secretsdump|mssqlclient|smbclient)\.py": (
        rf"""\s{OPENING_QUOTE}[\w./\\$-]{{1,100}}:(?=(?P<value>[^\s"'`;&|(]{{1,200}})["']?@)"""
    ),
    r"sudo -[a-zA-Z]{0,5}S": rf"<<< *{OPENING_QUOTE}",
}
# These passwords are piped to the program, so they come before its name.
_PIPED = {
    "sudo|passwd": rf"{_ECHO}{OPENING_QUOTE}(?={_ECHOED_WORD}(?:sudo -\w*S|passwd\b))",
    "chpasswd": rf"{_ECHO}{OPENING_QUOTE}{_USER}:(?={_ECHOED_WORD}chpasswd)",
}


def _program(names: str) -> str:
    return rf"(?<![\w-])(?:{names})(?:\.exe)?(?![\w:/-])"


# Patterns are compiled on first use, and then kept by `re`. Compiling them all would slow the start.
_ANY_PROGRAM = _program("|".join([*_BY_PROGRAM, *_PIPED]))


def login_passwords(text: str) -> Iterator[re.Match[str]]:
    """Yield a match for each password that a known program is given. The password begins at its end."""
    if " " not in text or not (programs := " ".join({*re.findall(_ANY_PROGRAM, text)})):
        return
    for names, pattern in _BY_PROGRAM.items():
        if re.search(_program(names), programs):
            for command in re.finditer(f"{_program(names)}({_REST_OF_COMMAND})", text, re.DOTALL):
                yield from re.compile(pattern).finditer(text, *command.span(1))
    if "|" in text:
        for pattern in _PIPED.values():
            yield from re.finditer(pattern, text)
