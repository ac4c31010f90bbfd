"""Knows where common programs take a password on their command line."""

import re
from collections.abc import Iterator

OPENING_QUOTE = r"""(?:\\?(?P<quote>["']))?"""
"""Every pattern that finds a credential has this once, and ends where the credential begins.

If it looks ahead to a group named `value`, the credential ends with that group.
"""

_USER = r"""[^\s"':%;&|]{0,100}"""
_ACCOUNT = r"[\w./\\$-]{1,100}"
_DOMAIN_ACCOUNT = rf"[\w.-]{{1,100}}+/{_ACCOUNT}"
_REST_OF_COMMAND = r"""(?>(?:[^;&|\n"'\\]|\\.|'[^'\n]*'|"[^"\n]*"|["'])*)"""
_ECHO = r"\b(?:echo|printf)(?: -[ne]+| '%s(?:\\n)?')? ++"
_ECHOED_WORD = r"""[^|\n]{1,200}\| *+(?:sudo ++)?"""
_SUDO_READS_STDIN = r"sudo(?: -[a-zA-Z]{1,5}){0,3} -[a-zA-Z]{0,5}S"
_LOGIN_READS_STDIN = r"(?:passwd|kinit)\b|su [^|;&\n]{0,100}-c |[^|;&\n]{1,200}--password-stdin"
_IMPACKET = (
    r"impacket-\w+|(?:(?:ps|wmi|smb|at|dcom)exec|(?:mssql|smb)client|secretsdump|lookupsid"
    r"|Get(?:UserSPNs|NPUsers|ADUsers)|getTGT|getST)\.py"
)


def _option(letter: str, *long_names: str) -> str:
    """Match an option up to its value. The letter may follow other letters, as in `-sku`."""
    long_forms = "".join(f"|--{name}[ =]++" for name in long_names)
    return rf"\s(?:-{letter}[ \t]*+|-[a-zA-Z]{{1,5}}{letter} ++{long_forms})(?!-)"


def _user_and(separator: str, user: str = _USER) -> str:
    """Match a user's name and the separator after it. A quote may open before either the name or the rest."""
    before_a_quote = rf"""(?P<user>["']?{user}["']?{separator}(?=["']))?"""
    return f"{before_a_quote}{OPENING_QUOTE}(?(user)|{user}{separator})"


