"""The parts of commands that an event can hold, by which the few events that matter are found quickly."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from ...sensors.events import Event
from ...spellings import WILDCARD, bare_user, parse_address
from .. import programs
from ..actions import Action
from ..commands import Invocation, parse_command, program_name, real_path, words_in
from ..endpoints import Endpoint
from ..hosts import Hosts

Kind = Literal[
    "url",
    "folder",
    "pattern",
    "command",
    "program",
    "file",
    "base",
    "tree",
    "dns",
    "user",
    "word",
    "quote",
    "cut",
    "key",
    "mention",
    "strangers",
]
"""Every URL below a `folder` fits the command, but only some below a `pattern`. `cut` is the program of a
line that a sensor gave only in part, and a `mention` is a host that free text names beside red's address."""
Key = tuple[Kind, Hashable]

MAX_URL_LENGTH = 2000
"""Sensors cut a longer URL short, so only this much of one is compared."""

_MAX_DEPTH = 12
_MAX_SCRIPT_LENGTH = 20_000
_SPACES_BETWEEN_PIECES = bytes(byte if bytes([byte]).isalnum() else ord(" ") for byte in range(256))
_SAME_PROGRAM = {"net1": "net", "egrep": "grep", "fgrep": "grep", "zcat": "gzip", "ll": "ls"}
_INTERPRETERS = programs.SHELLS | programs.INTERPRETERS
_RUN_NO_OTHER = (
    programs.LOCAL
    - _INTERPRETERS
    - programs.WRAPPERS.keys()
    - {"find", "xargs", "sudo", "su", "doas", "pkexec", "runuser"}
)
_SYNTAX = re.compile(r"[|;&<>`]|\$\(|^[\"']")
_NO_QUOTES = str.maketrans("", "", "'\"\\")
_HIVE = re.compile(r"hk\w++:?\\(?:s-1-[\d-]++\\)?", re.IGNORECASE)
_IPV4 = re.compile(r"(?<![\w.-])\d{1,3}(?:\.\d{1,3}){3}(?![\w-]|\.\d)")
_PROGRAM_WORD = re.compile(r"[\w.+-]+")


class Mentions(NamedTuple):
    """The addresses in free text."""

    hosts: set[str]
    has_red: bool
    has_only_strangers: bool
    """Whether there are some, and none is of a machine that the exercise or a command names."""


class Vocabulary:
    """The keys of all recorded commands."""

    def __init__(self, actions: Iterable[Action], hosts: Hosts) -> None:
        self.keys_of_action = {action: set(_keys_of(action)) for action in actions}
        self.programs = {one.program for action in self.keys_of_action for one in action.command.invocations}
        self._names = self.programs.union(
            *(pair for pair in _SAME_PROGRAM.items() if self.programs.intersection(pair))
        )
        self._known = set[Key]().union(*self.keys_of_action.values())
        self._hosts = hosts
        self._targets = {name for kind, name in self._known if kind == "mention"}
        self._paths = {path for kind, path in self._known if kind == "url"}
        self._folder_kinds = sorted({kind for kind, _ in self._known if kind in ("folder", "pattern")})
        self._by_piece: defaultdict[bytes, list[Key]] = defaultdict(list)
        """The keys that are looked for in free text, each under the rarest piece of its own text."""
        pieces = {key: _pieces_of(str(key[1])) for key in self._known if key[0] in ("word", "quote")}
        uses = Counter(piece for own in pieces.values() for piece in own)
        for key, own in sorted(pieces.items()):
            self._by_piece[min(own, key=lambda piece: (uses[piece], -len(piece)), default=b"")].append(key)
        self._parse = lru_cache(maxsize=2**12)(self._readings_of)

    def keys(self, event: Event) -> list[Key]:
        """Return the keys that an event holds. It is called for every event, and most hold none."""
        keys: list[Key] = []
        if url := event.url:
            path = url.partition("?")[0][:MAX_URL_LENGTH]
            if path in self._paths:
                keys.append(("url", path))
            for kind in self._folder_kinds:
                keys += [(kind, folder) for folder in _folders_of(path)]
        if event.file_path:
            path = real_path(event.file_path)
            keys += [("file", path), ("base", base_of(path)), *(("tree", one) for one in _folders_of(path))]
        for name in event.dns_names:
            labels = name.rstrip(".").split(".")
            keys += [("dns", ".".join(labels[:n])) for n in (1, 2, 3)]
            keys += [("dns", ".".join(labels[-n:])) for n in range(2, min(len(labels) + 1, _MAX_DEPTH))]
        if event.category in ("authentication", "iam"):
            keys += [("user", one) for one in (event.user_name, event.user_target_name, event.group_name)]
            keys.append(("user", bare_user(event.user_name)))
        if event.process_command_line or event.process_parent_command_line:
            for line in (event.process_command_line, event.process_parent_command_line):
                for one in self.invocations(line):
                    keys += [
                        ("command", (one.program, one.operands)),
                        ("program", one.program),
                    ]
                    keys += [("cut", one.program)] if WILDCARD in one.text else []
        if event.registry_path:
            keys.append(("key", None))
        if (event.other_text or not event.category) and (text := free_text(event)):
            for piece in sorted(self._by_piece.keys() & _pieces_of(text)):
                keys += [key for key in self._by_piece[piece] if str(key[1]) in text]
            if text.count(".") >= 3 and not event.source_ip:
                mentioned = self.mentions(text)
                if mentioned.has_only_strangers:
                    return [("strangers", None)]
                keys += [("mention", host) for host in sorted(mentioned.hosts) if mentioned.has_red]
        return [key for key in keys if key in self._known] if keys else keys

    def invocations(self, line: str | None) -> Sequence[Invocation]:
        """Return the ways to read a command line that a sensor reports, if it names a recorded program."""
        words = _PROGRAM_WORD.findall((line or "").lower().replace(".exe", ""))
        return () if self._names.isdisjoint(words) else self._parse(line)

    def mentions(self, text: str) -> Mentions:
        known = self._hosts
        names = {known.name(one) for one in _IPV4.findall(text) if parse_address(one)} - {"0.0.0.0"}
        is_ours = (known.is_listed(one) or known.is_loopback(one) or one in self._targets for one in names)
        has_red = not names.isdisjoint(known.red)
        return Mentions(names, has_red, bool(names and known.red) and not (has_red or any(is_ours)))

    def _readings_of(self, line: str) -> list[Invocation]:
        """Some sensors leave out the quotes, and a script is reported with its interpreter before it."""
        found = [plain := split_line(line)]
        if plain.program not in _RUN_NO_OTHER or _SYNTAX.search(line):
            found += map(comparable, parse_command(line, self._hosts).invocations)
        if plain.operands and plain.program.rstrip("0123456789.") in _INTERPRETERS:
            found.append(split_line(" ".join(plain.arguments[plain.arguments.index(plain.operands[0]) :])))
        return found


