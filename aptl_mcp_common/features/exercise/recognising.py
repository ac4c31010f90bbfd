"""Tells which recorded calls are actions and where they ran, and which queries search a SIEM.

A tool says so with `action`, and a query with `finds`. But stored records, users' own tools, copied configs
and LilRAE's configs have neither. They are recognised by name and by URL, here and nowhere else.
"""

import re
from typing import NamedTuple

from aptl_mcp_common.config.models import Config
from aptl_mcp_common.config.queries import Query
from aptl_mcp_common.record.reading import Line

SEARCH_URL = re.compile(r"(?P<origin>.*)/(?P<index>[^/]+)/_search")

_ACTIONS = {
    "_run_command": "command",
    "_session_command": "command",
    "_session_input": "input",
    "_interactive_session": "open_session",
    "_background_session": "open_session",
    "_read_file": "read_file",
    "_write_file": "write_file",
    "_download_file": "read_file",
    "_upload_file": "write_file",
}


class Search(NamedTuple):
    """A query that reaches the indexer."""

    query: Query
    names_the_index: bool
    """Whether its index is the one to read. If not, that of Wazuh is read in its place."""


def action_of(call: Line) -> str | None:
    """Return the call's action, or else that of the shell tool whose name its tool's name ends with."""
    tool = str(call.get("tool"))
    return call.get("action") or next((_ACTIONS[end] for end in _ACTIONS if tool.endswith(end)), None)


def search_for(config: Config, kind: str) -> Search | None:
    """Return the config's search for `alerts` or for `archives`, if it has any search."""
    for query in config.queries.values():
        if query.finds == kind:
            url = SEARCH_URL.fullmatch(query.url)
            return Search(query, not (url and "{" in url["index"]))
    return _search_by_url(config, kind)


def _search_by_url(config: Config, kind: str) -> Search | None:
    """Return the search whose one index has `kind` in its name, or else the first search."""
    searches = [
        (one, url["index"]) for one in config.queries.values() if (url := SEARCH_URL.fullmatch(one.url))
    ]
    for query, index in searches:
        if kind in index and not re.search("[,{]", index):
            return Search(query, True)
    if not searches:
        return None
    query, index = searches[0]
    return Search(query, kind == "alerts" and not re.search("[,{]|archives", index))


class ShellTarget(NamedTuple):
    """The account and the machine that a recorded call ran on."""

    user: str
    host: str
    """An address or a host name. For exec, it is the container's name, or `POD.NAMESPACE`."""
    over_ssh: bool


def shell_target(target: object) -> ShellTarget | None:
    """Return the parts of a line's `target`, or `None` if it names no shell.

    It is `USER@HOST:PORT` for SSH, and `USER@PROGRAM://NAME...` for exec.
    """
    user, at, address = str(target).rpartition("@")
    if not at:
        return None
    _, scheme, container = address.partition("://")
    if scheme:
        return ShellTarget(user, container.partition("/")[0], over_ssh=False)
    return ShellTarget(user, address.rsplit(":", 1)[0], over_ssh=True)
