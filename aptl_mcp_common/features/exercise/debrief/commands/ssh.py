"""Notes the connections that ssh and its kin make, and the files that they copy."""

import re
from collections.abc import Sequence

from ...spellings import HOST, PORT, WILDCARD
from .. import programs
from ..endpoints import endpoint_at, parse_ports
from ..options import Options, read_options
from .effects import Effects
from .files import beside, copied_to
from .model import UNKNOWN_HOST, Login
from .shell import Shell, home_of

_DESTINATION = re.compile(rf"(?:\w++://)?(?:(?P<user>.*)@)?(?:{HOST}{PORT}/?|(?P<address>[0-9a-fA-F:]++))")
_REMOTE_PATH = re.compile(r"(?P<login>(?:[^/:]*@)?(?:\[[^\]]*+\]|[^/:@]++)):(?P<path>(?!//|:).*)", re.DOTALL)
_REMOTE_URL = re.compile(r"(?P<login>(?:scp|sftp)://[^/]++)/?(?P<path>.*)", re.DOTALL)
_SETTING = re.compile(r"(\w++)[ =]++(.*)")
_FORWARD = re.compile(r"(?:.*:)?\d++:([^:]++):(\d++)")
_VALUE_FLAGS = {
    "scp": programs.letters("cDFiJloPSX"),
    "sftp": programs.letters("BbcDFiJloPRSsX"),
    "ssh-copy-id": programs.letters("Fiopt"),
    "rsync": programs.letters("BefMT") | {"--rsh", "--exclude", "--include", "--filter", "--port", "--chmod"},
}


def connect(destination: str, options: Options, port: str | None, shell: Shell, effects: Effects) -> Shell:
    """Note the logins on the way to a destination, and return the shell that it gives."""
    found = (_SETTING.fullmatch(one) for one in options.values("-o"))
    settings = {one[1].lower(): one[2] for one in found if one}
    origin = shell.host
    for jump in filter(None, (options.value("-J") or settings.get("proxyjump", "")).split(",")[:8]):
        origin = _log_in(jump, None, None, origin, shell, effects).host
    if "proxycommand" in settings:
        effects.command.note_script(shell.host)
        origin = UNKNOWN_HOST
    user = options.value("-l") or settings.get("user")
    inner = _log_in(destination, user, port or settings.get("port"), origin, shell, effects)
    for forward in filter(None, map(_FORWARD.fullmatch, options.values("-L"))):
        effects.note_endpoints([endpoint_at(forward[1], effects.hosts, parse_ports(forward[2]))], inner.host)
    return inner


def _log_in(
    destination: str, user: str | None, port: str | None, origin: str | None, client: Shell, effects: Effects
) -> Shell:
    parts = _DESTINATION.fullmatch(destination) or {
        "user": None,
        "host": WILDCARD,
        "port": None,
        "address": "",
    }
    hosts, ports = effects.hosts, parse_ports(port or parts["port"] or "22")
    user = user or parts["user"]
    effects.note_user(user)
    endpoint = endpoint_at(parts["host"] or parts["address"] or WILDCARD, hosts, ports, may_speak_http=False)
    effects.note_endpoints([endpoint._replace(proxy=None if origin == client.host else origin)], origin)
    host: str | None = effects.command.endpoints[-1].host or UNKNOWN_HOST
    if host in hosts.red:
        host = None
    elif host and hosts.is_loopback(host) and not hosts.is_listed(host):
        host = None if endpoint.allows_port(22) else UNKNOWN_HOST  # another port is likely to be a tunnel
    user = None if user and WILDCARD in user else user
    effects.command.logins.append(Login(host, user, origin))
    return Shell(host, user, home_of(user))


def note_copy(
    program: str, arguments: Sequence[str], shell: Shell, stdin: str | None, effects: Effects
) -> None:
    """Note what scp, rsync, sftp or ssh-copy-id does."""
    effects.note_run(program, arguments, shell)
    options = read_options(arguments, _VALUE_FLAGS[program])
    is_tree = options.has("-r", "-a", "--recursive", "--archive")
    if program == "rsync":
        ssh = read_options((options.value("-e", "--rsh") or "").split()[1:], programs.SSH_VALUE_FLAGS)
    else:
        ssh = Options([one for one in options.flags if one[0] != "-l"], [])  # this -l limits the speed
    port = ssh.value("-P" if program in ("scp", "sftp") else "-p")

    def place(word: str) -> tuple[Shell, str]:
        if remote := _REMOTE_URL.fullmatch(word) or _REMOTE_PATH.fullmatch(word):
            there = connect(remote["login"], ssh, port, shell, effects)
            return there, re.sub(r"^~(?=/|$)", ".", remote["path"]) or "."
        if "::" in word or "://" in word:  # rsync's own protocol
            endpoint = endpoint_at(
                re.split("[:/]", word.split("//")[-1].split("@")[-1])[0], effects.hosts, None
            )
            effects.note_endpoints([endpoint], shell.host)
            return Shell(endpoint.host or UNKNOWN_HOST), WILDCARD
        return shell, word

    if not options.operands:
        return
    if program in ("sftp", "ssh-copy-id"):
        last = options.operands[-1]
        there, folder = place(last if ":" in last else f"{last}:")
        if program == "ssh-copy-id":
            effects.note_file(".ssh/authorized_keys", "write", there)
            effects.command.is_repeated = True  # it first logs in to try each key
        else:
            there.change_folder(folder)
            _note_sftp(
                WILDCARD if stdin is None or options.value("-b") not in (None, "-") else stdin,
                shell,
                there,
                effects,
            )
        return
    *sources, (there, destination) = map(place, options.operands)
    for owner, path in sources:
        effects.note_file(
            path, "write" if options.has("--remove-source-files") else "read", owner, is_tree=is_tree
        )
    for path in copied_to([path for _, path in sources], destination):
        effects.note_file(path, "write", there, is_tree=is_tree)
        if program == "rsync":
            effects.note_file(beside(path, f".{path.rpartition('/')[2]}.{WILDCARD}"), "write", there)


def _note_sftp(commands: str, here: Shell, there: Shell, effects: Effects) -> None:
    for line in filter(str.strip, commands.splitlines()):
        name, *arguments = line.split()
        paths = [one.strip("'\"") for one in arguments if not one.startswith("-")]
        if name in ("put", "get") and paths:
            source, destination = (here, there) if name == "put" else (there, here)
            effects.note_file(paths[0], "read", source, is_tree="-r" in arguments)
            for path in copied_to(paths[:1], paths[1] if paths[1:] else "."):
                effects.note_file(path, "write", destination, is_tree="-r" in arguments)
        elif name == "cd" and paths:
            there.change_folder(paths[0])
        elif name in ("rm", "rmdir", "mkdir", "rename", "chmod", "chown", "chgrp"):
            for path in paths[name.startswith("ch") :]:
                effects.note_file(path, "write", there)
        elif name not in ("ls", "pwd", "bye", "quit", "exit"):
            effects.command.opaque_on.add(there.host)
