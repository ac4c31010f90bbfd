"""Logging. It goes to stderr, because stdout carries the protocol, and secrets are redacted."""

import logging
import sys
import traceback
from weakref import WeakSet

from .redaction.secrets import Secrets, active_secrets

logger = logging.getLogger("aptl_mcp")

# A process has one log, and any library may write to it from any thread, outside of any call.
_redacted_in_logs: WeakSet[Secrets] = WeakSet()


def redact_in_logs(secrets: Secrets) -> None:
    """Keep these secrets out of the log for as long as their owner holds them."""
    _redacted_in_logs.add(secrets)


def log_to_stderr() -> None:
    """Send the warnings of every library to stderr, unless the program has set up logging itself."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(RedactingFormatter("aptl-mcp: %(levelname)s: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])


def log_fault(what: str, error: BaseException) -> None:
    """Log an unexpected error with its traceback.

    The traceback is redacted here and logged as text, because a host program's formatter redacts nothing.
    """
    logger.error("%s\n%s", what, redact_all("".join(traceback.format_exception(error))))


class RedactingFormatter(logging.Formatter):
    """A formatter that redacts the whole log entry, including its traceback."""

    def format(self, record: logging.LogRecord) -> str:
        return redact_all(super().format(record))


def redact_all(text: str) -> str:
    """Redact the secrets of every config and client in this process."""
    return Secrets.union([active_secrets(), *_redacted_in_logs]).redact(text)
