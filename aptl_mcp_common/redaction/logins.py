"""Knows where common programs take a password: among their arguments, or on their input."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

from .urls import password_before_host
from .words import Command, Span, Word, value_span

_Rule = Callable[[Sequence[Word]], Iterator[Span]]
"""Takes the words after a program's name, and yields its passwords."""

_MAX_PROGRAMS = 6
"""How many known programs are looked for in one command, as in `sshpass … ssh HOST sudo mysql …`."""
_SCANNERS = ("nmap", "masscan")
_RUN_A_PROGRAM = ("sudo", "ssh", "sshpass", "docker", "podman", "kubectl", "chroot")
_TAKES_A_HOST = ("ssh", "--name")
"""A lab's hosts and containers often have a program's name, as in `ssh mysql -p2222`."""


@dataclass(frozen=True)
class _Option:
    """An option whose value is the rest of its word, or else the next word."""

    pattern: str
    """Matches the start of the word. It is compiled on first use, which keeps the start quick."""
    after: str = ""
    """Matches what comes before the password in the value, such as a user's name."""
    is_attached: bool = False
    """Whether the option prompts for the password if it stands alone."""

    def __call__(self, words: Sequence[Word]) -> Iterator[Span]:
        option, before = re.compile(self.pattern).match, re.compile(self.after).match
        for index, word in enumerate(words):
            if not (found := option(word.text)):
                continue
            value, start = word, found.end()
            if start == word.length and not self.is_attached and index + 1 < len(words):
                value, start = words[index + 1], 0
                if _is_option(value):
                    continue
            if user := before(value.text, start):
                yield value_span(value, user.end())


def _letter(letter: str, *long_names: str, after: str = "") -> _Option:
    """Return an option that may also follow other letters, as in `-sku`."""
    long_forms = "".join(rf"|--{name}(?:=|\Z)" for name in long_names)
    return _Option(rf"-{letter}|-[a-zA-Z]{{1,5}}{letter}\Z{long_forms}", after)


def _operand(number: int, *, after: str = "", flag: str = "") -> _Rule:
    """Return the rule for the nth word that is no option.

    The words are counted from one that matches `after`. If `flag` is set, some word must match it too.
    """

    def rule(words: Sequence[Word]) -> Iterator[Span]:
        operands = (word for word in words if not _is_option(word) and not _is_switch(word))
        if flag and not any(re.fullmatch(flag, word.text) for word in words):
            return
        if after and not any(re.fullmatch(after, word.text) for word in operands):
            return
        yield from (value_span(word) for word in islice(operands, number - 1, number) if word.text != "*")

    return rule


def _sshpass(words: Sequence[Word]) -> Iterator[Span]:
    """Read only its own options, since the `-p` of the command that it runs is a port."""
    count = 0
    while count < len(words) and _is_option(words[count]):
        if words[count].text == "-p" and count + 1 < len(words):
            yield value_span(words[count + 1])
        elif words[count].text.startswith("-p"):
            yield value_span(words[count], len("-p"))
        count += 2 if words[count].text in ("-p", "-P", "-f", "-d") else 1


def _net(words: Sequence[Word]) -> Iterator[Span]:
    match [word.text.lower() for word in words[:1]]:
        case ["user"]:
            yield from _operand(3)(words)
        case ["use"]:
            yield from _operand(1, after=r"\\.*")(words)
        case ["rpc" | "ads"]:
            yield from _SAMBA_LOGIN(words)


def _login_at_host(words: Sequence[Word]) -> Iterator[Span]:
    """Find `user:password@host`, which has no scheme before it."""
    for word in words:
        user = re.match(r"(?!mailto:)[\w./\\$-]++:(?!//)", word.text)
        if user and (password := password_before_host(word.text, user.end(), word.length)):
            yield value_span(word, *password)


def _domain_login(words: Sequence[Word]) -> Iterator[Span]:
    """Find `domain/user:password`, which has no host after it."""
    for word in words:
        if user := re.match(r"[\w.-]++/[\w.$-]++:", word.text):
            password = password_before_host(word.text, user.end(), word.length)
            yield value_span(word, *password or (user.end(), word.length))


def _key_as_user(words: Sequence[Word]) -> Iterator[Span]:
    """Find `-u KEY:`, by which many services take a key with an empty password."""
    for option, word in pairwise(words):
        if option.text in ("-u", "--user") and re.fullmatch(r"[\w-]{16,}+:", word.text):
            yield value_span(word, 0, word.length - 1)


