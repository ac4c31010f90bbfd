"""Builds URLs so that a caller's values cannot change the host or the shape of the path."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from ..config.placeholders import IN_URL
from ..errors import ToolError
from ..payloads.replies import to_json
from ..payloads.sizes import is_within

MAX_URL_LENGTH = 65_536  # httpx sends no longer one

_STARTS_WITH_HOST = re.compile(r"\s*([A-Za-z][A-Za-z0-9+.-]*:)?[/\\]{2}")
_DOT_SEGMENT = re.compile(r"(^|[/\\])\.\.?($|[/\\;])")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def split_origin(url: str) -> tuple[str, str]:
    """Split an absolute URL into its normalised origin, and its path with the query string."""
    parts = urlsplit(url)
    host = parts.netloc.lower().removesuffix(f":{_DEFAULT_PORTS[parts.scheme]}")
    return f"{parts.scheme}://{host}", parts.path + (f"?{parts.query}" if parts.query else "")


def fill(template: str, params: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Fill each `{name}` in the template as one path segment. Return the URL and the unused params."""
    if not (names := list(dict.fromkeys(IN_URL.findall(template)))):
        return template, dict(params)
    if missing := [f"params.{name}" for name in names if params.get(name) in (None, "")]:
        raise ToolError(f"The URL needs a value for {', '.join(missing)}. Nothing was sent.")
    if compound := [f"params.{name}" for name in names if isinstance(params[name], dict | list)]:
        raise ToolError(f"{', '.join(compound)} must be one text or number, as it is part of the URL.")
    _refuse_oversized([params[name] for name in names])
    filled = IN_URL.sub(lambda match: _encode(params[match[1]]), template)
    return filled, {name: value for name, value in params.items() if name not in names}


def below(base_url: str, path: str, params: Mapping[str, Any]) -> str:
    """Return the URL of `path` below `base_url`, with `params` added to its query string."""
    _refuse_oversized([path, dict(params)])
    if _STARTS_WITH_HOST.match(path):
        origin, _ = split_origin(base_url)
        raise ToolError(f"Give a path such as /status, not a URL: requests go only to {origin}.")
    route, _, query = path.replace("#", "%23").partition("?")
    # The path is decoded first, because a proxy in front of the service may decode it too.
    if _DOT_SEGMENT.search(unquote(route)):
        raise ToolError("A path, or a value in it, must not have . or .. as a segment. Nothing was sent.")
    pairs = [
        f"{_encode(name)}={_encode(value)}"
        for name, given in params.items()
        for value in (given if isinstance(given, list | tuple) else [given])
        if value is not None
    ]
    query = "&".join(filter(None, [query, *pairs]))
    slash = "/" if route and not route.startswith("/") else ""
    return base_url + slash + route + (f"?{query}" if query else "")


def _refuse_oversized(parts: list[object]) -> None:
    """Refuse parts that cannot fit in a URL, before any time is spent on encoding them."""
    if not is_within(parts, values=MAX_URL_LENGTH // 4, characters=MAX_URL_LENGTH):
        raise ToolError(
            f"The URL cannot be used: it would be too long, at over {MAX_URL_LENGTH:,} characters."
        )


def _encode(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    # `*` and `,` are not encoded, because index patterns and lists of ids are written with them.
    return quote(value if isinstance(value, str) else to_json(value).strip('"'), safe="*,")
