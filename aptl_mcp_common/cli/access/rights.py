"""Turns what an operator types for `access` into the access file's terms, and back."""

from collections.abc import Iterable, Mapping

from ...access.file import Grant
from ...config.loading import load_config
from ...config.shipped import shipped_configs
from ...errors import suggestion
from ...util.logs import logger


def listed(options: Iterable[str]) -> list[str]:
    """A flag may be repeated, or hold a list with commas."""
    return list(dict.fromkeys(item.strip() for option in options for item in option.split(",")))


def server_names(options: Iterable[str]) -> list[str]:
    names = [load_config(one).server.name if one.endswith(".json") else one for one in listed(options)]
    warn_of_slips(names)
    return names


def warn_of_slips(servers: Iterable[str]) -> None:
    """No error, as a name may be that of a config on another machine."""
    for name in dict.fromkeys(servers):
        if name not in shipped_configs() and (guess := suggestion(name.lower(), shipped_configs())):
            logger.warning("%r is no shipped server, so it must be a config's server.name.%s", name, guess)


def describe_grants(grants: Mapping[str, Grant]) -> str:
    rows = [("CALLER", "SERVERS", "TOOLS")]
    for name, grant in grants.items():
        rows.append((name, ",".join(grant.servers), ",".join(grant.tools) + " (read-only)" * grant.read_only))
    names, servers = (max(len(row[column]) for row in rows) for column in (0, 1))
    return "\n".join(f"{row[0]:{names}}  {row[1]:{servers}}  {row[2]}" for row in rows)
