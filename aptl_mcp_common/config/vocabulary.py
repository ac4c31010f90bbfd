"""Fills in `${name.term}`, with which one config serves several versions of a service."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

from pydantic import ConfigDict, Field

from .. import plugins
from ..errors import Problem, UnusableFileError, suggestion
from .base import Block
from .variables import Variables, variables_in
from .written import as_object

Read = Callable[[str, Mapping[str, Any]], Awaitable[Any]]
"""Posts a body that changes nothing to a path of the service, and returns the response's data."""


class Terms(Protocol):
    """What a feature knows of one version of a service. The hook `vocabulary` makes it from the version."""

    @property
    def terms(self) -> Mapping[str, Any]:
        """The JSON value of each term."""

    async def version_seen(self, read: Read) -> str | None:
        """Say which version the service is, if that shows, or raise `ToolError` if it is another."""


class Vocabulary(Block):
    """The service and version whose names replace each `${NAME.TERM}` in the config."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str = Field(pattern=r"^\w+$")
    """`wazuh`."""
    version: str
    """A version such as `5` or `4.12.0`."""

    def load(self) -> Terms:
        """Return the terms, or raise `ValueError` if the service or its version is not known."""
        if not (found := plugins.find("vocabulary", self.name)):
            nearest = suggestion(self.name, plugins.names("vocabulary"))
            raise ValueError(f"there is no vocabulary {self.name[:100]}.{nearest}")
        terms: Terms = found.load()(self.version)
        return terms


def with_terms(label: str, written: Any, variables: Variables) -> Any:
    """Return a config with the terms of its `vocabulary` filled in, or raise `UnusableFileError`."""
    block = as_object(as_object(written).get("vocabulary"))
    if not block.keys() >= {"name", "version"}:  # there is none, or validation reports it
        return written
    name, version = (variables.expand(str(block[key])) for key in ("name", "version"))
    try:
        terms = Vocabulary.model_construct(name=name, version=version).load().terms
    except ValueError as error:
        sources = "".join(f" Look at {one}." for one in variables_in(str(block["version"])))
        raise UnusableFileError([Problem(label, f"{error}{sources}", "vocabulary")]) from None
    try:
        return _Filler(name, terms).fill(written)
    except ValueError as error:
        raise UnusableFileError([Problem(label, str(error))]) from None


class _Filler:
    """Replaces terms. A whole string may become any JSON value, and a list in a list gives its items."""

    def __init__(self, name: str, terms: Mapping[str, Any]) -> None:
        self._terms = terms
        self._reference = re.compile(rf"(?<!\$)\$\{{{re.escape(name)}\.([\w.]+)\}}")

    def fill(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            entries = ((key, item, self.fill(item)) for key, item in value.items())
            return {key: filled for key, item, filled in entries if filled is not None or item is None}
        if isinstance(value, list):
            return [one for item in value for one in self._items_from(item)]
        if not (isinstance(value, str) and "${" in value and self._reference.search(value)):
            return value
        if whole := self._reference.fullmatch(value):
            return self._value_of(whole)
        return self._reference.sub(self._text_of, value)

    def _items_from(self, item: Any) -> list[Any]:
        filled = self.fill(item)
        return filled if isinstance(filled, list) and isinstance(item, str) else [filled]

    def _value_of(self, reference: re.Match[str]) -> Any:
        if reference[1] not in self._terms:
            nearest = suggestion(reference[1], self._terms)
            raise ValueError(f"{reference[0][:100]} is not in the vocabulary.{nearest}")
        return self._terms[reference[1]]

    def _text_of(self, reference: re.Match[str]) -> str:
        if not isinstance(text := self._value_of(reference), str):
            raise ValueError(f"{reference[0]} is not text, so it must be a whole value.")
        return text
