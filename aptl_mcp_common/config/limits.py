"""The limits on a config's size, which keep the time and memory to load it small."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from ..errors import Problem, UnusableFileError
from ..text.nesting import MAX_NESTING
from .credentials import ROUTE_KEYS
from .written import QUERY_DATA_KEYS, as_object, bases_of, endpoint_of

MAX_VALUES = 100_000
MAX_CHARACTERS = 4 * 1024 * 1024
MAX_KEYS = 2000
"""The most keys in one object, such as `queries`."""
MAX_STRING_CHARACTERS = 256 * 1024
MAX_PATH_CHARACTERS = 2000
"""The longest path of keys to a value, which each problem with that value repeats."""


def require_bounded(label: str, document: Any) -> None:
    """Raise `UnusableFileError` if a config is past a limit, counting what its queries inherit."""
    if fault := next(_faults(document), None):
        raise UnusableFileError([Problem(label, fault)])


def _faults(document: Any) -> Iterator[str]:
    characters = 0
    values = chain.from_iterable(map(_walk, chain([document], _inherited_parts(document))))
    for count, (value, depth, path_length) in enumerate(values, 1):
        if isinstance(value, str):
            characters += len(value)
            if len(value) > MAX_STRING_CHARACTERS:
                yield f"it has a string of more than {MAX_STRING_CHARACTERS:,} characters."
        elif isinstance(value, dict) and len(value) > MAX_KEYS:
            yield f"it has an object with more than {MAX_KEYS:,} keys."
        elif isinstance(value, dict | list) and depth > MAX_NESTING:
            yield f"it is nested more than {MAX_NESTING} levels deep."
        if path_length > MAX_PATH_CHARACTERS:
            yield f"the keys above a value have more than {MAX_PATH_CHARACTERS:,} characters."
        if count > MAX_VALUES or characters > MAX_CHARACTERS:
            yield (
                f"with what it inherits, it has more than {MAX_VALUES:,} values or {MAX_CHARACTERS:,} "
                "characters. Split it into several configs."
            )


def _walk(value: Any, depth: int = 1, path_length: int = 0) -> Iterator[tuple[Any, int, int]]:
    """Yield each value, before those within it, with its depth and the length of the keys above it."""
    yield value, depth, path_length
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(item, depth + 1, path_length + len(str(key)))


def _inherited_parts(document: Any) -> Iterator[Any]:
    """Yield what each query takes from its endpoint, and from the queries that it extends."""
    config = as_object(document)
    queries = as_object(config.get("queries"))
    for query in map(as_object, queries.values()):
        endpoint = endpoint_of(query, config)
        yield from (endpoint[key] for key in ROUTE_KEYS if key in endpoint)
        for base in bases_of(query, queries):
            yield from map(base.get, QUERY_DATA_KEYS)
