"""Encodes a request's body as a form."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

from ..config.queries import FORM
from ..payloads.replies import to_json


def encode_form(fields: Mapping[str, Any], content_type: str, files: Collection[str]) -> tuple[bytes, str]:
    """Return the body of a URL-encoded or multipart form, and its `Content-Type`.

    A list repeats its field, null is sent as empty text, and an object as JSON. Each field in `files` is an
    object with a `name` and a `content`, and is left out if it has no content.
    """
    if content_type == FORM:
        return urlencode([(key, _text(value)) for key, value in _pairs(fields)]).encode(), FORM
    import httpx2

    parts: list[tuple[str, tuple[str | None, bytes, str | None]]] = []
    for key, value in _pairs(fields):
        if key not in files:
            parts.append(
                (key, (None, _text(value).encode(), "application/json" if isinstance(value, dict) else None))
            )
        elif isinstance(value, dict) and value.get("content") is not None:
            parts.append((key, (_text(value.get("name") or key), _text(value["content"]).encode(), None)))
    request = httpx2.Request("POST", "/", files=parts)
    return request.read(), request.headers.get("content-type", FORM)  # a multipart body cannot be empty


def _pairs(fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        yield from ((key, item) for item in (value if isinstance(value, list) else [value]))


def _text(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else to_json(value)
