"""Which users and groups a program changes, and the files that it changes with them."""

from collections.abc import Sequence

from ...spellings import WILDCARD
from ..options import read_options
from ..programs import letters, names

_LONG_FLAGS = names(
    """
    --comment --expiredate --gecos --gid --groups --home --home-dir --ingroup --login --password --shell --uid
    """
)
_VALUE_FLAGS = {
    "useradd": letters("bcdefgGkKpRsuZ"),
    "usermod": letters("cdefgGlpRsuZ"),
    **dict.fromkeys(names("groupadd groupmod"), letters("gKnpRU")),
    **dict.fromkeys(names("adduser addgroup"), letters("ghGsuk")),
    **dict.fromkeys(names("userdel groupdel deluser delgroup"), letters("R")),
    **dict.fromkeys(names("chpasswd chgpasswd newusers vipw vigr"), letters("cRs")),
    "passwd": letters("inrRwx"),
    "gpasswd": letters("adAMQ"),
    "chage": letters("dEImMRW"),
    "chsh": letters("Rs"),
    "chfn": letters("fhorRw"),
}
_WINDOWS_PROGRAMS = names(
    "net net1 new-localuser set-localuser remove-localuser new-localgroup add-localgroupmember"
)
ACCOUNT_PROGRAMS = _WINDOWS_PROGRAMS | _VALUE_FLAGS.keys()

_QUERIES = {"passwd": ("-S", "--status"), "chage": ("-l", "--list"), "useradd": ("-D",)}
_USER_FILES = ("passwd", "shadow")
_GROUP_FILES = ("group", "gshadow")


def account_changes(
    program: str, arguments: Sequence[str], user: str | None, stdin: str | None
) -> tuple[list[str], list[tuple[str, bool]]]:
    """Return the names of the accounts, and each changed path with whether it is a tree."""
    if program in _WINDOWS_PROGRAMS:
        return _windows_accounts(program, arguments), []
    options = read_options(arguments, _VALUE_FLAGS[program] | _LONG_FLAGS)
    if options.has("--help", *_QUERIES.get(program, ())):
        return [], []
    if program in ("chpasswd", "chgpasswd", "newusers"):
        accounts = [line.partition(":")[0] for line in (stdin or WILDCARD).splitlines() if line]
    else:
        accounts = options.operands or [WILDCARD if program.startswith("vi") else user or WILDCARD]
    if program in ("useradd", "usermod", "gpasswd", "groupmod"):
        others = options.values("-G", "--groups", "-l", "--login", "-a", "-n", "-M")
        accounts += [name for one in others for name in one.split(",") if name]
        accounts += options.values("-d") if program == "gpasswd" else []
    is_group = "group" in program or program in ("gpasswd", "chgpasswd", "vigr")
    tables: Sequence[str] = _GROUP_FILES if is_group else _USER_FILES
    files = []
    if "user" in program:
        tables = (*_USER_FILES, *_GROUP_FILES, "subuid", "subgid")
        home = options.value("-d", "--home", "--home-dir")
        if program == "adduser" or options.has("-m", "--create-home", "-r", "--remove", "--remove-home"):
            files = [(home or f"/home/{accounts[0]}", True), (f"/var/mail/{accounts[0]}", False)]
    # Each table is locked, written under another name, and backed up.
    return accounts, files + [
        (f"/etc/{table}{end}", False) for table in tables for end in ("", "-", "+", f".{WILDCARD}")
    ]


def _windows_accounts(program: str, arguments: Sequence[str]) -> list[str]:
    words = [one for one in arguments if not one.startswith(("/", "-"))]
    if not program.startswith("net"):
        return words[: 2 if program.endswith("member") else 1] or [WILDCARD]
    kind, flags = "".join(words[:1]).lower(), {one.lower() for one in arguments if one.startswith("/")}
    is_change = len(words) > 2 or bool(flags - {"/domain"})
    if not is_change or kind not in ("user", "localgroup", "group"):
        return []
    return words[1:2] if kind == "user" else words[1:]