_USER = "[^:]*+:"
_COOKIES = "(?=[^=]*+=)"  # without `=`, the value is a file
_SAMBA_LOGIN = _letter("U", "user", after="[^%]*+%")
_IMPACKET = (
    "impacket psexec wmiexec smbexec atexec dcomexec mssqlclient smbclient secretsdump lookupsid getuserspns "
    "getnpusers getadusers gettgt getst addcomputer changepasswd dacledit finddelegation mqtt_check netview "
    "rbcd rdp_check reg rpcdump rpcmap sambapipe samrdump wmiquery"
)
# The same letter is a port or a path to most programs, so a rule applies only to the programs beside it.
_RULES: list[tuple[str, _Rule]] = [
    ("curl", _letter("[uU]", "user", "proxy-user", after=_USER)),
    ("curl", _letter("b", after=_COOKIES)),
    ("curl", _letter("E", "cert", after=r"(?>[A-Za-z]:(?=[\\/])|)" + _USER)),
    ("curl", _key_as_user),
    (f"curl wget {_IMPACKET}", _login_at_host),
    ("ffuf wfuzz feroxbuster", _Option(r"-b\Z", _COOKIES)),
    ("gobuster dirb", _Option(r"-c\Z|--cookies(?:=|\Z)", _COOKIES)),
    ("http https xh chisel miniserve", _letter("a", "auth", after=_USER)),
    ("sqlmap", _Option(r"--(?:auth|proxy)-cred(?:=|\Z)", _USER)),
    ("nikto", _Option(r"-id\Z", _USER)),
    ("lftp", _letter("u", after="[^,]*+,")),
    ("sshpass", _sshpass),
    (
        "hydra medusa nxc netexec crackmapexec cme evil-winrm smbmap enum4linux enum4linux-ng "
        "bloodhound-python certipy certipy-ad rdesktop mongo mongosh mongodump mongorestore useradd usermod "
        "cqlsh psexec psexec64 ldapdomaindump login bloodyad coercer airdecap-ng twine choco",
        _Option("-p"),
    ),
    ("nxc netexec crackmapexec cme evil-winrm", _Option(r"-H\Z|--hash(?:=|\Z)")),
    (
        "mysql mysqldump mysqladmin mysqlimport mysqlshow mysqlcheck mariadb mariadb-dump mariadb-admin "
        "mariadb-import mariadb-show mariadb-check 7z 7za 7zr rar unrar",
        _Option("-p", is_attached=True),
    ),
    ("rar", _Option("-hp", is_attached=True)),
    ("mysqladmin nmcli machine", _Option(r"password\Z")),  # `machine` begins a line of .netrc
    ("sqlcmd sqsh ipmitool zip unzip mosquitto_pub mosquitto_sub gobuster agent-auth", _Option("-P")),
    ("ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami ldappasswd", _letter("w")),
    ("snmpwalk snmpget snmpset snmpbulkwalk snmpbulkget", _Option("-[AXc]")),
    ("ssh-keygen", _Option("-[NP]")),
    ("keytool", _Option(r"-(?:src|dest)?(?:store|key)pass\Z")),
    ("openssl", _Option(r"-[kK]\Z")),
    ("sqlplus", _Option(r"\w++/", is_attached=True)),
    ("redis-cli redis-benchmark valkey-cli", _letter("a")),
    ("redis-cli", _Option(r"(?i:auth)\Z")),
    ("plink pscp psftp putty", _Option(r"-pw\Z")),
    ("smbclient rpcclient smbget smbcacls winexe", _SAMBA_LOGIN),
    ("xfreerdp xfreerdp3 wfreerdp cmdkey", _Option("(?i)/p(?:ass|th)?:", is_attached=True)),
    ("htpasswd", _operand(3, flag="-[a-zA-Z]*b[a-zA-Z]*")),
    ("htpasswd", _operand(2, flag="-(?=[a-zA-Z]*n)[a-zA-Z]*b[a-zA-Z]*")),
    ("vault", _operand(1, after="login|unseal")),
    ("wpa_passphrase", _operand(2)),
    ("rabbitmqctl", _operand(2, after="add_user|change_password")),
    ("net", _net),
    (
        "schtasks tasklist taskkill systeminfo driverquery getmac eventcreate",
        _Option(r"(?i)/r?p\Z", "(?![/*])"),
    ),
    ("convertto-securestring", _operand(1)),
    (_IMPACKET, _domain_login),
    (_IMPACKET, _Option(r"-hashes\Z|-aesKey\Z")),
]
_READ_A_PASSWORD = {
    "sudo": "-[a-zA-Z]{0,5}S[a-zA-Z]{0,5}|--stdin",
    "su": "-c",
    "login": "--password-stdin|--with-token",
    "kinit": "",
    "passwd": "",
    "smbpasswd": "",
    "chpasswd": "",
}
"""The programs that read a password from their input, and the option that each needs for that."""
_INPUT_LINE = re.compile(r"(?>(?:[^\\\n]++|\\(?!n))+)|\\n")

