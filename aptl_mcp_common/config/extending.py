"""Lays a config over the one that it extends."""

from collections.abc import Mapping
from typing import Any


def overlay(base: Any, own: Any, key: str = "") -> Any:
    """Merge objects key by key. Null removes a key of the base, and any other value replaces the base's.

    A block of another `type` replaces the base's, whose keys would not fit it. `disabled_tools` is
    added to, so that disabling one tool never enables another. A `warning` is about the base's `baseUrl`,
    so it goes when that is replaced.
    """
    if key == "disabled_tools" and isinstance(base, list) and isinstance(own, list):
        return [*base, *(name for name in own if name not in base)]
    if not (isinstance(base, Mapping) and isinstance(own, Mapping)):
        return own
    if key in ("auth", "channel", "alerts") and own.get("type", base.get("type")) != base.get("type"):
        return own
    if "baseUrl" in own:
        base = {name: value for name, value in base.items() if name != "warning"}
    merged = {**base, **{name: overlay(base.get(name), value, name) for name, value in own.items()}}
    return {name: value for name, value in merged.items() if value is not None or base.get(name) is None}
