"""Converts the flags of `access` into a caller's rights, and rights into a table."""

from collections.abc import Iterable, Mapping

from ...access.file import Grant
from ...config.loading import load_config
from ...config.shipped import shipped_configs
from ...errors import suggestion
from ...util.logs import logger


def split_at_commas(options: Iterable[str]) -> list[str]:
    """Return the distinct values of a flag that may be repeated, or may hold a list with commas."""
    return list(dict.fromkeys(item.strip() for option in options for item in option.split(",")))


def server_names(options: Iterable[str]) -> list[str]:
    """Return the values of `--server`, with each config's path replaced by its `server.name`."""
    names = [
        load_config(one).server.name if one.endswith(".json") else one for one in split_at_commas(options)
    ]
    warn_of_typos(names)
    return names


def warn_of_typos(servers: Iterable[str]) -> None:
    """Warn of each name that is close to a shipped server's.

    This is not an error, because the name may belong to a config on another machine.
    """
    for name in dict.fromkeys(servers):
        if name not in shipped_configs() and (guess := suggestion(name.lower(), shipped_configs())):
            logger.warning("%r is not a shipped server, so it must be a config's server.name.%s", name, guess)


def describe_grants(grants: Mapping[str, Grant]) -> str:
    """Format the grants as a table, with a row for each caller."""
    rows = [("CALLER", "SERVERS", "TOOLS")]
    for name, grant in grants.items():
        rows.append((name, ",".join(grant.servers), ",".join(grant.tools) + " (read-only)" * grant.read_only))
    names, servers = (max(len(row[column]) for row in rows) for column in (0, 1))
    return "\n".join(f"{row[0]:{names}}  {row[1]:{servers}}  {row[2]}" for row in rows)
