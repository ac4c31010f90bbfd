"""Says what kind of thing an action does, in the terms in which someone would write a rule for it."""

import posixpath
import re
from functools import lru_cache

from ..spellings import WILDCARD
from .actions import Action
from .commands import Command
from .endpoints import Ports
from .programs import LOCAL, LOOKUPS
from .report import Kind

_FIRST_FOLDER = re.compile(rf"/[^/?{WILDCARD}]+/")
_MAX_PORTS = 3

_kind = lru_cache(maxsize=2**10)(Kind)


def kind_of(action: Action) -> Kind:
    """Return the kind of the most telling thing that the action does."""
    command, program = action.command, _program(action.command)
    if action.is_secret:
        return _kind("secret", "", "")
    # What red does on its own machine matters only as far as it reaches another.
    if url := next((one.url for one in command.endpoints if one.url), None):
        folder = _FIRST_FOLDER.match(url)
        return _kind("request", folder[0] if folder else "", program)
    if elevation := next((one for one in command.elevations if one.host), None):
        return _kind("elevation", elevation.service, elevation.service)
    if path := next((one.path for one in command.files if one.host and one.use == "write"), None):
        return _kind("file_change", _known(posixpath.dirname(path)), program)
    if command.logins:
        return _kind("login", _known(command.logins[0].user or ""), program)
    if command.dns_names and program in LOOKUPS:
        return _kind("lookup", _known(".".join(min(command.dns_names).split(".")[-2:])), program)
    if command.endpoints:
        return _kind("connection", _ports(command.endpoints[0].ports), program)
    return _kind("command", "", program)


def _program(command: Command) -> str:
    """Return the first program that may reach another machine, or else the first of all."""
    names = [one.program for one in command.invocations]
    return next((one for one in names if one not in LOCAL), names[0] if names else "").replace(WILDCARD, "*")


def _known(text: str) -> str:
    return "" if WILDCARD in text else text


def _ports(ports: Ports | None) -> str:
    """Return the ports as they would be typed. A scan of many has none to name."""
    if not ports or sum(map(len, ports)) > _MAX_PORTS:
        return ""
    return ",".join(map(str, sorted({port for span in ports for port in span})))
