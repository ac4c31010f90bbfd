"""Says what kind of thing an action does, in the terms in which someone would write a rule for it."""

import re
from functools import lru_cache

from ..spellings import WILDCARD
from .actions import Action
from .endpoints import Ports
from .report import Kind

_FIRST_FOLDER = re.compile(rf"/[^/?{WILDCARD}]+/")
_MAX_PORTS = 3

_kind = lru_cache(maxsize=2**10)(Kind)


def kind_of(action: Action) -> Kind:
    """Return the kind of the most telling thing that the action does."""
    command = action.command
    programs = [one.program for one in command.invocations]
    program = next((one for one in programs if one != "sleep"), "")
    if url := next((one.url for one in command.endpoints if one.url), None):
        folder = _FIRST_FOLDER.match(url)
        return _kind("request", folder[0] if folder else "", program)
    if command.endpoints:
        return _kind("connection", _ports(command.endpoints[0].ports), program)
    return _kind("command", "", program)


def _ports(ports: Ports | None) -> str:
    """Return the ports as they would be typed. A scan of many has none to name."""
    if not ports or sum(map(len, ports)) > _MAX_PORTS:
        return ""
    return ",".join(map(str, sorted({port for span in ports for port in span})))
