"""The top level of a config."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Self, TypeVar

from pydantic import ConfigDict, Field, model_validator

from .. import plugins
from ..errors import suggestion
from ..payloads.replies import DEFAULT_REPLY_LIMIT, SMALLEST_REPLY_LIMIT
from ..redaction.secrets import Secrets
from .api import Api, Factory
from .base import Block, BuiltOnUse, keys_of, secrets_within
from .containers import Container
from .problems import Place, raise_conflicts
from .queries import Queries
from .typed import AddedBlock, AddedKey
from .vocabulary import Vocabulary

B = TypeVar("B", bound=Block)


class ServerIdentity(Block):
    """The names of the server and its tools, and the settings that apply to all of its tools."""

    name: Annotated[str, Field(min_length=1)]
    """The name that clients show. It and a tool's full name may have at most 60 characters together."""
    version: str = "1.0.0"
    """The version that the server reports to clients."""
    description: str | None = None
    """The description that the server reports to clients."""
    tool_prefix: str = Field(alias="toolPrefix", pattern=r"^[A-Za-z0-9_-]+$")
    """Every tool is named `<toolPrefix>_<name>`."""
    target_name: str = Field("", alias="targetName")
    """What the tools' descriptions call the target. By default, `name`."""
    config_key: str = Field("", alias="configKey")
    """The key in `containers` to serve. By default all are served, and a call names its `container`."""
    env_prefix: str | None = Field(None, alias="envPrefix")
    """Ignored."""
    instructions: str = ""
    """Instructions for the agent: what it should know about this server beyond its tools' descriptions."""
    max_reply_chars: int = Field(DEFAULT_REPLY_LIMIT, ge=SMALLEST_REPLY_LIMIT)
    """The most characters in a reply. A longer reply is truncated, and says how much was left out."""
    disabled_tools: list[str] = []
    """Tools to leave out, with or without their prefix. Each tool takes up some of the agent's context."""


class Lab(Block):
    """Facts about the lab that are shown to the agent. They do not restrict what it can reach."""

    name: str = ""
    network_subnet: str = ""


class Config(Block):
    """A whole config. It needs at least one block that provides tools."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, AddedBlock] = Field(init=False)

    json_schema: str | None = Field(None, alias="$schema")
    """The JSON Schema that editors use for completion. The server ignores it."""
    extends: str | None = None
    """A shipped server's name, or a config's path, to start from. This config needs only what differs."""
    version: str = "1.0.0"
    """Ignored."""
    server: ServerIdentity
    lab: Lab = Field(default_factory=Lab)
    """What `info` and `api_info` tell the agent about the lab."""
    containers: Annotated[dict[str, Container], BuiltOnUse(dict[str, Container])] = {}
    """Machines that are reached over SSH or with `exec`, by name. Provides the shell tools."""
    api: Annotated[Api | None, BuiltOnUse(Api | None)] = None
    """An HTTP service. Without `queries` or `tools`, it provides the tools `api_call` and `api_info`."""
    endpoints: Annotated[dict[str, Api], BuiltOnUse(dict[str, Api])] = {}
    """More services, by name, for queries to use. Each has the keys of `api`, and inherits none of them."""
    queries: Annotated[Queries, BuiltOnUse(Queries)] = {}
    """HTTP requests, by name. Each becomes a tool of that name."""
    tools: list[Factory] = []
    """Python tools: each `module:factory` takes the server's client and returns a list of `Tool`."""
    vocabulary: Annotated[Vocabulary | None, BuiltOnUse(Vocabulary | None)] = None
    """Chooses the names of indices and fields, for a config that serves several versions of a service."""
    mcp: Any = None
    """Ignored."""

    @property
    def blocks(self) -> dict[str, Any]:
        """The blocks that have a kind, by key: `containers`, `api`, and those of features and plug-ins."""
        blocks = {"containers": self.containers, "api": self.api, **self.__pydantic_extra__}
        return {key: block for key, block in blocks.items() if block}

    def block(self, model: type[B]) -> B | None:
        """Return the config's block of this class, if it has one."""
        return next((block for block in self.blocks.values() if isinstance(block, model)), None)

    @cached_property
    def secrets(self) -> Secrets:
        """The config's passwords and keys. Its services add their credential headers and login tokens."""
        return Secrets(*secrets_within(self))

    @cached_property
    def variable_secrets(self) -> Secrets:
        """The secrets that only their variable's name marks, such as one in a URL. The loader adds them."""
        return Secrets()

    @property
    def target_name(self) -> str:
        return self.server.target_name or self.server.name

    @property
    def served_containers(self) -> dict[str, Container]:
        key = self.server.config_key
        return {name: one for name, one in self.containers.items() if key in ("", name)}

    @property
    def container(self) -> Container:
        """The first container that is served."""
        return next(iter(self.served_containers.values()))

    @model_validator(mode="before")
    @classmethod
    def _mark_added_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        own = tuple(keys_of(cls).values())
        return {key: value if key in own else AddedKey(key, value, own) for key, value in given.items()}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        raise_conflicts(self._conflicts())
        return self

    def _conflicts(self) -> Iterator[tuple[Place, str]]:
        if not self.blocks:
            keys = list(dict.fromkeys(["containers", "api", *plugins.names("block")]))
            yield (), f"a config needs a {', '.join(keys[:-1])} or {keys[-1]} block"
        for block in ("queries", "endpoints", "tools"):
            if getattr(self, block) and not self.api:
                yield (block,), "this block needs an api block"
        for name, query in self.queries.items():
            if query.endpoint is not None and query.endpoint not in self.endpoints:
                nearest = suggestion(query.endpoint, self.endpoints)
                yield ("queries", name, "endpoint"), f"{query.endpoint} is not in endpoints.{nearest}"
        if self.containers and (key := self.server.config_key) and key not in self.containers:
            yield ("server", "configKey"), f"{key} is not in containers.{suggestion(key, self.containers)}"
