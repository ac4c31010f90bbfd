"""The `history` block: a project's past security fixes, read from a clone."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from aptl_mcp_common.config.api import BaseUrl
from aptl_mcp_common.config.base import Blank, Block, Deferred, LocalPath
from aptl_mcp_common.config.containers import OptionalPath
from aptl_mcp_common.config.problems import raise_conflicts

from ..knowledge.config import Name


def _owner_and_name(repo: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*/\.?\w[\w.-]*", repo, re.ASCII):
        raise ValueError("should be OWNER/NAME, such as urllib3/urllib3")
    return repo


def _addresses_below(upstream: Any) -> Any:
    """Expand a single URL into the two addresses that Security Context has below it."""
    if not isinstance(upstream, str):
        return upstream
    site = upstream.rstrip("/")
    return {"mcp_url": f"{site}/mcp", "json_url": f"{site}/r"} if site else None


class Upstream(Block):
    """The addresses of a Security Context service."""

    mcp_url: BaseUrl
    """Its MCP endpoint, such as `https://securitycontext.dev/mcp`."""
    json_url: BaseUrl
    """The URL below which it serves `OWNER/NAME.json`, such as `https://securitycontext.dev/r`."""
    ca_cert_path: OptionalPath = None
    """A PEM file with the only certificates to trust."""


class History(Block):
    """A project whose past security fixes agents may read."""

    repo: Deferred[Annotated[str, AfterValidator(_owner_and_name)]]
    """The project's name on GitHub, as OWNER/NAME."""
    clone: Deferred[LocalPath]
    """A full clone of the project. It holds the later fixes too, so keep it out of the agent's reach."""
    ref: Deferred[Annotated[str | None, Blank]] = None
    """The latest tag or commit that a caller may ask about. Without it, a caller may ask about any."""
    store: OptionalPath = None
    """A knowledge store to take CVE records from. Without it, no record is shown."""
    product: Annotated[Name | None, Blank] = None
    """The product's name in CVE records. By default, the NAME of `repo`."""
    version: Annotated[Name | None, Blank] = None
    """The product's version at `ref`. By default, it is read from the tag."""
    aliases: list[Name] = []
    """Other names that CVE records use for the product."""
    upstream: Annotated[Upstream | str | None, BeforeValidator(_addresses_below)] = None
    """A Security Context service whose replies the tools filter: its two addresses, or its site's URL."""

    @model_validator(mode="after")
    def _version_needs_ref(self) -> Self:
        if self.version and not self.ref:
            raise_conflicts([(("version",), "this is the version at ref, so it needs ref")])
        return self
