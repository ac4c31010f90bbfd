"""Redacts what a caller sent: the active secrets, and any value whose name marks it as a credential."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ..text.nesting import MAX_NESTING
from .commands import redact_text
from .names import is_credential_name, is_key_name
from .secrets import REDACTED, redact

TOO_DEEP = "[nested too deeply]"

_TYPED_INPUT = ("text", "command", "stdin")
_LONGEST_CACHED_KEY = 100


def redact_argument(value: Any, depth: int = 0) -> Any:
    """Return a redacted copy of a JSON value. Infinity and NaN, which JSON lacks, become strings."""
    if isinstance(value, str):
        return redact_text(_redact_json_text(value, depth) if value.startswith(("{", "[")) else value)
    if not isinstance(value, dict | list):
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value
    if depth > MAX_NESTING:
        return TOO_DEEP
    if isinstance(value, list):
        return [redact_argument(item, depth + 1) for item in value]
    return redact_object(value, depth)


def redact_object(entries: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """Do what `redact_argument` does, for an object."""
    redacted = {}
    for key, value in entries.items():
        kept = REDACTED if is_credential(key, value) else redact_argument(value, depth + 1)
        # A password that is typed alone answers a prompt, even if it is also an ordinary word.
        if key in _TYPED_INPUT and isinstance(value, str) and (alone := redact(value)).strip() == REDACTED:
            kept = alone
        redacted[redact_text(key)] = kept
    return redacted


def is_credential(key: str, value: object) -> bool:
    """Tell whether this entry of an object is a credential. A flag such as `secret: true` is not."""
    if value is None or isinstance(value, bool):
        return False
    return _marks_a_secret(key) if len(key) <= _LONGEST_CACHED_KEY else _marks_a_secret.__wrapped__(key)


@lru_cache(maxsize=256)  # most calls have the same few keys
def _marks_a_secret(key: str) -> bool:
    return is_credential_name(key) or is_key_name(key)


def _redact_json_text(text: str, depth: int) -> str:
    """Redact by key inside a string that holds JSON, which is how some clients send an object."""
    with suppress(ValueError, RecursionError):
        parsed = json.loads(text)
        if (redacted := redact_argument(parsed, depth + 1)) != parsed:
            return json.dumps(redacted, ensure_ascii=False)
    return text
