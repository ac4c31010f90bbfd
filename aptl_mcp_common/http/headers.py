"""Which headers a request carries, and who may set them."""

import re
from collections.abc import Collection, Mapping

from ..config.api import HEADER_NAME
from ..config.credentials import is_secret_variable
from ..errors import ToolError
from ..payloads.sizes import is_within
from ..redaction.names import is_credential_name
from ..version import __version__

MAX_HEADERS = 200
MAX_HEADER_CHARACTERS = 65_536

_FRAMING = {"accept-encoding", "content-length", "transfer-encoding"}
_CONNECTION = {"connection", "expect", "keep-alive", "proxy-connection", "te", "trailer", "upgrade"}
_ROUTING = {"host", "forwarded", "x-forwarded-host"}
_CREDENTIALS = {"authorization", "cookie", "proxy-authorization"}
NOT_FOR_CALLERS = _FRAMING | _CONNECTION | _ROUTING | _CREDENTIALS

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


def base_headers(default_headers: Mapping[str, str]) -> dict[str, str]:
    """Return the headers that every request carries, with their names in lower case."""
    given = {name.lower(): value.strip() for name, value in default_headers.items()}
    kept = {name: value for name, value in given.items() if value and name not in _FRAMING}
    return {"user-agent": f"aptl-mcp/{__version__}", "accept-encoding": "gzip", **kept}


def without_credentials(headers: Mapping[str, str]) -> dict[str, str]:
    """Return those of an endpoint's headers that may go to another origin."""
    return {
        name: value
        for name, value in headers.items()
        if not is_credential_name(name) and not any(map(is_secret_variable, getattr(value, "names", ())))
    }


def caller_headers(headers: Mapping[str, str], credential_headers: Collection[str]) -> dict[str, str]:
    """Return a caller's headers with lower-case names. Raise `ToolError` for one that it may not set."""
    if not is_within(dict(headers), values=MAX_HEADERS, characters=MAX_HEADER_CHARACTERS):
        raise ToolError(
            f"A call may set {MAX_HEADERS} headers, of {MAX_HEADER_CHARACTERS:,} characters in all."
        )
    for name in headers:
        if not HEADER_NAME.fullmatch(name):
            raise ToolError(f"{name[:100]!r} is not a valid name for a header.")
        if name.lower() in NOT_FOR_CALLERS or name.lower() in credential_headers:
            raise ToolError(f"A call cannot set the header {name}. Leave it out.")
    return {name.lower(): value for name, value in headers.items()}


def encode_headers(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    """Return the headers as they are sent. Raise `ToolError` if a value has a control character."""
    for name, value in headers.items():
        if _CONTROL.search(value):
            raise ToolError(f"The header {name} must not hold a line break or other control character.")
    return [(name.title().encode(), value.strip().encode()) for name, value in headers.items()]
