"""Says which requests each tool of an `api` block can send, so that a gate holds for all that can."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import parse_qsl, unquote, urlsplit

from ..config.api import Api
from ..config.models import Config
from ..config.placeholders import IN_URL, Placeholder
from ..config.queries import Query
from ..config.variables import Unset
from ..errors import ConfigError
from ..text.host_names import canonical_host
from ..tool import Tool

_SENDS = re.compile(r"(?P<method>[A-Z]+) (?:(?P<endpoint>[\w-]+):)?(?P<path>/\S*)")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_ANYTHING = "{anything}"


@dataclass(frozen=True)
class Request:
    """The requests that one template can make."""

    origin: tuple[str, int | None]
    path: tuple[str, ...]
    """Its segments, in which `*` stands for any text."""
    method: str = ""
    content: object = _ANYTHING
    """The parameters and the body, with their placeholders."""
    only_reads: bool = False

    def can_do(self, gated: object) -> bool:
        return (
            isinstance(gated, Request)
            and (self.origin, self.method, len(self.path)) == (gated.origin, gated.method, len(gated.path))
            and all(map(_segments_can_be_equal, self.path, gated.path))
            and _can_be_equal(self.content, gated.content)
        )


@dataclass(frozen=True)
class AnyRequest(Request):
    """Every request below a base URL, for a tool that does not say which it sends."""

    python_tool: str | None = None
    """The name of such a tool. It is `None` for `api_call`, whose caller chooses the request."""

    def can_do(self, gated: object) -> bool:
        if not (isinstance(gated, Request) and self.origin == gated.origin):
            return False
        if self.python_tool and isinstance(gated, AnyRequest):  # nothing is known of either but its name
            return self.python_tool == gated.python_tool
        is_below = all(map(_segments_can_be_equal, self.path, gated.path))
        return is_below and (gated.only_reads or not self.only_reads)


def requests_of(config: Config, tools: Iterable[Tool]) -> dict[str, list[Request]]:
    """Return the requests of each of the config's tools. A service whose URL is not set gets none."""
    return {tool.name: list(_requests(config, tool)) for tool in tools}


def _requests(config: Config, tool: Tool) -> Iterator[Request]:
    if query := config.queries.get(tool.name):
        if url := _url(config, query.endpoint, query.url):
            yield Request(*_locate(url), query.method, _content(query, url), query.read_only)
    elif tool.sends is not None:
        for text in tool.sends:
            if not (sent := _SENDS.fullmatch(text)) or sent["endpoint"] not in (None, *config.endpoints):
                raise ConfigError(f"{tool.name}: sends takes METHOD /path or METHOD ENDPOINT:/path: {text}")
            if url := _url(config, sent["endpoint"], sent["path"]):
                yield Request(*_locate(url), sent["method"], only_reads=tool.read_only)
    elif tool.open_world:
        name = tool.name if config.tools else None
        for endpoint in (None, *config.endpoints) if name else (None,):
            if url := _url(config, endpoint, "/"):
                yield AnyRequest(*_locate(url), only_reads=tool.read_only, python_tool=name)


def _url(config: Config, endpoint: str | None, path: str) -> str | None:
    api: Api | None = config.endpoints[endpoint] if endpoint else config.api
    if isinstance(path, Unset):
        return None
    if not path.startswith("/"):
        return path
    return None if not api or isinstance(api.base_url, Unset) else api.base_url + path


def _locate(url: str) -> tuple[tuple[str, int | None], tuple[str, ...]]:
    parts = urlsplit(url)
    origin = canonical_host(parts.hostname or ""), parts.port or _DEFAULT_PORTS.get(parts.scheme)
    return origin, tuple(filter(None, unquote(IN_URL.sub("*", parts.path)).lower().split("/")))


def _content(query: Query, url: str) -> object:
    if query.passes_through:
        return _ANYTHING
    return [{**dict(parse_qsl(urlsplit(url).query)), **query.params}, query.body]


def _segments_can_be_equal(one: str, other: str) -> bool:
    if "*" not in one or "*" not in other:
        return fnmatchcase(one, other) or fnmatchcase(other, one)
    starts = sorted(text.partition("*")[0] for text in (one, other))
    ends = sorted((text.rpartition("*")[2] for text in (one, other)), key=len)
    return starts[1].startswith(starts[0]) and ends[1].endswith(ends[0])


def _can_be_equal(one: object, other: object) -> bool:
    """Tell whether two templates can ask for the same thing. Only two fixed texts that differ rule that out.

    Such a text is how a service with one URL is told what to do, as in `{"action": "delete"}`.
    """
    if isinstance(one, dict) and isinstance(other, dict):
        return all(_can_be_equal(one[key], other[key]) for key in one.keys() & other.keys())
    if isinstance(one, list) and isinstance(other, list):
        return all(map(_can_be_equal, one, other))
    if isinstance(one, str) and isinstance(other, str):
        return one.lower() == other.lower() or any(map(Placeholder.read, (one, other)))
    return True
