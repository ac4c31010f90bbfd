"""Takes secrets out of what is recorded."""

import json
import math
import re
from contextlib import suppress
from typing import Any

from ..dispatch.arguments import MAX_NESTING
from .secrets import ALL_SECRETS, HIDDEN, TOKEN_PREFIX

TOO_DEEP = "[nested too deeply]"

_WORDS = (
    r"passw(?:or)?d|passphrase|secret|token|credentials?|cookie|authorization"
    r"|(?:api|auth|access|private|secret)[_-]?key"
)
_SECRET_KEY = re.compile(rf"{_WORDS}|(?<![a-z])(?:pass|pwd|auth|jwt)(?![a-z])")
# It stops where a shell would begin something new, so that no command can hide behind a name.
_VALUE = r"""[^\s"'`$;&|<>()\\]+"""
_QUOTE = r"""\\?["']?"""
_KEY_LINES = r"[a-z0-9+/]{64,76}(?:\r?\n[a-z0-9+/=]{64,76})*(?:\r?\n[a-z0-9+/=]+(?=\r?\n-----END))?"
_SECRET_IN_TEXT = re.compile(
    rf"((?:{_WORDS})(?:{_QUOTE} ?: ?|=| = ){_QUOTE}(?:(?:bearer|basic) )?|--(?:{_WORDS}) {_QUOTE}){_VALUE}"
    rf"|(://[\w.%-]*:)[\w.%!*+,=~^-]+(?=@)"
    rf"|(PRIVATE KEY-----\r?\n){_KEY_LINES}"
    rf"|{TOKEN_PREFIX}[\w-]{{43}}",
    re.IGNORECASE,
)
# Looking for these is much quicker, and most texts have none.
_HINT = re.compile(f"pass|secret|token|credential|cookie|authoriz|key|://|{TOKEN_PREFIX}")


def concealed_text(text: str) -> str:
    """Without known secrets, and without values that stand after a name such as `password=`."""
    text = ALL_SECRETS.hide(text)
    if not _HINT.search(text.lower()):
        return text
    return _SECRET_IN_TEXT.sub(lambda found: (found[1] or found[2] or found[3] or "") + HIDDEN, text)


def concealed(value: Any, depth: int = 0) -> Any:
    """A copy of a JSON value without secrets, and without anything that JSON cannot hold."""
    if isinstance(value, str):
        return concealed_text(_within_json(value, depth) if value.startswith(("{", "[")) else value)
    if not isinstance(value, dict | list):
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value
    if depth > MAX_NESTING:
        return TOO_DEEP
    if isinstance(value, list):
        return [concealed(item, depth + 1) for item in value]
    return {
        concealed_text(key): HIDDEN if is_credential(key, item) else concealed(item, depth + 1)
        for key, item in value.items()
    }


def is_credential(key: str, value: object) -> bool:
    return not isinstance(value, bool | None) and bool(_SECRET_KEY.search(key.lower()))


def _within_json(text: str, depth: int) -> str:
    """Some clients send an object as JSON text."""
    with suppress(ValueError, RecursionError):
        given = json.loads(text)
        if (cleaned := concealed(given, depth + 1)) != given:
            return json.dumps(cleaned, ensure_ascii=False)
    return text
