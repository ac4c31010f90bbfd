"""Parses `{name}` and `{name|conversion}`, which mark where an argument goes in a query's request."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple, Self

from ..errors import suggestion
from .conversions import conversion_named, conversion_names

IN_URL = re.compile(r"(?<!\$)\{([A-Za-z_][\w.-]*)\}")  # but not ${NAME}, which is a variable
_PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w.-]*(?: *\| *\w+)*)\}")


class Placeholder(NamedTuple):
    """An argument's name, and the conversions to apply to its value, from left to right."""

    name: str
    conversions: tuple[str, ...] = ()

    @classmethod
    def read(cls, value: object) -> Self | None:
        """Parse a string that is exactly one placeholder. Values are never inserted into longer strings."""
        if not isinstance(value, str) or not (match := _PLACEHOLDER.fullmatch(value)):
            return None
        name, *conversions = match[1].replace(" ", "").split("|")
        for conversion in conversions:
            if conversion not in conversion_names():
                raise ValueError(
                    f"{value} has an unknown conversion.{suggestion(conversion, conversion_names())}"
                )
        return cls(name, tuple(conversions))

    @property
    def names(self) -> set[str]:
        return {self.name}

    @property
    def needs_value(self) -> bool:
        """Whether it has no value without its argument."""
        return "or_uuid" not in self.conversions

    def convert(self, value: Any, now: datetime) -> Any:
        """Apply the conversions to a value. `None` means that the argument is absent.

        Raises:
            ValueError: The value cannot be converted. The message says what to give instead.
        """
        for conversion in self.conversions:
            if value is not None or conversion == "or_uuid":
                value = conversion_named(conversion)(value, now)
        return value


def texts_in(template: object) -> Iterator[str]:
    """Yield every string value in a JSON template, at any depth."""
    if isinstance(template, str):
        yield template
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from texts_in(item)


def placeholders_in(*templates: object) -> list[Placeholder]:
    return list(filter(None, map(Placeholder.read, texts_in(list(templates)))))


def names_in(*templates: object) -> set[str]:
    """Return the names of all placeholders in the templates."""
    return {placeholder.name for placeholder in placeholders_in(*templates)}
