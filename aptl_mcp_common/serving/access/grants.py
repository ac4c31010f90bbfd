"""The model of the access file: each caller's name, the hash of its token, and its rights."""

import hashlib
import secrets
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AwareDatetime, Field, StrictBool, model_validator

from ...config.base import Block
from ...redaction.secrets import TOKEN_PREFIX
from ...tool import LOCAL_CALLER

FORMAT_VERSION = 2
SHARED_TOKEN_CALLER = "token"
"""The caller's name for whoever holds the token in `APTL_MCP_TOKEN`."""
RESERVED_NAMES = (LOCAL_CALLER, SHARED_TOKEN_CALLER)
_KEYS_OF_FORMAT_1 = {"token_sha256", "servers", "tools", "read_only"}


def _reject_reserved_name(name: str) -> str:
    if name in RESERVED_NAMES:
        raise ValueError("the record uses this name for callers outside the file; choose another")
    return name


Name = Annotated[
    str, Field(pattern=r"^[A-Za-z0-9_-]+$", max_length=64), AfterValidator(_reject_reserved_name)
]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Pausing(Block):
    """Whether a caller's calls are refused for now."""

    paused: StrictBool = False
    paused_with_class: StrictBool = False
    """Whether it was paused as one of all, and not by name."""


class Grant(Pausing):
    """One caller's entry in the access file: the hash of its token, and its rights."""

    token_sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)]
    servers: list[str]
    """Each is a shipped server's name, a config's `server.name`, or `*`."""
    tools: list[str] = Field(default_factory=lambda: ["*"])
    """Patterns for the tools of those servers, with or without their prefix."""
    read_only: StrictBool = False
    instructor: StrictBool = False
    """Whether the caller may see all sessions, end one, and read the debrief."""
    expires: AwareDatetime | None = None
    approve: list[str] = Field(default_factory=list)
    """Patterns for the tools whose calls wait for a person's approval."""
    values: dict[Variable, Annotated[str, Field(min_length=1)]] = Field(default_factory=dict)
    """The caller's own values for the configs' variables."""
    env_file: str | None = None
    """A file with more such values. A relative path starts at the access file's folder."""

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires <= datetime.now(UTC)

    def as_json(self) -> dict[str, Any]:
        """Return the entry as the file holds it. A key that format 1 lacks is left out unless it is used."""
        entry = self.model_dump(mode="json")
        return {key: value for key, value in entry.items() if value or key in _KEYS_OF_FORMAT_1}

    def rights(self) -> dict[str, Any]:
        """Return the entry without the hash of its token, and without how it came to be paused."""
        left_out = ("token_sha256", "paused_with_class")
        return {key: value for key, value in self.as_json().items() if key not in left_out}


class AccessFile(Block):
    """The whole access file, with each caller's grant under the caller's name."""

    version: Literal[1, 2]
    callers: dict[Name, Grant]
    shared_token: Pausing = Pausing()
    """Whether the holders of `APTL_MCP_TOKEN` are paused, on a server that takes it besides this file."""

    def as_json(self) -> dict[str, Any]:
        """Return the file's content in the oldest format that can hold it, so that older servers read it."""
        callers = {name: grant.as_json() for name, grant in self.callers.items()}
        if self.shared_token.paused:
            return {"version": FORMAT_VERSION, "callers": callers, "shared_token": dict(self.shared_token)}
        fits_format_1 = all(entry.keys() <= _KEYS_OF_FORMAT_1 for entry in callers.values())
        return {"version": 1 if fits_format_1 else FORMAT_VERSION, "callers": callers}

    @model_validator(mode="after")
    def _tokens_differ(self) -> Self:
        if len({grant.token_sha256 for grant in self.callers.values()}) < len(self.callers):
            raise ValueError("two callers have the same token, so the record could not tell them apart")
        return self


def new_token() -> str:
    return TOKEN_PREFIX + secrets.token_urlsafe(32)


def token_hash(token: bytes) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token).hexdigest()
