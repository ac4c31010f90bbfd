"""Writes MISP's value filters so that any stored value finds itself.

MISP stores a composite value, such as `192.0.2.1|80`, as two halves in the columns `value1` and `value2`.
Any other value is whole in `value1`, even if it has a `|`. The filter `value` is compared with each column
on its own, so a composite value never matches as a whole.
"""

from typing import Any

from .general import text

Filter = str | dict[str, list[str]]

_OR = "&&"


def with_first_halves(value: Any) -> Filter:
    """Return a filter for the value, or for its first half if it may be composite."""
    return _any_of(text(value), half=0)


def with_second_halves(value: Any) -> Filter:
    """Return a filter for the value, or for its second half. Together with `value1`, both must match."""
    return _any_of(text(value), half=1)


def value1(value: Any) -> Filter | None:
    """Return the filter for the column `value1`, which only a composite value needs."""
    return with_first_halves(value) if "|" in text(value) else None


def _any_of(value: str, half: int) -> Filter:
    # `&&` may separate alternatives, or be part of one value such as a command line.
    wholes = [value, *value.split(_OR)]
    halves = [one.split("|", 1)[half] for one in wholes if "|" in one]
    choices = list(dict.fromkeys(filter(None, wholes + halves)))
    # In a string, MISP splits at `&&`, reads a leading `!` as "not", and takes "0" for no filter at all.
    needs_list = any("&" in (one[0], one[-1]) or _OR in one or one[0] == "!" or one == "0" for one in choices)
    return {"OR": choices} if needs_list else _OR.join(choices)
