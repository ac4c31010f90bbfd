"""`{name}` and `{name|conversion}`: where a query's arguments go, and in which form."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time
from typing import Any, NamedTuple, Self
from uuid import uuid4

from ..errors import suggestion
from ..util.replies import to_json
from ..util.times import iso, parse_time

IN_URL = re.compile(r"(?<!\$)\{([A-Za-z_][\w.-]*)\}")  # ${NAME} is a variable
_WHOLE = re.compile(r"\{([A-Za-z_][\w.-]*(?: *\| *\w+)*)\}")

Conversion = Callable[[Any, datetime], Any]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value)


def _each(convert: Conversion) -> Conversion:
    return lambda value, now: (
        [convert(one, now) for one in value] if isinstance(value, list) else convert(value, now)
    )


def _moment(value: Any, now: datetime, of_day: time = time.min) -> datetime:
    parsed = value if isinstance(value, date) else parse_time(value, now)
    return parsed if isinstance(parsed, datetime) else datetime.combine(parsed, of_day, UTC)


def _padded(value: Any, now: datetime) -> str:
    text = _text(value)
    return text.zfill(3) if text.isdecimal() else text


CONVERSIONS: dict[str, Conversion] = {
    "text": _each(lambda value, now: _text(value)),
    "json": lambda value, now: _text(value),
    "commas": lambda value, now: ",".join(map(_text, value)) if isinstance(value, list) else value,
    "pad3": _each(_padded),
    "contains": lambda value, now: "*" + re.sub(r"[*?\\]", r"\\\g<0>", _text(value)) + "*",
    "before_port": lambda value, now: f"[{value}]:" if ":" in str(value) else f"{value}:",
    "tilde": lambda value, now: f"~{value}" if _text(value).isdecimal() else value,
    "or_uuid": lambda value, now: str(uuid4()) if value is None else value,
    "iso": lambda value, now: iso(_moment(value, now)),
    "date": lambda value, now: _moment(value, now).date().isoformat(),
    "epoch_s": lambda value, now: int(_moment(value, now).timestamp()),
    "epoch_ms": lambda value, now: round(_moment(value, now).timestamp() * 1000),
    "end_of_day": lambda value, now: _moment(value, now, time(23, 59, 59, 999_000)),
}


class Placeholder(NamedTuple):
    name: str
    conversions: tuple[str, ...] = ()

    @classmethod
    def read(cls, value: object) -> Self | None:
        """The placeholder that a text is as a whole. Nothing is ever pasted into a longer text."""
        if not isinstance(value, str) or not (match := _WHOLE.fullmatch(value)):
            return None
        name, *conversions = match[1].replace(" ", "").split("|")
        for conversion in conversions:
            if conversion not in CONVERSIONS:
                raise ValueError(f"{value} has an unknown conversion.{suggestion(conversion, CONVERSIONS)}")
        return cls(name, tuple(conversions))

    def convert(self, value: Any, now: datetime) -> Any:
        """None stands for an absent value.

        Raises:
            ValueError: With what to give instead.
        """
        for conversion in self.conversions:
            if value is not None or conversion == "or_uuid":
                value = CONVERSIONS[conversion](value, now)
        return value


def texts_in(template: object) -> Iterator[str]:
    if isinstance(template, str):
        yield template
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from texts_in(item)


def names_in(*templates: object) -> set[str]:
    found = map(Placeholder.read, texts_in(list(templates)))
    return {placeholder.name for placeholder in found if placeholder}
