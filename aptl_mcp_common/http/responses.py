"""What a service answered, as data, and as an error if it refused."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from http.client import responses as status_names
from typing import Any

from ..dispatch.arguments import nested_deeper_than
from ..errors import ToolError
from ..redaction.secrets import ALL_SECRETS, Secrets
from ..util.replies import to_json

MAX_JSON_NESTING = 100

_REASON_KEYS = ("root_cause", "detail", "reason", "error_description", "message", "error", "title")
_REASON_CHARS = 600


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str] = field(repr=False)
    """Names match in any case."""
    text: str = field(repr=False)
    _file: bytes = field(default=b"", repr=False)

    @cached_property
    def data(self) -> Any:
        """The body's JSON value; its text if it is not JSON; None if it is empty."""
        try:
            value = json.loads(self.text or "null", parse_constant=str, parse_float=_finite)
        except (ValueError, RecursionError):
            return self.text
        return self.text if nested_deeper_than(MAX_JSON_NESTING, value) else value


def _finite(number: str) -> float | str:
    """JSON has no infinity, so a number too large for a float stays text."""
    value = float(number)
    return value if math.isfinite(value) else number


def holds_secrets(secrets: Secrets, response: Response) -> bool:
    """A search of the text, which mostly saves a walk through the data."""
    if isinstance(response.data, str):
        return secrets.found_in(response.data)
    return secrets.found_in(_unescaped(response.text))


def data_without(secrets: Secrets, response: Response) -> Any:
    return secrets.hide_within(response.data) if holds_secrets(secrets, response) else response.data


def _unescaped(document: str) -> str:
    """A JSON document with its escapes resolved, by reading all of it as one string."""
    if "\\" not in document:
        return document
    quoteless = document.replace("\\\\", r"\u005c").replace(r"\"", r"\u0022").replace('"', " ")
    return str(json.loads(f'"{quoteless}"', strict=False))


def refusal(what: str, response: Response, advice: str = "") -> ToolError:
    """The error for a status other than 2xx. `what` opens its sentence."""
    status, data = response.status, data_without(ALL_SECRETS, response)
    message = f"{what} got {status} {status_names.get(status, '')}".rstrip()
    if 300 <= status < 400 and (location := response.headers.get("location")):
        message += (
            f", a redirect to {shortened(ALL_SECRETS.hide(location))}. Redirects are not followed, "
            "so that credentials stay with the service. If that is a login page, the credentials "
            "were not accepted; otherwise correct the URL"
        )
    elif reason := _reason_in(data):
        message += f": {shortened(reason).rstrip('.')}"
    wait = {"retry_after": ALL_SECRETS.hide(after)} if (after := response.headers.get("retry-after")) else {}
    return ToolError(f"{message}. {advice}".rstrip(), status=status, **wait, data=data)


def shortened(reason: str) -> str:
    return " ".join(reason[:_REASON_CHARS].split()) + ("…" if len(reason) > _REASON_CHARS else "")


def _reason_in(data: Any) -> str:
    """The most specific text under the keys that services commonly put their reasons in."""
    if isinstance(data, dict):
        reason = next(filter(None, (_reason_in(data.get(key)) for key in _REASON_KEYS)), "")
        # Beside a message such as "Could not save", this has what was wrong with each field.
        errors = data.get("errors")
        details = _reason_in(errors) or (
            to_json(errors) if errors and isinstance(errors, dict | list) else ""
        )
        return ": ".join(dict.fromkeys(filter(None, [reason.rstrip("."), details])))
    if isinstance(data, list) and data:
        return _reason_in(data[0])
    return data.strip() if isinstance(data, str) else ""