# The same letter is a port or a path to most programs, so a pattern applies only to the programs beside it.
_BY_PROGRAM = {
    "(?i:curl)": _option("[uU]", "user", "proxy-user") + _user_and(":"),
    "https?|xh": _option("a", "auth") + _user_and(":"),
    "sqlmap": rf"\s--(?:auth|proxy)-cred[ =]{_user_and(':')}",
    "lftp": rf"{_option('u')}{OPENING_QUOTE}[\w.@-]{{1,100}},",
    "sshpass": rf"(?<=sshpass)(?>(?:[\s\\]++-(?:v|P *+\S++))*)[\s\\]++-p *{OPENING_QUOTE}",
    "hydra|medusa|nxc|netexec|crackmapexec|cme|evil-winrm|smbmap|enum4linux(?:-ng)?|bloodhound-python|certipy"
    "|rdesktop|mongo(?:sh|dump|restore)?|(?:docker|podman|registry|az|oc) login|useradd|usermod"
    "|cqlsh|(?i:psexec(?:64)?)": (rf"\s-p *(?!-){OPENING_QUOTE}"),
    "nxc|netexec|crackmapexec|cme|evil-winrm": rf"\s(?:-H|--hash) +{OPENING_QUOTE}",
    "(?:mysql|mariadb)(?:-?(?:dump|admin|import|show|check))?|7z[ar]?|(?:un)?rar": rf"\s-p{OPENING_QUOTE}",
    "sqlcmd|sqsh|ipmitool|(?:un)?zip|mosquitto_[ps]ub|gobuster": rf"\s-P *{OPENING_QUOTE}",
    "ldap(?:search|add|modify|delete|whoami|passwd)": rf"{_option('w')}{OPENING_QUOTE}",
    "snmp(?:bulk)?(?:walk|get|set)": rf"\s-[AX] *{OPENING_QUOTE}",
    "ssh-keygen": rf"\s-[NP] *{OPENING_QUOTE}",
    "keytool": rf"\s-(?:src|dest)?(?:store|key)pass +{OPENING_QUOTE}",
    "sqlplus": rf"\s{OPENING_QUOTE}\w{{1,100}}/",
    "redis-cli": rf"{_option('a')}{OPENING_QUOTE}",
    "plink|pscp|psftp|putty": rf"\s-pw +{OPENING_QUOTE}",
    "smbclient|rpcclient|smbget|winexe|net (?:rpc|ads)": _option("U", "user") + _user_and("%"),
    "[xw]freerdp3?|cmdkey": rf"\s/p(?:ass)?:{OPENING_QUOTE}",
    "openssl": rf"\s{OPENING_QUOTE}pass:",
    "htpasswd": rf"(?<=htpasswd) +-[a-zA-Z]{{0,5}}b[a-zA-Z]{{0,5}} +\S+ +\S+ +{OPENING_QUOTE}",
    "(?i:net user)": rf"(?i)(?<=user) +[^\s/]+ +(?![/*]){OPENING_QUOTE}",
    "(?i:net use)": rf"""(?i)\s(?:"?\\\\|/u(?:ser)?:)\S++ ++(?![/*>]|\d>|"?\\){OPENING_QUOTE}""",
    "(?i:schtasks)": rf"(?i)\s/r?p +(?![/*]){OPENING_QUOTE}",
    "(?i:ConvertTo-SecureString)": rf"(?i)(?:(?<=SecureString)|\s-String) ++(?!-){OPENING_QUOTE}",
    _SUDO_READS_STDIN: rf"<<< *{OPENING_QUOTE}",
}
_IMPACKET_LOGINS = [
    rf"""\s{_user_and(":", _ACCOUNT)}(?=(?P<value>[^\s"'`;&|(]{{1,200}})["']?@)""",  # user:password@host
    rf"\s{_user_and(':', _DOMAIN_ACCOUNT)}(?![^\s@]{{0,200}}@)",  # domain/user:password
    rf"\s-hashes +{OPENING_QUOTE}",
]
_LOGINS = [*_BY_PROGRAM.items(), *((_IMPACKET, pattern) for pattern in _IMPACKET_LOGINS)]
# These passwords are piped to the program, so they come before its name.
_PIPED = {
    "sudo|su|passwd|kinit|login": (
        rf"{_ECHO}{OPENING_QUOTE}(?={_ECHOED_WORD}(?:{_SUDO_READS_STDIN}|{_LOGIN_READS_STDIN}))"
    ),
    "chpasswd": rf"{_ECHO}{_user_and(':')}(?={_ECHOED_WORD}chpasswd)",
}


def _program(names: str) -> str:
    return rf"(?<![\w-])(?:{names})(?i:\.exe)?(?![\w:/-])"


# A lab's hosts and containers often have a program's name, as in `nmap mysql -p3306`.
_NOT_A_HOST = r"(?<!@)(?<!\bssh )(?<!--name )"
_SCAN = rf"\b(?:nmap|masscan) {_REST_OF_COMMAND}"


# Patterns are compiled on first use, and then kept by `re`. Compiling them all would slow the start.
_ANY_PROGRAM = _program("|".join([*_BY_PROGRAM, _IMPACKET, *_PIPED]))


def login_passwords(text: str) -> Iterator[re.Match[str]]:
    """Yield a match for each password that a known program is given. The password begins at its end."""
    if (" " not in text and "\t" not in text) or not (
        programs := " ".join({*re.findall(_ANY_PROGRAM, text)})
    ):
        return
    for names, pattern in _LOGINS:
        if re.search(_program(names), programs):
            commands = f"{_SCAN}|{_NOT_A_HOST}{_program(names)}({_REST_OF_COMMAND})"
            for command in re.finditer(commands, text, re.DOTALL):
                if command[1]:
                    yield from re.compile(pattern).finditer(text, *command.span(1))
    if "|" in text:
        for pattern in _PIPED.values():
            yield from re.finditer(pattern, text)
