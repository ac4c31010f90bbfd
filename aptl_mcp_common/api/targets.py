"""Finds the origin that a tool sends its requests to, which the record stores as the call's target."""

from urllib.parse import urlsplit

from ..config.models import Config
from ..config.variables import Unset


def origin_of(config: Config, tool: str) -> str | None:
    """Return the tool's origin, or `None` if a variable is unset or it is a Python tool.

    A Python tool has no single origin, because it may use any endpoint.
    """
    query = config.queries.get(tool)
    if not query and (config.queries or config.tools):
        return None
    endpoint = config.endpoints[query.endpoint] if query and query.endpoint else config.api
    for url in (query and query.url, endpoint and endpoint.base_url):
        if isinstance(url, Unset):
            return None
        if isinstance(url, str) and (parts := urlsplit(url)).netloc:
            return f"{parts.scheme}://{parts.netloc}"
    return None
