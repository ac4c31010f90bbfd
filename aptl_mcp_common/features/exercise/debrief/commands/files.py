"""Which files a program reads and changes, by its arguments."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from ...spellings import WHOLE_URL, WILDCARD
from .. import programs
from ..options import Options, read_options
from ..programs import letters, names
from .model import Change, Use

Files = Iterator[tuple[str, Use, bool]]
"""Each path as it was typed, its use, and whether the files below it may be meant."""

_READERS = {
    **dict.fromkeys(
        names(
            "cat tac nl less more wc file strings diff cmp ls dir du tree readlink realpath getcap getfacl"
        ),
        names(""),
    ),
    **dict.fromkeys(names("md5sum sha1sum sha256sum sha512sum lsattr zcat hexdump od rev"), names("")),
    **dict.fromkeys(names("get-content get-childitem type"), names("")),
    **dict.fromkeys(names("head tail"), letters("cn")),
    "cut": letters("bcdf"),
    "stat": letters("c"),
    "base64": letters("w"),
}
_WRITERS = {
    **dict.fromkeys(names("rm rmdir unlink tee vi vim nano emacs ed gzip gunzip bzip2 xz mkfifo"), names("")),
    **dict.fromkeys(names("del erase rd md ren"), names("")),
    **dict.fromkeys(names("dos2unix unix2dos ex pico sponge"), names("")),
    "sudoedit": letters("u"),
    "patch": letters("dioprz"),
    "setfattr": letters("nvx"),
    "touch": letters("drt"),
    "mkdir": letters("m"),
    "truncate": letters("rs"),
    "shred": letters("ns"),
    "fallocate": letters("lo"),
    "setfacl": letters("mMxX"),
}
"""Programs that read, or change, each of their operands. Each has its flags that take a value."""

CHANGES: dict[str, Change] = {
    **dict.fromkeys(names("touch tee mkdir mkfifo cp truncate dd curl wget"), "create"),
    **dict.fromkeys(names("chmod chown chgrp chattr setcap setfacl"), "change"),
    **dict.fromkeys(names("rm rmdir unlink del erase rd remove-item"), "delete"),
}
"""The programs that write files in only one way."""

_SEARCH_VALUE_FLAGS = letters("ABCefm") | {"--regexp", "--file", "--expression"}
_MODE = re.compile(r"-[rwxXstaiu]+")
_NOT_A_FILE = re.compile(r"-.*|[\d.,:-]*|.*(?:://|\s).*", re.DOTALL)
_PACKAGE_CHANGES = names(
    """
    install reinstall remove purge upgrade dist-upgrade full-upgrade autoremove erase add del uninstall update
    -i --install -r --remove -P --purge -U -e -S -R -ivh -Uvh
    """
)
_SYSTEM_TREES = (
    "/bin",
    "/boot",
    "/etc",
    "/lib",
    "/opt",
    "/sbin",
    "/usr",
    "/var/cache",
    "/var/lib",
    "/var/log",
)


def files_of(program: str, arguments: Sequence[str]) -> Files:
    """Yield the files of one of `FILE_PROGRAMS`."""
    return FILE_PROGRAMS[program](program, arguments)


def possible_files(arguments: Sequence[str]) -> list[str]:
    """Return the arguments that may be files, for a program that we do not know."""
    values = (one.partition("=")[2] if "=" in one else one for one in arguments)
    return [one for one in values if one.strip(WILDCARD) and not _NOT_A_FILE.fullmatch(one)]


def copied_to(sources: Sequence[str], destination: str) -> list[str]:
    """Return the paths that a copy may write. Its destination may be a file or a folder."""
    inside = [f"{destination}/{posixpath.basename(one.rstrip('/')) or '.'}" for one in sources]
    is_folder = (
        len(sources) > 1 or destination.endswith("/") or posixpath.basename(destination) in (".", "..")
    )
    has_contents = any(one.endswith("/") for one in sources)  # rsync then copies what the folder holds
    return inside if is_folder and not has_contents else [destination, *inside] if sources else []


def beside(path: str, name: str) -> str:
    """Return the path of a temporary file in the same folder."""
    return posixpath.join(posixpath.dirname(path), name)


def _is_recursive(options: Options) -> bool:
    return options.has("-r", "-R", "--recursive")


def _operands(program: str, arguments: Sequence[str]) -> Files:
    use: Use = "read" if program in _READERS else "write"
    options = read_options(arguments, _READERS[program] if use == "read" else _WRITERS[program])
    for path in options.operands:
        yield path, use, _is_recursive(options) or program in ("du", "tree", "rd")
        if program in ("gzip", "bzip2", "xz", "gunzip"):
            yield re.sub(r"\.(gz|bz2|xz)$", "", path) + WILDCARD, use, False
        elif program in ("vi", "vim", "nano"):
            yield beside(path, f".{posixpath.basename(path)}.sw{WILDCARD}"), use, False
            yield f"{path}~", use, False


def _compress(program: str, arguments: Sequence[str]) -> Files:
    options = read_options(arguments, ())
    if options.has("-c", "--stdout", "-l", "-t"):
        return ((path, "read", False) for path in options.operands)
    return _operands(program, arguments)


def _search(program: str, arguments: Sequence[str]) -> Files:
    """The first operand of grep, sed, awk or jq is its pattern or script, unless a flag gives that."""
    options = read_options(arguments, letters("Ffv") if "awk" in program else _SEARCH_VALUE_FLAGS)
    is_in_place = program == "sed" and any(re.match(r"-[nrEsuz]*i|--in-place", one) for one in arguments)
    has_script = options.has("-e", "-f", "--regexp", "--file", "--expression")
    is_tree = "grep" in program and _is_recursive(options)
    for path in options.operands[not has_script :] or ["."] * is_tree:
        yield path, "write" if is_in_place else "read", is_tree
        if is_in_place:
            yield beside(path, f"sed{WILDCARD}"), "write", False
            suffixes = (re.fullmatch(r"(?:-i|--in-place=)(.+)", one) for one in arguments)
            yield from ((path + suffix[1], "write", False) for suffix in suffixes if suffix)


def _change_mode(program: str, arguments: Sequence[str]) -> Files:
    options = read_options(["mode" if _MODE.fullmatch(one) else one for one in arguments], ["--reference"])
    for path in options.operands[not options.has("--reference") :]:
        yield path, "write", _is_recursive(options)


def _copy(program: str, arguments: Sequence[str]) -> Files:
    options = read_options(
        arguments, letters("gmoSt" if program == "install" else "St") | {"--target-directory"}
    )
    paths, is_move = options.operands, program in ("mv", "move")
    if folder := options.value("-t", "--target-directory"):
        paths = [*paths, f"{folder}/"]
    if program == "install" and options.has("-d"):
        yield from ((path, "write", False) for path in paths)
    elif paths:
        *sources, destination = paths if len(paths) > 1 or program != "ln" else [*paths, "."]
        is_tree = is_move or _is_recursive(options) or options.has("-a", "--archive")
        yield from ((path, "write" if is_move else "read", is_tree) for path in sources)
        yield from (
            (path, "write", is_tree) for path in copied_to([one.rstrip("/") for one in sources], destination)
        )


def _dd(program: str, arguments: Sequence[str]) -> Files:
    for name, _, path in (one.partition("=") for one in arguments):
        if name in ("if", "of"):
            yield path, "read" if name == "if" else "write", False


def _tar(program: str, arguments: Sequence[str]) -> Files:
    if arguments and not arguments[0].startswith("-"):
        arguments = ["-" + arguments[0].replace("f", "") + "f" * ("f" in arguments[0]), *arguments[1:]]
    options = read_options(arguments, letters("CfTX") | {"--file", "--directory", "--exclude"})
    folder = options.value("-C", "--directory") or "."
    is_packing = options.has("-c", "-r", "-u", "--create", "--append")
    yield options.value("-f", "--file") or "-", "write" if is_packing else "read", False
    if is_packing:
        use: Use = "write" if options.has("--remove-files") else "read"
        yield from ((posixpath.join(folder, path), use, True) for path in options.operands)
    elif options.has("-x", "--extract", "--get") and not options.has("-O"):
        yield folder, "write", True


def _zip(program: str, arguments: Sequence[str]) -> Files:
    options = read_options(arguments, letters("dP" if program == "unzip" else "P"))
    for archive in options.operands[:1]:
        yield archive if "." in archive else f"{archive}.zip", "write" if program == "zip" else "read", False
    if program == "zip":
        yield from ((path, "read", _is_recursive(options)) for path in options.operands[1:])
    elif not options.has("-l", "-p", "-t"):
        yield options.value("-d") or ".", "write", True


def _curl(program: str, arguments: Sequence[str]) -> Files:
    options = read_options(arguments, programs.CURL_VALUE_FLAGS)
    for flag, value in options.flags:
        if flag in ("-o", "--output"):
            yield posixpath.join(options.value("--output-dir") or "", value), "write", False
        elif flag in ("-O", "--remote-name"):
            folder = options.value("--output-dir") or "."
            yield from ((f"{folder}/{_remote_name(url)}", "write", False) for url in options.operands)
        elif flag in ("-c", "--cookie-jar", "-D", "--dump-header"):
            yield value, "write", False
        elif flag in ("-T", "--upload-file"):
            yield value, "read", False
        elif "@" in value and flag.startswith(("-d", "-F", "--data", "--form", "--json")):
            yield from ((path, "read", False) for path in re.findall(r"^(?:[^=@]*+=)?@([^;]++)", value))
    yield from ((url[7:], "read", False) for url in options.operands if url.startswith("file://"))


def _wget(program: str, arguments: Sequence[str]) -> Files:
    options = read_options(arguments, programs.WGET_VALUE_FLAGS)
    folder = options.value("-P", "--directory-prefix") or "."
    yield from ((path, "write", False) for path in options.values("-o", "-a", "--output-file"))
    yield from ((path, "read", False) for path in options.values("-i", "--post-file"))
    if path := options.value("-O", "--output-document"):
        yield path, "write", False
    elif options.has("-r", "--recursive", "-m", "--mirror"):
        yield folder, "write", True
    elif not options.has("--spider"):  # a number is added to a name that is taken
        yield from ((f"{folder}/{_remote_name(url)}{WILDCARD}", "write", False) for url in options.operands)


def _remote_name(word: str) -> str:
    url = WHOLE_URL.fullmatch(word if "://" in word else f"http://{word}")
    return posixpath.basename((url["path"] or "").partition("?")[0]) or "index.html" if url else WILDCARD


def _with_output(program: str, arguments: Sequence[str]) -> Files:
    """A program whose `-o`, or else whose second operand, is the file that it writes."""
    options = read_options(
        arguments, {"xxd": letters("cgls"), "uniq": letters("fsw")}.get(program, letters("kot"))
    )
    count = 1 if program in ("uniq", "xxd") else len(arguments)
    yield from ((path, "read", False) for path in options.operands[:count])
    outputs = options.values("-o") + options.operands[count:] or ["a.out"] * (program in ("gcc", "cc"))
    yield from ((path, "write", False) for path in outputs)


def _openssl(program: str, arguments: Sequence[str]) -> Files:
    for flag, path in pairwise(arguments):
        if possible_files([path]):
            yield path, "write" if flag in ("-out", "-keyout") else "read", False


def _cmdlet(program: str, arguments: Sequence[str]) -> Files:
    named = [value for flag, value in pairwise(arguments) if flag.lower().endswith("path")]
    paths = named or [one for one in arguments if not one.startswith("-")][:1]
    return ((path, "write", program == "remove-item") for path in paths)


def _unnamed(program: str, arguments: Sequence[str]) -> Files:
    """The files that a program changes without naming them."""
    trees: Sequence[str] = ()
    if program == "crontab" and "-l" not in arguments:
        trees = ["/var/spool/cron"]
    elif program in ("at", "batch") and "-l" not in arguments:
        trees = ["/var/spool/cron/atjobs", "/var/spool/at"]
    elif program == "systemctl" and names("enable disable mask unmask edit link").intersection(arguments):
        trees = ["~/.config/systemd" if "--user" in arguments else "/etc/systemd"]
    elif program == "visudo" and "-c" not in arguments:
        trees = [read_options(arguments, ["-f"]).value("-f") or f"/etc/sudoers{WILDCARD}"]
    elif program == "ssh-keygen" and {"-l", "-y", "-F", "-lf"}.isdisjoint(arguments):
        key = read_options(arguments, letters("bCfNPRt")).value("-f")
        trees = [key, f"{key}.pub"] if key else ["~/.ssh"]
    elif program in programs.PACKAGE_MANAGERS and _PACKAGE_CHANGES.intersection(arguments):
        trees = _SYSTEM_TREES
    return ((tree, "write", True) for tree in trees)


FILE_PROGRAMS: dict[str, Callable[[str, Sequence[str]], Files]] = {
    **dict.fromkeys([*_READERS, *_WRITERS], _operands),
    **dict.fromkeys(names("gzip gunzip bzip2 xz"), _compress),
    **dict.fromkeys(names("grep egrep fgrep zgrep sed awk gawk jq"), _search),
    **dict.fromkeys(names("chmod chown chgrp chattr setcap"), _change_mode),
    **dict.fromkeys(names("cp mv ln install copy move"), _copy),
    **dict.fromkeys(names("zip unzip"), _zip),
    **dict.fromkeys(names("sort uniq xxd gcc cc"), _with_output),
    **dict.fromkeys(names("new-item remove-item set-content add-content clear-content out-file"), _cmdlet),
    **dict.fromkeys(
        names("crontab at batch systemctl visudo ssh-keygen") | programs.PACKAGE_MANAGERS, _unnamed
    ),
    "dd": _dd,
    "openssl": _openssl,
    "tar": _tar,
    "curl": _curl,
    "wget": _wget,
}