def program_of(event: Event) -> str | None:
    return event.process_name and program_name(event.process_name)


def split_line(line: str) -> Invocation:
    """Read a command line as one program and its arguments, in which no character is special."""
    program, *arguments = line.split() or [""]
    return comparable(Invocation(program_name(program.strip("'\"")), tuple(arguments)))


def comparable(run: Invocation) -> Invocation:
    """Return a command without its quotes, in which sensors differ, and under its program's usual name."""
    arguments = " ".join(run.arguments).translate(_NO_QUOTES).split()
    return Invocation(_SAME_PROGRAM.get(run.program, run.program), tuple(arguments))


def registry_key(word: str) -> str | None:
    """Return a registry key without its hive, which has many names, or `None` if a word is no key."""
    hive = _HIVE.match(word)
    return word[hive.end() :].lower().rstrip("\\") if hive else None


def free_text(event: Event) -> str:
    """Return the text of an event that no field explains, in which only single words can be looked for."""
    if event.other_text or not (event.category or event.url or event.process_command_line):
        return f"{event.message} {event.other_text}"
    return ""


def file_names_in(action: Action) -> set[str]:
    """Return the words of a script's own text, or its arguments, that look like a path or a file's name."""
    words = words_in(action.text[:_MAX_SCRIPT_LENGTH]) if action.command.scripts_on else ()
    return {word.removeprefix("./") for word in words if "." in word or "/" in word}


def base_of(path: str) -> str:
    return path.rpartition("/")[2]


def fits(pattern: str, text: str) -> bool:
    """Tell whether a text equals a pattern in which `WILDCARD` stands for anything."""
    if WILDCARD not in pattern:
        return pattern == text
    first, *middle, last = pattern.split(WILDCARD)
    position = len(first)
    for part in middle:
        if (position := text.find(part, position)) < 0:
            return False
        position += len(part)
    return text.startswith(first) and text.endswith(last) and position <= len(text) - len(last)


def _pieces_of(text: str) -> list[bytes]:
    """Return a text's runs of ASCII letters and digits. This is much faster than finding its words."""
    return text.encode(errors="replace").translate(_SPACES_BETWEEN_PIECES).split()


def _folders_of(path: str) -> list[str]:
    """Return the folders above a path, from the root, which is the empty text."""
    parts = path.split("/", _MAX_DEPTH)
    return ["", *("/".join(parts[:depth]) for depth in range(2, len(parts)))]


def _keys_of(action: Action) -> Iterator[Key]:
    command = action.command
    for endpoint in command.endpoints:
        yield from _url_keys(endpoint)
        yield "mention", endpoint.host
        yield from (("user", user) for user in endpoint.users)
    for typed in [*command.invocations, *filter(None, (one.invocation for one in command.elevations))]:
        one = comparable(typed)
        has_wildcard = any(WILDCARD in argument for argument in one.arguments)
        yield (("program", one.program) if has_wildcard else ("command", (one.program, one.operands)))
        yield "cut", one.program
        if any(map(registry_key, typed.arguments)):
            yield "key", None
        if one.operands:
            yield "quote", typed.text
    for use in command.files:
        path = use.path
        start, wildcard, _ = path.partition(WILDCARD)
        yield ("tree", start.rpartition("/")[0]) if wildcard and start else ("file", path)
        if use.is_tree and not wildcard:
            yield "tree", path.rstrip("/")
        if WILDCARD not in base_of(path) and (command.endpoints or not start):
            yield "base", base_of(path)
        if not start and (use.is_tree or WILDCARD in base_of(path)):
            yield "tree", ""
    yield from (("base", base_of(name)) for name in file_names_in(action))
    for name in command.dns_names:
        yield "dns", name.rpartition(WILDCARD)[2].partition(".")[2] if WILDCARD in name else name
    users = [*(name for _, name in command.accounts), *(one.user for one in command.logins)]
    yield from (("user", user) for user in users if user)
    yield from (("word", word) for word in command.distinctive_words)


def _url_keys(endpoint: Endpoint) -> Iterator[Key]:
    if not endpoint.url:
        return
    path, wildcard, _ = endpoint.url.partition("?")[0][:MAX_URL_LENGTH].partition(WILDCARD)
    yield "url", path
    if wildcard and endpoint.url != f"{path.rpartition('/')[0]}/{WILDCARD}":
        yield "pattern", path.rpartition("/")[0]
    elif (wildcard or not endpoint.requests_only_url) and path.rstrip("/"):
        yield "folder", path.rstrip("/")
    if not wildcard and path != "/":
        yield "word", path  # to find it in a record that is not understood
