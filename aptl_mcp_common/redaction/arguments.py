"""Redacts what a caller sent: the active secrets, and any value whose name marks it as a credential."""

import json
import math
import re
from contextlib import suppress
from typing import Any

from ..util.nesting import MAX_NESTING
from .names import CREDENTIAL_WORDS, is_credential_name
from .secrets import REDACTED, TOKEN_PREFIX, redact

TOO_DEEP = "[nested too deeply]"

# A value ends at any shell operator, so that a caller cannot keep a command out of the record by
# writing `token=` before it.
_VALUE = r"""[^\s"'`$;&|<>()\\]+"""
_QUOTE = r"""\\?["']?"""
_ASSIGNMENT = rf"(?:{CREDENTIAL_WORDS})(?:{_QUOTE} ?: ?|=| = ){_QUOTE}(?:(?:bearer|basic) )?"
_FLAG = rf"--(?:{CREDENTIAL_WORDS}) {_QUOTE}"
_PEM_LINES = r"[a-z0-9+/]{64,76}(?:\r?\n[a-z0-9+/=]{64,76})*(?:\r?\n[a-z0-9+/=]+(?=\r?\n-----END))?"
# Each group holds the text before a credential, which is kept.
_CREDENTIAL_IN_TEXT = re.compile(
    rf"({_ASSIGNMENT}|{_FLAG}){_VALUE}"
    rf"|(://[\w.%-]*:)[\w.%!*+,=~^-]+(?=@)"
    rf"|(PRIVATE KEY-----\r?\n){_PEM_LINES}"
    rf"|{TOKEN_PREFIX}[\w-]{{43}}",
    re.IGNORECASE,
)
# Every match of the pattern above contains one of these. They are much quicker to search for, and
# most texts have none.
_QUICK_CHECK = re.compile(f"pass|secret|token|credential|cookie|authoriz|key|://|{TOKEN_PREFIX}")


def redact_text(text: str) -> str:
    """Redact the active secrets, and each value that follows a name such as `password=`."""
    text = redact(text)
    if not _QUICK_CHECK.search(text.lower()):
        return text
    return _CREDENTIAL_IN_TEXT.sub(lambda match: (match[1] or match[2] or match[3] or "") + REDACTED, text)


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
    return {
        redact_text(key): REDACTED if is_credential(key, item) else redact_argument(item, depth + 1)
        for key, item in value.items()
    }


def is_credential(key: str, value: object) -> bool:
    """Tell whether this entry of an object is a credential. A flag such as `secret: true` is not."""
    return not isinstance(value, bool | None) and is_credential_name(key)


def _redact_json_text(text: str, depth: int) -> str:
    """Redact by key inside a string that holds JSON, which is how some clients send an object."""
    with suppress(ValueError, RecursionError):
        parsed = json.loads(text)
        if (redacted := redact_argument(parsed, depth + 1)) != parsed:
            return json.dumps(redacted, ensure_ascii=False)
    return text
