"""Says what kind of thing an action does, in the terms in which someone would write a rule for it."""

import posixpath
import re
from collections.abc import Sequence
from functools import lru_cache

from ..spellings import WILDCARD
from .actions import Action
from .commands import Command
from .endpoints import Endpoint
from .programs import LOCAL, LOOKUPS
from .report import Kind

_FIRST_FOLDER = re.compile(rf"/[^/?{WILDCARD}]+/")
_MAX_PORTS = 3

_kind = lru_cache(maxsize=2**10)(Kind)


def kind_of(action: Action) -> Kind:
    """Return the kind of the most telling thing that the action does."""
    command, program = action.command, _program(action.command)
    if action.is_secret or action.answers:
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
        domain = min(command.dns_names).split(".")[1:][-2:]
        return _kind("lookup", _known(".".join(domain)), program)
    if command.endpoints:
        return _kind("connection", _ports(command.endpoints), program)
    return _kind("command", "", program)


def _program(command: Command) -> str:
    """Return the first program that may reach another machine, or else the first of all."""
    names = [one.program for one in command.invocations]
    return next((one for one in names if one not in LOCAL), names[0] if names else "").replace(WILDCARD, "*")


def _known(text: str) -> str:
    return "" if WILDCARD in text else text


def _ports(endpoints: Sequence[Endpoint]) -> str:
    """Return the ports as they would be typed. A scan of many has none to name."""
    spans = {span for one in endpoints for span in one.ports or ()}
    if sum(map(len, spans)) > _MAX_PORTS:
        return ""
    return ",".join(map(str, sorted({port for span in spans for port in span})))
