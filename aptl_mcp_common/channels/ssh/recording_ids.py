"""The `APTL_*` variables, under which the lab's Kali files its recording of each channel."""

import re
import secrets

from ...errors import ToolError
from ...record.trace_context import read_trace_context, trace_context_path
from ...util.files import make_private_folder, state_folder

MAX_ID_LENGTH = 128
_SAFE_ID = re.compile(r"(?!.*\.\.)[A-Za-z0-9_][A-Za-z0-9._-]*")


def is_safe_id(text: object) -> bool:
    """Whether the target can use it as the name of a file."""
    return isinstance(text, str) and len(text) <= MAX_ID_LENGTH and bool(_SAFE_ID.fullmatch(text))


def check_session_id(session_id: str) -> None:
    if not is_safe_id(session_id):
        raise ToolError(
            f"A session_id has at most {MAX_ID_LENGTH} letters, digits, dots, dashes and underscores, "
            "starts with no dot or dash, and holds no two dots in a row."
        )


def fresh_id(kind: str) -> str:
    return f"{kind[: MAX_ID_LENGTH - 13]}-{secrets.token_hex(6)}"


def unused_id(wanted: str) -> str:
    """`wanted` the first time, even across restarts; then with a suffix, to spare its recording."""
    used = state_folder() / "session-ids"
    try:
        make_private_folder(used)
        (used / wanted).touch(exist_ok=False)
    except OSError:
        return fresh_id(wanted)
    return wanted


def channel_variables(recording_id: str) -> dict[str, str]:
    trace = _trace_id()
    return {"APTL_SESSION_ID": recording_id} | (
        {"APTL_RUN_ID": trace, "APTL_TRACE_ID": trace} if trace else {}
    )


def _trace_id() -> str | None:
    # Read for each channel: APTL rewrites the file when an exercise starts.
    trace = read_trace_context(trace_context_path()).get("trace_id")
    return trace if is_safe_id(trace) else None
