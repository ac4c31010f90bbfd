"""What a server is made of: tools, grouped in toolsets."""

from asyncio import Future
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from pydantic import BaseModel

from .util.replies import DEFAULT_REPLY_LIMIT

Reply = Mapping[str, Any]

LOCAL_CALLER = "local"


async def _nobody_listens(message: str) -> None:
    pass


def _nobody_follows(ending: Future[Reply]) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class CallContext:
    """What a handler knows about its call, beside the arguments."""

    caller: str = LOCAL_CALLER
    """Who is calling. Whatever a tool keeps between calls, it keeps under this name."""
    reply_limit: int = DEFAULT_REPLY_LIMIT
    """The characters that the reply may take. A longer one is cut for the handler."""
    progress: Callable[[str], Awaitable[None]] = _nobody_listens
    """Tells the client that the call is still at work."""
    ends_later: Callable[[Future[Reply]], None] = _nobody_follows
    """For work that may outlive the call. The record gets the future's `exit_code` and `error`."""


@dataclass(frozen=True)
class Tool:
    """One tool. The server puts its prefix before `name`.

    `arguments` is a pydantic model, and `handler` then gets an instance of it; or a JSON Schema,
    and `handler` gets a dict. The handler returns the reply's keys, or raises `ToolError`.
    """

    name: str
    description: str
    handler: Callable[[Any, CallContext], Awaitable[Reply]]
    _: KW_ONLY
    arguments: type[BaseModel] | Mapping[str, Any] | None = None
    read_only: bool = False
    """It changes nothing."""
    destructive: bool = True
    """It may overwrite or delete, and not only add. Ignored if it only reads."""
    idempotent: bool = False
    """A repeat has no further effect. Implied if it only reads."""
    open_world: bool = True
    """It reaches beyond this process."""
    structured: bool = False
    """A successful reply also goes as structured content, with the same value as its text."""
    conceal: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    """Takes secrets out of a call's arguments, as they were sent, before a hook or a record gets them."""


@dataclass(frozen=True)
class Toolset:
    """The tools that one block of a config yields, and how to release what they hold."""

    tools: Sequence[Tool]
    instructions: str = ""
    close: Callable[[], Awaitable[None]] | None = None
    """Leaves the tools usable: a later call connects anew."""
    _: KW_ONLY
    target: Callable[[str, Mapping[str, Any], str], str | None] | None = None
    """Where a call goes, for the record. It gets the tool's name, unchecked arguments and the caller."""
    release: Callable[[str], None] | None = None
    """Ends and forgets all that it keeps for one caller."""
    shells_of: Callable[[str], int] | None = None
    """How many shells a caller has open."""
    shell_openers: Collection[str] = ()
    """The tools that add one."""
