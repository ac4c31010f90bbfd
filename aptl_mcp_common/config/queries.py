"""Models of the `queries` block, in which each HTTP request becomes a tool."""

import re
from collections.abc import Iterator
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from ..errors import suggestion
from .api import AuthAndTLS, Factory, HeaderName, Method, Positive, ReplyRules, ResponseType, Url
from .base import Block, Deferred
from .expressions import Expression, arguments_read_by
from .placeholders import IN_URL, names_in, texts_in
from .problems import raise_conflicts
from .variables import unset_within

PAGING_VALUES = ("limit", "offset", "end", "page", "after")
SHAPED = "shaped"
"""The name of a placeholder that is true unless the caller passed raw `params` or a raw `body`."""
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"

JsonType = Literal["string", "integer", "number", "boolean", "array", "object", "null"]
Count = Annotated[int, Field(ge=0)]


def _require_variables_set(default: Any) -> Any:
    for _, text in unset_within(default):
        raise ValueError(f"needs the variable {', '.join(text.names)}, which is not set")
    return default


class Argument(Block):
    """The JSON Schema of one argument."""

    model_config = ConfigDict(alias_generator=to_camel)

    type: JsonType | list[JsonType] | None = None
    listed_type: JsonType | None = Field(None, alias="x-listed-type")
    """The only one of several types that clients are shown, which keeps the list of tools short."""
    title: str | None = None
    description: str | None = None
    default: Annotated[Any, AfterValidator(_require_variables_set)] = None
    examples: list[Any] | None = None
    enum: list[Any] | None = None
    const: Any = None
    format: str | None = None
    pattern: re.Pattern[str] | None = None
    pattern_hint: str | None = None
    """What `pattern` wants, in words and with an example. An error quotes it after "give"."""
    min_length: Count | None = None
    max_length: Count | None = None
    minimum: int | float | None = None
    maximum: int | float | None = None
    exclusive_minimum: int | float | None = None
    exclusive_maximum: int | float | None = None
    multiple_of: int | float | None = None
    items: "Argument | None" = None
    min_items: Count | None = None
    max_items: Count | None = None
    unique_items: bool | None = None
    properties: "dict[str, Argument] | None" = None
    required: list[str] | None = None
    additional_properties: "bool | Argument | None" = None
    any_of: "list[Argument] | None" = None
    one_of: "list[Argument] | None" = None
    all_of: "list[Argument] | None" = None

    def as_schema(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class Paging(Block):
    """Paging adds the arguments `limit` and `cursor`, and `total` and `next_cursor` to replies."""

    limit: Positive = 20
    """The number of items on a page if the caller gives no `limit`."""
    max_limit: Positive = 500
    """The largest `limit` that a caller may give."""
    total: Expression | None = None
    """JMESPath for the number of items on all pages together."""
    after: Expression | None = None
    """JMESPath for a list with each item's sort key. The key of the last item returned fills `{after}`."""
    next: Expression | None = None
    """JMESPath for the service's next-page token, which fills `{after}`."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.after and self.next:
            raise ValueError("takes after or next, not both")
        if self.limit > self.max_limit:
            raise ValueError(f"limit ({self.limit}) must not exceed max_limit ({self.max_limit})")
        return self


class Query(AuthAndTLS, ReplyRules):
    """One HTTP request, offered as a tool."""

    url: Deferred[Url]
    """A path below the endpoint's `baseUrl`, or an absolute URL. Arguments or `params` fill each `{name}`."""
    endpoint: str | None = None
    """The name of the entry in `endpoints` to send the request to. By default, it goes to `api`."""
    method: Method = "GET"
    description: str = ""
    """The description of the tool, which the agent reads."""
    extends: str | None = None
    """The name of a query to inherit `arguments`, `params` and `body` from. This query's own keys win."""
    arguments: dict[str, Argument] | None = None
    """The tool's typed arguments. Each one replaces the string `"{name}"` in `params` and `body`."""
    required: list[str] = []
    """The names of the arguments that a caller must give."""
    required_with_body: list[str] = []
    """The arguments that an optional body needs. If it gets none of its arguments, no body is sent."""
    send_empty: list[str] = []
    """The arguments whose `""`, `[]` or `null` is sent, as to clear a field. Others' count as left out."""
    params: dict[str, Any] = {}
    """Parameters for the query string, and values for each `{name}` in the URL."""
    path_param_patterns: dict[str, re.Pattern[str]] = {}
    """Maps a `{name}` in the URL to a regular expression for its whole value. A mismatch sends nothing."""
    headers: dict[HeaderName, str] = {}
    """Headers whose values are arguments, such as `{"X-Scan-Type": "{scan_type}"}`."""
    body: Deferred[dict[str, Any] | list[Any] | str | None] = None
    """The request body. An object or array is sent as JSON, and a string is sent unchanged."""
    content_type: Annotated[str, Field(pattern=r"^[\w.+-]+/[ -~]+$")] | None = None
    """The body's media type. With that of a URL-encoded or multipart form, an object is sent as that form."""
    files: list[str] = []
    """The keys of a multipart `body` that are files. Each is an object with a `name` and a text `content`."""
    passthrough: bool | None = None
    """Whether callers may pass raw `params` and `body`. By default, only without `arguments` and `paging`."""
    aliases: dict[str, str] = {}
    """Maps a key in a caller's raw `params` or `body` to the typed argument that it stands for."""
    response_type: ResponseType = "json"
    """Whether to parse the response as JSON, or return it as text."""
    expect: Expression | None = None
    """JMESPath for what every real answer holds. If it gives null or false, the call fails."""
    shape: Expression | None = None
    """JMESPath that selects the reply's `data` from the response. With `paging`, it must give the items."""
    flat: bool = False
    """Whether to put the keys that `shape` gives at the top level of the reply, instead of under `data`."""
    paging: Paging | None = None
    parent: str | None = None
    """The query that reads the thing whose items this one lists. An empty list fails if that gets a 404."""
    handler: Factory | None = None
    """A Python function, as `module:name`, that sends the request and may send others to check its reply."""
    finds: Literal["alerts", "archives"] | None = None
    """Says that `url` searches an index of alerts, or of archived events. The debrief reads that index."""
    read_only: bool = False
    """Whether the request changes nothing. This is not inferred, since some services act on a GET."""
    destructive: bool = True
    """Whether the request may overwrite or delete data, rather than only add. Ignored if `read_only`."""

    @property
    def has_placeholders(self) -> bool:
        """Whether placeholders are filled. If not, `params` and `body` are sent as written."""
        return self.arguments is not None or self.paging is not None

    @property
    def passes_through(self) -> bool:
        return not self.has_placeholders if self.passthrough is None else self.passthrough

    @cached_property
    def url_names(self) -> list[str]:
        return list(dict.fromkeys(IN_URL.findall(self.url)))

    @cached_property
    def placeholder_names(self) -> set[str]:
        """The names of the placeholders in the URL, `params`, `headers` and `body`."""
        from_url = {name for name in self.url_names if name not in self.params}
        return names_in(self.params, self.headers, self.body) | from_url if self.has_placeholders else set()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        raise_conflicts(((), why) for why in self._inconsistencies())
        return self

    def _inconsistencies(self) -> Iterator[str]:
        declared = set(self.arguments or ())
        known = declared | set(PAGING_VALUES if self.paging else ()) | set([SHAPED] if self.shape else [])
        used = self.placeholder_names | arguments_read_by(self.shape, self.error, self.partial, self.expect)
        listed = {*self.required, *self.required_with_body, *self.send_empty, *self.aliases.values()}
        for name in sorted((used - known) | (listed - declared)):
            yield f"{name} is not among its arguments.{suggestion(name, known)}"
        for name in sorted(declared - used):
            yield f'the argument {name} is not used: put "{{{name}}}" in url, params or body'
        for name in sorted(self.path_param_patterns.keys() - self.url_names):
            nearest = suggestion(name, self.url_names)
            yield f"path_param_patterns names {name}, but the url has no {{{name}}}.{nearest}"
        for key, is_set, names in [
            ("paging", self.paging, [*PAGING_VALUES, "cursor"]),
            ("passthrough", self.passes_through, ["params", "body"]),
            ("shape", self.shape, [SHAPED]),
        ]:
            if is_set and (taken := declared.intersection(names)):
                yield f"the argument name {min(taken)} is reserved by {key}"
        for text in texts_in([self.params, self.body]):
            if known.intersection(re.findall(r"\{(\w+)[|}]", text)) and not names_in(text):
                yield f"a placeholder must be a whole value, not part of a string as in {text[:60]!r}"
        for name, value in self.headers.items():
            if not (self.has_placeholders and names_in(value)):
                yield f"the header {name} must be a placeholder; put a fixed value in default_headers"
        if self.paging and bool(self.paging.after or self.paging.next) != ("after" in self.placeholder_names):
            yield '"{after}" in the request must be used together with paging.after or paging.next'
        if self.paging and self.placeholder_names & {*PAGING_VALUES} == {"limit"}:
            yield '"{limit}" alone cannot reach a second page: use "{end}", or add "{offset}"'
        if self.files and self.content_type != MULTIPART:
            yield f"files needs the content_type {MULTIPART}"
        if self.flat and (self.paging or not self.shape):
            yield "flat needs a shape, and cannot be used with paging"
        if self.response_type == "text" and (self.shape or self.paging):
            yield "shape and paging cannot be used with the response_type text"


def _resolve_extends(queries: Any) -> Any:
    """Merge each query with the one that it extends, before either is validated."""
    if not isinstance(queries, dict):
        return queries
    bases = {
        name: query["extends"]
        for name, query in queries.items()
        if isinstance(query, dict) and isinstance(query.get("extends"), str)
    }
    try:
        order = list(TopologicalSorter({name: [base] for name, base in bases.items()}).static_order())
    except CycleError as error:
        raise ValueError(f"extends forms a cycle: {', '.join(error.args[1])}") from None
    resolved = dict(queries)
    for name in filter(bases.__contains__, order):
        if (base := bases[name]) not in queries:
            raise ValueError(f"{name} extends {base}, which is not a query.{suggestion(base, queries)}")
        if isinstance(resolved[base], dict):
            resolved[name] = _merge_with_base(resolved[base], queries[name])
    return resolved


def _merge_with_base(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    merged = dict(own)
    for key in ("arguments", "params", "body"):
        inherited, overrides = base.get(key), own.get(key, {})
        if isinstance(inherited, dict) and isinstance(overrides, dict):
            merged[key] = {
                name: value for name, value in (inherited | overrides).items() if value is not None
            }
        elif key in base:
            merged.setdefault(key, inherited)
    if isinstance(arguments := merged.get("arguments"), dict) and isinstance(base.get("arguments"), dict):
        used = names_in(merged.get("params"), own.get("headers"), merged.get("body"))
        used |= {*IN_URL.findall(str(own.get("url")))}
        kept = used | set(own.get("arguments", ()))
        merged["arguments"] = {name: schema for name, schema in arguments.items() if name in kept}
    return merged


def _check_parents(queries: dict[str, Query]) -> dict[str, Query]:
    for name, query in queries.items():
        if query.parent is None:
            continue
        if not (parent := queries.get(query.parent)):
            nearest = suggestion(query.parent, queries)
            raise ValueError(f"the parent of {name}, {query.parent}, is not a query.{nearest}")
        if not parent.read_only or parent.paging or parent.parent:
            raise ValueError(f"the parent of {name} must be read_only, with no paging or parent of its own")
        if missing := sorted({*(parent.arguments or ())} - {*(query.arguments or ())}):
            raise ValueError(f"{name} needs the arguments of its parent: {', '.join(missing)}")
    return queries


Queries = Annotated[dict[str, Query], BeforeValidator(_resolve_extends), AfterValidator(_check_parents)]
