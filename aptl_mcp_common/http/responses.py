"""A service's response, and the error that a status other than 2xx becomes."""

import gc
import json
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache, cached_property
from http.client import responses as status_names
from typing import Any, NamedTuple

from .. import plugins
from ..errors import ToolError
from ..payloads.replies import to_json
from ..payloads.sizes import count_separators
from ..redaction.fields import redact_fields
from ..redaction.secrets import Secrets, active_secrets, redact

MAX_JSON_NESTING = 100

_REASON_KEYS = ("root_cause", "detail", "reason", "error_description", "message", "error", "title")
_MAX_REASON_LENGTH = 600
_COST_OF_HIDING = 4  # a response takes about this many times as long if fields are removed from it
_LONGEST_DELAY_SECONDS = 10**9  # a header with enough digits would be read as infinity
_NEXT_STEPS = {
    403: "If this should be allowed, the operator should check the account's rights.",
    404: "Check the id, name or path, for instance against a list or a search.",
    413: "Send less in one call.",
    429: "Wait before the next call.",
}


@dataclass(frozen=True)
class Response:
    """A service's answer to one request."""

    status: int
    headers: Mapping[str, str] = field(repr=False)
    """Header names are case-insensitive."""
    text: str = field(repr=False)

    @cached_property
    def data(self) -> Any:
        """The body parsed as JSON. It is the text if the body is not JSON, and None if it is empty."""
        try:
            value = _parse(self.text or "null")
        except (ValueError, RecursionError):
            return self.text
        return self.text if _is_too_deep(value) else value


class RawResponse(NamedTuple):
    """A response whose body has been received and decompressed, but not yet decoded."""

    status: int
    headers: Mapping[str, str]
    content: bytes
    charset: str | None = None

    def is_small(self, hide: Collection[str]) -> bool:
        """Whether it is small enough to be parsed, redacted and shaped on the event loop."""
        cost = _COST_OF_HIDING if hide else 1
        return len(self.content) * cost <= 2**18 and count_separators(self.content) * cost <= 10_000

    def decoded(self) -> Response:
        try:
            text = self.content.decode(self.charset or "utf-8", "replace").removeprefix("\ufeff")
        except (LookupError, ValueError):
            text = self.content.decode("utf-8-sig", "replace")
        return Response(self.status, self.headers, text)


def _parse(document: str) -> Any:
    import msgspec.json  # listing the tools does not need it

    try:
        return msgspec.json.decode(document)  # twice as fast, but it refuses what JSON strictly lacks
    except ValueError:  # such as NaN, 1e999 or half a surrogate pair, which services do send
        return json.loads(document, parse_constant=str, parse_float=_finite)


def _is_too_deep(parsed: object) -> bool:
    level = [parsed]
    for _ in range(MAX_JSON_NESTING):
        # The items of every list and object, ten times as fast as a loop. Text and numbers refer to nothing.
        if not (level := gc.get_referents(*level)):
            return False
    return any(isinstance(one, dict | list) for one in level)


def _finite(number: str) -> float | str:
    """Parse a number. One that is too large for a float stays text, because JSON has no infinity."""
    value = float(number)
    return value if math.isfinite(value) else number


def without_fields(names: Collection[str], response: Response) -> Response:
    """Return the response without these keys at any depth, and with their values redacted elsewhere."""
    if not names or response.data is None:
        return response
    data = redact_fields(names, response.data)
    return Response(response.status, response.headers, data if isinstance(data, str) else to_json(data))


def holds_secrets(secrets: Secrets, response: Response) -> bool:
    """Tell whether the body holds a secret. This is much quicker than redacting each of its values."""
    if isinstance(response.data, str):
        return secrets.found_in(response.data)
    return secrets.found_in(_unescaped(response.text))


def redacted_data(secrets: Secrets, response: Response) -> Any:
    """Return the response's data with these secrets redacted."""
    return secrets.redact_within(response.data) if holds_secrets(secrets, response) else response.data


def _unescaped(document: str) -> str:
    """Resolve the escapes in a JSON document, by parsing all of it as one string."""
    if "\\" not in document:
        return document
    quoteless = document.replace("\\\\", r"\u005c").replace(r"\"", r"\u0022").replace('"', " ")
    return str(json.loads(f'"{quoteless}"', strict=False))


def status_error(subject: str, response: Response, advice: str = "") -> ToolError:
    """Return the error for a status other than 2xx. Its message begins with `subject`, such as "GET /a"."""
    status, data = response.status, redacted_data(active_secrets(), response)
    message = f"{subject} got {status} {status_names.get(status, '')}".rstrip()
    if 300 <= status < 400 and (location := response.headers.get("location")):
        message += (
            f", a redirect to {shortened(redact(location))}. Redirects are not followed, "
            "so that credentials stay with the service. If that is a login page, the credentials "
            "were not accepted; otherwise correct the URL"
        )
    elif reason := _reason_in(data):
        message += f": {shortened(reason).rstrip('.')}"
    wait: dict[str, object] = {}
    if after := response.headers.get("retry-after"):
        wait["retry_after"] = redact(after)
    if (seconds := retry_after(response.headers)) is not None:
        wait["retry_after_ms"] = math.ceil(seconds * 1000)
    return ToolError(f"{message}. {advice}".rstrip(), status=status, **wait, data=data)


def hooks_for(kind: str, keys: object) -> list[Callable[..., Any]]:
    """Return the hooks that features have named after any of these keys of a response or a request.

    That is how a feature knows a vendor's service with no rule in the config, and is imported only for one.
    """
    named = (one for one in plugins.ours(kind) if isinstance(keys, dict) and one.name in keys)
    return list(dict.fromkeys(map(_load, named)))


_load = cache(plugins.Extension.load)


def advice_on(response: Response, configured: Mapping[str, str]) -> str:
    """Return the next step after an error: the config's and a feature's, or else the general one."""
    known = (hook(response.status, response.data) for hook in hooks_for("advice", response.data))
    steps = filter(None, [configured.get(str(response.status)), *known])
    return " ".join(steps) or next_step(response.status)


def next_step(status: int) -> str:
    """Say what a caller can do about this status. For a bad request, the service's reason says it."""
    if status >= 500:
        return "The fault is the service's. If it lasts, tell the operator."
    return _NEXT_STEPS.get(status, "")


def shortened(reason: str) -> str:
    """Return a service's reason on one line, cut to a length that suits an error message."""
    return " ".join(reason[:_MAX_REASON_LENGTH].split()) + ("…" if len(reason) > _MAX_REASON_LENGTH else "")


def _reason_in(data: Any) -> str:
    """Return the most specific text under the keys that services commonly use for a reason."""
    if isinstance(data, dict):
        reason = next(filter(None, (_reason_in(data.get(key)) for key in _REASON_KEYS)), "")
        # Next to a message such as "Could not save", `errors` says what was wrong with each field.
        errors = data.get("errors")
        details = _reason_in(errors) or (
            to_json(errors) if errors and isinstance(errors, dict | list) else ""
        )
        return ": ".join(dict.fromkeys(filter(None, [reason.rstrip("."), details])))
    if isinstance(data, list) and data:
        return _reason_in(data[0])
    return data.strip() if isinstance(data, str) else ""


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that `Retry-After` asks for, as a number or a date, or None if it gives neither."""
    text = headers.get("retry-after", "").strip()
    if text.replace(".", "", 1).isdecimal():
        return min(float(text), _LONGEST_DELAY_SECONDS)
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return max(0, (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
