"""The arguments of the history tools. Their names are those of the Security Context proxy."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

Repo = Annotated[str | None, Field(max_length=300, description="OWNER/NAME. By default, the one served.")]
Ref = Annotated[
    str | None, Field(max_length=300, description="A tag or a commit's SHA. By default, the one under test.")
]


class ContextArguments(BaseModel):
    """The arguments of `get_security_context`."""

    repo: Repo = None
    ref: Ref = None
    wait: int = Field(0, ge=0, le=60, description="Seconds to wait for an upstream service to build it.")
    offset: int = Field(0, ge=0, description="Fixes to skip: the last reply's next_offset.")


class CreateContextArguments(ContextArguments):
    """The arguments of `create_security_context`."""

    wait: int = Field(60, ge=0, le=60, description="Seconds to wait for an upstream service to build it.")


class LeadsArguments(BaseModel):
    """The arguments of `get_vulnerability_leads`."""

    repo: Repo = None
    ref: Ref = None
    severity: Literal["low", "medium", "high", "critical"] | None = Field(
        None, description="Count only fixes of CVEs that are at least this severe."
    )
    limit: int = Field(20, ge=1, le=200, description="The most files to list.")


class VulnerabilityArguments(BaseModel):
    """The arguments of `get_vulnerability`."""

    id: str = Field(min_length=1, max_length=100, description="Such as CVE-2021-44228.")
    project: Repo = None
    ref: Ref = None


class SearchArguments(BaseModel):
    """The arguments of `search_vulnerabilities`."""

    query: str = Field(min_length=1, max_length=500, description="Plain words or ids.")
    project: Repo = None
    ref: Ref = None
    limit: int = Field(10, ge=1, le=50, description="The most results to list.")
