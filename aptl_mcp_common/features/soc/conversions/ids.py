"""Writes an id as the service that gave it out wants it back."""

import re
from typing import Any

from aptl_mcp_common.config.conversions import text


def pad3(value: Any) -> str | list[str]:
    """Return the id of one of Wazuh's agents, or of each in a list. It has at least three digits."""
    if isinstance(value, list):
        return [_padded(text(one)) for one in value]
    return _padded(text(value))


def _padded(given: str) -> str:
    return given.zfill(3) if given.isdecimal() else given


def tilde(value: Any) -> Any:
    """Return one of TheHive's ids, which is a number after a `~`."""
    return f"~{value}" if text(value).isdecimal() else value


def signature_id(value: Any) -> str:
    """Return Suricata's signature id, which its text log writes between a group and a revision."""
    match = re.fullmatch(r"([0-9]+)|[0-9]+:([0-9]+):[0-9]+", text(value))
    if not match:
        raise ValueError("give one signature id, such as 2013504 or 1:2013504:6")
    return match[1] or match[2]