_RULES_OF: defaultdict[str, list[_Rule]] = defaultdict(list)
for _names, _rule in _RULES:
    for _name in _names.split():
        _RULES_OF[_name].append(_rule)

PROGRAMS = frozenset([*_RULES_OF, *_READ_A_PASSWORD])
"""The names of the known programs, in lower case and without an ending."""
_TAKE_ARGUMENTS = frozenset(_RULES_OF)
_POSSIBLE_PROGRAM = re.compile(r"(?<![\w-])(?:impacket|[\w-]++(?![:/]))")


def may_hold_a_login(lowered: str) -> bool:
    """Tell quickly whether a text, in lower case, may give a password to a known program."""
    has_input = "<<" in lowered or ("|" in lowered and ("echo" in lowered or "printf" in lowered))
    return not (PROGRAMS if has_input else _TAKE_ARGUMENTS).isdisjoint(_POSSIBLE_PROGRAM.findall(lowered))


def program_name(word: Word) -> str:
    """Return the program that a word would start, as `PROGRAMS` spells it."""
    if (name := word.text[-80:].lower()).isalnum() or "://" in name:
        return name
    if "etc/" in name:  # as in `tee -a /etc/passwd`
        return ""
    name = name.replace("\\", "/").rpartition("/")[2].removesuffix(".exe").removesuffix(".py")
    return "impacket" if name.startswith("impacket-") else name


def login_passwords(command: Command, names: Sequence[str]) -> Iterator[Span]:
    """Yield each password that a known program is given. `names` has the `program_name` of each word.

    A program may stand anywhere among the words, since `sudo`, `ssh` and many others run one.
    """
    seen: set[str] = set()
    for index, name in enumerate(names):
        if (name in _SCANNERS and not seen - {"sudo", "sshpass"}) or len(seen) == _MAX_PROGRAMS:
            return
        if name in PROGRAMS and name not in seen and not (index and names[index - 1] in _TAKES_A_HOST):
            seen.add(name)
            arguments = command.words[index + 1 :]
            for rule in _RULES_OF.get(name, ()):
                yield from rule(arguments)
            if _reads_a_password(name, arguments, is_run=not index or names[0] in _RUN_A_PROGRAM):
                yield from _passwords_in_input(name, command)


def _reads_a_password(name: str, arguments: Sequence[Word], *, is_run: bool) -> bool:
    """Tell whether a program reads a password. With no option to show it, the word could be a file's name."""
    if not (option := _READ_A_PASSWORD.get(name)):
        return is_run and option is not None
    return any(re.fullmatch(option, word.text) for word in arguments[: 4 if name == "sudo" else 9])


def _passwords_in_input(name: str, command: Command) -> Iterator[Span]:
    words = list(command.input)
    if (echo := command.piped_from) and echo.words and program_name(echo.words[0]) in ("echo", "printf"):
        words += (word for word in echo.words[1:] if not re.fullmatch(r"-[neE]+|(?:%s|\\n|:)+", word.text))
    lines = ((word, line) for word in words for line in _INPUT_LINE.finditer(word.text) if line[0] != "\\n")
    # These pass the lines after the password on to the command that they run.
    for word, line in islice(lines, 1 if name in ("sudo", "su") else None):
        user_length = line[0].find(":") + 1 if name == "chpasswd" else 0
        yield value_span(word, line.start() + user_length, line.end())


def _is_option(word: Word) -> bool:
    return word.text.startswith("-") and 0 not in word.quotes


def _is_switch(word: Word) -> bool:
    """Tell whether a word is an option of a Windows program, such as `/add` or `/user:me`."""
    return bool(re.match(r"/(?i:add|del|domain|active|expires|y|[a-z]+:|savecred)[^/]*\Z", word.text))
