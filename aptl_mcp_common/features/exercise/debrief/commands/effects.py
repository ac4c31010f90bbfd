"""Collects what the programs of a line do: their connections, lookups, files and accounts."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from ...spellings import WHOLE_URL, WILDCARD, parse_address
from .. import programs
from ..endpoints import Endpoint, bare_endpoint, decoys_of, endpoint_at, endpoints_of, parse_ports, proxy_of
from ..hosts import Hosts
from ..options import read_options
from .accounts import ACCOUNT_PROGRAMS, account_changes
from .files import CHANGES, FILE_PROGRAMS, beside, files_of, possible_files
from .model import UNKNOWN_HOST, Change, Command, FileUse, Invocation, Login, Use
from .shell import Shell, real_path

# A word leaves out a sentence's full stop.
_WORD = re.compile(r"(?=[\w./\\$-]{4})[\w/\\$-]++(?>(?:\.++[\w/\\$-]++)*)")
_SYSTEM_PATH = re.compile(r"/(dev|proc|bin|sbin|usr/s?bin)/")
_INSTALLED = re.compile(rf"(?:(?:/usr(?:/local)?)?/s?bin/|{WILDCARD}/)?[^/]*+")
_LETTER = re.compile(r"[A-Za-z]")
_DIGIT_OR_JOINER = re.compile(r"[\d_.-]")
_GLOB = re.compile(r"[*?]++|\[[^\]/]{1,40}+\]")
_DEVICE = re.compile(r"/dev/(?:null|zero|u?random|tty|std(?:in|out|err)|fd/.*)")
_USER_FLAGS = frozenset({"-l", "-u", "-U", "--user", "--username"})
_LOOKUP_VALUE_FLAGS = programs.letters("bcfkNpqRtWxy")
_SCRIPT_RUNNERS = (
    programs.INTERPRETERS | programs.SHELLS | programs.PACKAGE_MANAGERS | {"powershell", "pwsh", "cmd"}
)
_SCRIPT_ENDINGS = (".sh", ".py", ".pl", ".rb", ".ps1", ".bat", ".cmd")
_RUNS_COMMANDS = re.compile(
    r"system\s*+\(|print[^>]{0,80}+>|\|\s*+(?:getline|\")|/inet/|-(?:checkpoint-action|to-command)"
)


def words_in(text: str) -> list[str]:
    """Return the words of a log line or an argument, split in the one way in which they are compared."""
    return _WORD.findall(text)


def invocation_of(program: str, arguments: Sequence[str], shell: Shell) -> Invocation:
    logged = tuple(" ".join(arguments).replace("*", WILDCARD).split())
    folder = None if WILDCARD in shell.folder else shell.folder
    return Invocation(program, logged, shell.host, folder, shell.user, shell.is_elevated)


def _is_script(program: str, arguments: Sequence[str]) -> bool:
    """Tell whether a program runs code that the line does not show."""
    if program in programs.NETCATS:
        return not {"-e", "-c", "--exec", "--sh-exec"}.isdisjoint(arguments)
    name = program.rstrip("0123456789.") or program
    return name in _SCRIPT_RUNNERS or WILDCARD in program or program.endswith(_SCRIPT_ENDINGS)


def _is_local(program: str, arguments: Sequence[str]) -> bool:
    if program == "openssl":
        return not programs.OPENSSL_ON_FILES.isdisjoint(arguments[:1])
    return program in programs.LOCAL


def file_command(tool: str, path: str, hosts: Hosts, shell: Shell) -> Command:
    """Return what a call of `read_file` or `write_file` does."""
    effects = Effects(hosts)
    effects.note_run(tool, [path], shell)
    path = path.removeprefix("~/")
    effects.note_file(path, "read" if tool == "read_file" else "write", shell)
    if tool == "write_file":
        effects.note_file(beside(path, f".aptl-{WILDCARD}.tmp"), "write", shell)
    return effects.command


class Effects:
    """Builds a `Command` from the programs and redirections of a line."""

    def __init__(self, hosts: Hosts) -> None:
        self.command = Command()
        self.hosts = hosts

    def finish(self) -> Command:
        command = self.command
        if len(command.endpoints) > 1:
            command.endpoints = list(dict.fromkeys(command.endpoints))
        if len(command.files) > 1:
            command.files = list(dict.fromkeys(command.files))
        return command

    def program(
        self, path: str, program: str, arguments: Sequence[str], shell: Shell, stdin: str | None
    ) -> None:
        """Note all that a program does, which starts no other."""
        command = self.command
        self.note_run(program, arguments, shell)
        if program in FILE_PROGRAMS:
            for word, use, is_tree in files_of(program, arguments):
                named = shell.home + word[1:] if word[:2] == "~/" else word
                self.note_file(named, use, shell, is_tree=is_tree, change=CHANGES.get(program, ""))
        if program in ACCOUNT_PROGRAMS:
            self._note_accounts(program, arguments, shell, stdin)
        elif program in programs.LOOKUPS:
            self._note_lookup(program, arguments, shell)
        elif not _is_local(program, arguments):
            self._note_connections(program, arguments, shell)
        elif program in programs.LOCAL_BUT_OPAQUE:
            self._note_unknown_effects(arguments, shell)
        elif program in programs.SERVICE_MANAGERS and programs.SERVICE_QUERIES.isdisjoint(arguments):
            command.opaque_on.add(shell.host)
            command.scripts_on.add(shell.host)
        elif program in ("awk", "gawk", "tar") and any(map(_RUNS_COMMANDS.search, arguments)):
            command.note_script(shell.host)
        if stdin and (program == "logger" or program not in programs.LOCAL):
            self.note_words(stdin.split())
        if is_own_file := "/" in path and not _INSTALLED.fullmatch(path):  # ./ls need not be ls
            self.note_file(path, "read", shell)
        if is_own_file or (command.opaque_on and _is_script(program, arguments)):
            command.opaque_on.add(shell.host)
            command.scripts_on.add(shell.host)

    def note_run(self, program: str, arguments: Sequence[str], shell: Shell) -> None:
        self.command.invocations.append(invocation_of(program, arguments, shell))
        if program not in programs.PRINTERS and program != "ssh":
            self.note_words([one for one in arguments if len(one) > 3 and "://" not in one and one[0] != "-"])

    def redirection(self, operator: str, word: str, shell: Shell) -> None:
        if word.startswith(("/dev/tcp/", "/dev/udp/")):
            self.note_endpoints(filter(None, [bare_endpoint(word, self.hosts)]), shell.host)
        elif not (operator.endswith("&") and (word.isdecimal() or word == "-")):
            self.note_words([word])
            self.note_file(word, "write" if ">" in operator else "read", shell, change="create")

    def note_file(
        self, word: str, use: Use, shell: Shell, *, is_tree: bool = False, change: Change = ""
    ) -> None:
        if word not in ("", "-") and not _DEVICE.fullmatch(word):
            path = shell.path_of(_GLOB.sub(WILDCARD, word if word[0] not in "*?[" else f"./{word}"))
            self.command.files.append(
                FileUse(shell.host, real_path(path), use, is_tree, change if use == "write" else "")
            )

    def note_endpoints(self, endpoints: Iterable[Endpoint], origin: str | None) -> None:
        hosts = self.hosts
        for endpoint in endpoints:
            if endpoint.name and endpoint.name != "localhost":
                self.command.dns_names.add(endpoint.name)
            if origin:
                host = endpoint.host
                if host and hosts.is_loopback(host) and not hosts.is_listed(host):
                    host = None if origin == UNKNOWN_HOST else origin
                endpoint = endpoint._replace(host=host, origin=origin)
            self.command.endpoints.append(endpoint)

    def note_words(self, arguments: Iterable[str]) -> None:
        for argument in arguments:
            if WILDCARD not in argument:
                self.command.distinctive_words.update(filter(self._is_distinctive, words_in(argument)))

    def note_user(self, user: str | None) -> None:
        if user and _WORD.fullmatch(user) and user.lower() not in programs.COMMON_USERS:
            self.command.distinctive_words.add(user)

    def _note_connections(self, program: str, arguments: Sequence[str], shell: Shell) -> None:
        command, first = self.command, len(self.command.endpoints)
        # A sentence is only text, unless it is a URL or is code.
        is_code = _is_script(program, arguments)
        targets = [
            one
            for one in arguments
            if is_code or " " not in one or program in programs.CLIENTS or WHOLE_URL.match(one)
        ]
        found = endpoints_of(program, targets, self.hosts)
        if program in programs.FETCHERS and (proxy := proxy_of(arguments, shell.variables, self.hosts)):
            found = [one._replace(proxy=proxy) for one in found]
        self.note_endpoints(found, shell.host)
        endpoints = command.endpoints[first:]
        for decoy in decoys_of(program, arguments, self.hosts):
            self.note_endpoints(found, decoy)
        command.hides_target |= not endpoints
        command.is_background |= program in programs.DETACHING
        user = None
        for flag, argument in pairwise(["", *arguments]):
            if flag in _USER_FLAGS or ("@" in argument and "://" not in argument):
                self.note_user(user := argument.partition("@")[0])
        if program not in programs.CLIENTS or (
            program in programs.NETCATS and _is_script(program, arguments)
        ):
            self._note_unknown_effects(arguments, shell)
        if program in programs.GUESSERS and any("ssh" in one.lower() for one in arguments):
            command.is_repeated = True
            hosts = dict.fromkeys(UNKNOWN_HOST if one.network else one.host for one in endpoints) or [None]
            command.logins += (Login(host or UNKNOWN_HOST, None, shell.host) for host in hosts)
        if program in programs.REMOTE_SHELLS and endpoints:
            command.opens = Shell(endpoints[-1].host or UNKNOWN_HOST, user)

    def _note_unknown_effects(self, arguments: Sequence[str], shell: Shell) -> None:
        self.command.opaque_on.add(shell.host)
        for word in possible_files(arguments):
            if not bare_endpoint(word, self.hosts):
                self.note_file(word, "unknown", shell, is_tree=True)

    def _note_lookup(self, program: str, arguments: Sequence[str], shell: Shell) -> None:
        options = read_options(arguments, _LOOKUP_VALUE_FLAGS if program in ("dig", "host") else ())
        words = [one for one in options.operands if one[:1] != "+" and one.upper() not in programs.DNS_TYPES]
        if program == "getent":
            names, servers = words[1:] if words and "hosts" in words[0] else [], []
        elif program in ("host", "nslookup"):
            names, servers = words[:1], words[1:2]
        else:
            names = [one for one in words if one[:1] != "@"] + options.values("-q", "-x")
            servers = [one[1:] for one in words if one[:1] == "@"]
        for name in filter(None, names):
            address = parse_address(name)
            self.command.dns_names.add(address.reverse_pointer if address else name.lower().rstrip("."))
        self.command.hides_target |= not names and program != "getent"
        ports = parse_ports((program == "dig" and options.value("-p")) or "53")
        self.note_endpoints(
            (endpoint_at(one, self.hosts, ports, may_speak_http=False) for one in servers), shell.host
        )

    def _note_accounts(self, program: str, arguments: Sequence[str], shell: Shell, stdin: str | None) -> None:
        names, files = account_changes(program, arguments, shell.user, stdin)
        for name in names:
            self.command.accounts.add((shell.host, name))
            self.note_user(name)
        self.command.files += (
            FileUse(shell.host, shell.path_of(path), "write", is_tree) for path, is_tree in files
        )
        if program in ("net", "net1") and not names:
            self._note_connections(program, arguments, shell)

    def _is_distinctive(self, word: str) -> bool:
        if not _LETTER.search(word) or word.lower() in programs.COMMON_USERS:
            return False
        if word.startswith("/"):
            return "/" in word[1:-1] and not _SYSTEM_PATH.match(word)
        return len(word) >= 8 and bool(_DIGIT_OR_JOINER.search(word)) and not bare_endpoint(word, self.hosts)
