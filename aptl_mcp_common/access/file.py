"""The access file: each caller's name, the hash of its token, and what it may call."""

import hashlib
import json
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from filelock import FileLock
from pydantic import AfterValidator, Field, StrictBool, ValidationError, model_validator

from ..config.base import Block
from ..config.files import read_text
from ..config.problems import model_problems, syntax_problem
from ..errors import ConfigError, Problem, UnusableFileError, suggestion
from ..redaction.secrets import TOKEN_PREFIX
from ..tool import LOCAL_CALLER
from ..util.files import replace_file

FORMAT_VERSION: Literal[1] = 1
MAX_FILE_BYTES = 2**20
SHARED_TOKEN_CALLER = "token"
"""The caller's name for whoever holds the token in `APTL_MCP_TOKEN`."""
_LOCK_TIMEOUT_SECONDS = 10


def _reject_reserved_name(name: str) -> str:
    if name in (LOCAL_CALLER, SHARED_TOKEN_CALLER):
        raise ValueError("the record uses this name for callers outside the file; choose another")
    return name


Name = Annotated[
    str, Field(pattern=r"^[A-Za-z0-9_-]+$", max_length=64), AfterValidator(_reject_reserved_name)
]


class Grant(Block):
    """One caller's entry in the access file: the hash of its token, and its rights."""

    token_sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)]
    servers: list[str]
    """Each is a shipped server's name, a config's `server.name`, or `*`."""
    tools: list[str] = Field(default_factory=lambda: ["*"])
    """Patterns for the tools of those servers, with or without their prefix."""
    read_only: StrictBool = False


class AccessFile(Block):
    """The whole access file, with each caller's grant under the caller's name."""

    version: Literal[1]
    callers: dict[Name, Grant]

    @model_validator(mode="after")
    def _tokens_differ(self) -> Self:
        if len({grant.token_sha256 for grant in self.callers.values()}) < len(self.callers):
            raise ValueError("two callers have the same token, so the record could not tell them apart")
        return self


def token_hash(token: bytes) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token).hexdigest()


def read_grants(path: Path) -> dict[str, Grant]:
    """Read each caller's grant. A fault anywhere in the file raises `ConfigError`."""
    try:
        document = json.loads(read_text(path, MAX_FILE_BYTES), object_pairs_hook=_reject_repeated_keys)
    except json.JSONDecodeError as error:
        raise UnusableFileError([syntax_problem(str(path), error)]) from None
    except (ValueError, RecursionError) as error:
        raise UnusableFileError([Problem(str(path), f"{error}.")]) from None
    return _validated(path, document).callers


def add_caller(path: Path, name: str, servers: Sequence[str], tools: Sequence[str], read_only: bool) -> str:
    """Add a caller to the file, and return its new token. Only the token's hash is stored."""
    token = TOKEN_PREFIX + secrets.token_urlsafe(32)
    with _editing(path, create=True) as callers:
        if name in callers:
            raise ConfigError(f"{path} already has {name}. To give it a new token, revoke it first.")
        callers[name] = {
            "token_sha256": token_hash(token.encode()),
            "servers": list(servers),
            "tools": list(tools or ["*"]),
            "read_only": read_only,
        }
    return token


def revoke_caller(path: Path, name: str) -> None:
    """Remove a caller from the file."""
    with _editing(path, create=False) as callers:
        if name not in callers:
            raise ConfigError(f"{path} has no caller {name}.{suggestion(name, callers)}")
        del callers[name]


def _reject_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key[:100]} appears twice; keep one")
    return dict(pairs)


def _validated(path: Path, document: object) -> AccessFile:
    version = document.get("version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ConfigError(f"{path} has format version {version}, which needs a newer aptl-mcp.")
    try:
        return AccessFile.model_validate(document)
    except ValidationError as error:
        raise UnusableFileError(list(model_problems(str(path), document, error))) from None


@contextmanager
def _editing(path: Path, *, create: bool) -> Iterator[dict[str, Any]]:
    """Yield the file's callers as a dict, then validate the changed dict and write it back."""
    # Replacing a symbolic link would leave the file that the server reads unchanged.
    path = path.resolve()
    if not (create or path.exists()):
        raise ConfigError(f"{path}: there is no such file.")
    try:
        # Without the lock, one of two simultaneous commands could undo the other's revocation.
        with FileLock(f"{path}.lock", timeout=_LOCK_TIMEOUT_SECONDS):
            grants = read_grants(path) if path.exists() else {}
            callers = {name: grant.model_dump() for name, grant in grants.items()}
            yield callers
            document = _validated(path, {"version": FORMAT_VERSION, "callers": callers})
            text = document.model_dump_json(indent=2) + "\n"
            if len(text.encode()) > MAX_FILE_BYTES:
                raise ConfigError(f"{path} would be over the limit of {MAX_FILE_BYTES:,} bytes.")
            replace_file(path, text)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror or error}.") from None
