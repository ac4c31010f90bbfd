"""Parses `{name}` and `{name|conversion}`, which mark where an argument goes in a query's request."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time
from typing import Any, NamedTuple, Self
from uuid import uuid4

from ..errors import suggestion
from ..util.replies import to_json
from ..util.times import iso, parse_time

IN_URL = re.compile(r"(?<!\$)\{([A-Za-z_][\w.-]*)\}")  # but not ${NAME}, which is a variable
_PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w.-]*(?: *\| *\w+)*)\}")

Conversion = Callable[[Any, datetime], Any]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value)


def _for_each_item(convert: Conversion) -> Conversion:
    return lambda value, now: (
        [convert(one, now) for one in value] if isinstance(value, list) else convert(value, now)
    )


def _as_datetime(value: Any, now: datetime, time_of_day: time = time.min) -> datetime:
    parsed = value if isinstance(value, date) else parse_time(value, now)
    return parsed if isinstance(parsed, datetime) else datetime.combine(parsed, time_of_day, UTC)


def _pad3(value: Any, now: datetime) -> str:
    text = _text(value)
    return text.zfill(3) if text.isdecimal() else text


CONVERSIONS: dict[str, Conversion] = {
    "text": _for_each_item(lambda value, now: _text(value)),
    "json": lambda value, now: _text(value),
    "commas": lambda value, now: ",".join(map(_text, value)) if isinstance(value, list) else value,
    "pad3": _for_each_item(_pad3),
    "contains": lambda value, now: "*" + re.sub(r"[*?\\]", r"\\\g<0>", _text(value)) + "*",
    "before_port": lambda value, now: f"[{value}]:" if ":" in str(value) else f"{value}:",
    "tilde": lambda value, now: f"~{value}" if _text(value).isdecimal() else value,
    "or_uuid": lambda value, now: str(uuid4()) if value is None else value,
    "iso": lambda value, now: iso(_as_datetime(value, now)),
    "date": lambda value, now: _as_datetime(value, now).date().isoformat(),
    "epoch_s": lambda value, now: int(_as_datetime(value, now).timestamp()),
    "epoch_ms": lambda value, now: round(_as_datetime(value, now).timestamp() * 1000),
    "end_of_day": lambda value, now: _as_datetime(value, now, time(23, 59, 59, 999_000)),
}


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
            if conversion not in CONVERSIONS:
                raise ValueError(f"{value} has an unknown conversion.{suggestion(conversion, CONVERSIONS)}")
        return cls(name, tuple(conversions))

    def convert(self, value: Any, now: datetime) -> Any:
        """Apply the conversions to a value. `None` means that the argument is absent.

        Raises:
            ValueError: The value cannot be converted. The message says what to give instead.
        """
        for conversion in self.conversions:
            if value is not None or conversion == "or_uuid":
                value = CONVERSIONS[conversion](value, now)
        return value


def texts_in(template: object) -> Iterator[str]:
    """Yield every string value in a JSON template, at any depth."""
    if isinstance(template, str):
        yield template
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from texts_in(item)


def names_in(*templates: object) -> set[str]:
    """Return the names of all placeholders in the templates."""
    found = map(Placeholder.read, texts_in(list(templates)))
    return {placeholder.name for placeholder in found if placeholder}
