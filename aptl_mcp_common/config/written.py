"""Looks into a config as it was written, before anything is known to be valid."""

from collections.abc import Iterator, Mapping
from typing import Any

Json = Mapping[str, Any]

QUERY_DATA_KEYS = ("arguments", "params", "body")
"""The keys of a query that hold its data, which a query that extends it inherits."""


def as_object(value: object) -> Json:
    """Return the value if it is a JSON object, and else an empty one."""
    return value if isinstance(value, Mapping) else {}


def object_at(document: object, *place: str) -> Any:
    """Return the object at a place in a document, or an empty one if there is none."""
    for key in place:
        document = as_object(document).get(key)
    return as_object(document)


def endpoint_of(query: Json, config: Json) -> Json:
    name = query.get("endpoint")
    return as_object(object_at(config, "endpoints", name) if isinstance(name, str) else config.get("api"))


def bases_of(query: Json, queries: Json) -> Iterator[Json]:
    """Yield the queries that one extends, nearest first. A cycle is followed once."""
    seen = set()
    while isinstance(name := query.get("extends"), str) and name not in seen:
        seen.add(name)
        yield (query := as_object(queries.get(name)))
