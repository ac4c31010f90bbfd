"""Logging: to stderr, since stdout carries the protocol, and without secrets."""

import logging
import sys
import traceback

from ..redaction.secrets import ALL_SECRETS, RedactingFormatter

logger = logging.getLogger("aptl_mcp")


def log_to_stderr() -> None:
    """Send warnings of every library to stderr, unless the program has set up logging itself."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(RedactingFormatter("aptl-mcp: %(levelname)s: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])


def log_fault(what: str, error: BaseException) -> None:
    """Log an unexpected error. The traceback goes as text, as a host's formatter hides nothing."""
    logger.error("%s\n%s", what, ALL_SECRETS.hide("".join(traceback.format_exception(error))))
