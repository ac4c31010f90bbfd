"""Conversions of text, numbers and ids."""

import re
from typing import Any
from uuid import uuid4

from ...payloads.replies import to_json
from ...text.catalogue_ids import parse_id


def text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value)


def commas(value: Any) -> Any:
    return ",".join(map(text, value)) if isinstance(value, list) else value


def pad3(value: Any) -> str:
    given = text(value)
    return given.zfill(3) if given.isdecimal() else given


def bit(value: Any) -> int:
    return 1 if value else 0


def contains(value: Any) -> str:
    return starred(re.sub(r"[*?\\]", r"\\\g<0>", text(value)))


def starred(value: Any) -> str:
    return f"*{text(value)}*"


def before_port(value: Any) -> str:
    return f"[{value}]:" if ":" in str(value) else f"{value}:"


def tilde(value: Any) -> Any:
    return f"~{value}" if text(value).isdecimal() else value


def or_uuid(value: Any) -> Any:
    return str(uuid4()) if value is None else value


def number_range(value: Any) -> str:
    """Return one whole number, or a range of two such as `10-15`, without any spaces."""
    match = re.fullmatch(r" *([0-9]{1,9}) *(?:- *([0-9]{1,9}) *)?", text(value))
    if not match:
        raise ValueError("give one whole number, or a range such as 10-15")
    low, high = match.groups()
    if high and int(low) > int(high):
        raise ValueError(f"the range is upside down. Give the lower number first: {high}-{low}")
    return f"{low}-{high}" if high else low


def technique(value: Any) -> str:
    """Return an ATT&CK technique's id as MITRE writes it, from any spelling that `parse_id` knows."""
    found = re.fullmatch(r"ATT&CK-(T[0-9.]+)", parse_id(text(value)[:100]) or "")
    if not found:
        raise ValueError("give one ATT&CK technique, such as T1110, T1110.001 or ATT&CK-T1110")
    return found[1]
