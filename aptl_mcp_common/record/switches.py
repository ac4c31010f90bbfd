"""Environment variables that make the record keep more. `serve` has a flag for each."""

import os

SESSIONS = "APTL_RECORD_SESSIONS"
REPLIES = "APTL_RECORD_REPLIES"
SECRET_INPUT = "APTL_RECORD_SECRET_INPUT"


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off")
