"""A client for Security Context. It returns only fields that it knows, and never the service's own errors.

The shapes are those that an existing proxy expects. The real service has not been tried.
"""

import json
import re
from collections.abc import Container
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError, model_validator

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.http.client import HTTPClient
from aptl_mcp_common.http.responses import Response
from aptl_mcp_common.logs import logger
from aptl_mcp_common.text.cleaning import clean_text
from aptl_mcp_common.version import __version__

from ..knowledge.records import without_empty
from .config import Upstream
from .replies import SEVERITIES, Json

_MAX_RESPONSE_BYTES = 4 * 2**20
_TIMEOUT_SECONDS = 90  # the service may wait for up to 60 s before it answers
_NOT_FOUND_STATUSES = (400, 404, 410, 422)
_HELLO = {
    "protocolVersion": "2024-11-05",
    "capabilities": {},
    "clientInfo": {"name": "aptl-mcp", "version": __version__},
}

_ID = r"[A-Za-z0-9][\w.-]{0,99}"
_RECORD_HEADING = re.compile(rf"# ({_ID})")
_SHOWING = re.compile(r"^_showing (\d{1,9}) of \d{1,9}_$", re.MULTILINE)
_HIT = re.compile(rf"^\d+\. \*\*({_ID})\*\*", re.MULTILINE)
_SECTIONS = ("Description", "Impact", "Remediation")
_MAX_SECTION_CHARS = 4000


class Fingerprint(BaseModel):
    """A past fix as the service lists it. Its prose was written with knowledge of today's code."""

    commit_sha: str | None = None


class KnownCve(BaseModel):
    """A CVE as the service lists it. It has no version ranges."""

    id: str
    references: list[str] | None = None


class Context(BaseModel):
    """The fields that we use of the service's JSON for one repository."""

    fingerprints: Annotated[list[Fingerprint], Field(max_length=10_000)] = []
    known_cves: Annotated[list[KnownCve], Field(max_length=10_000)] = []

    @model_validator(mode="after")
    def _has_a_known_list(self) -> "Context":
        if not self.model_fields_set:
            raise ValueError("neither list is there")
        return self


class UpstreamClient:
    """Requests to one Security Context service. It is sent no credential, and never a ref."""

    def __init__(self, block: Upstream) -> None:
        self._json, self._mcp = (
            HTTPClient(
                url,
                ca_cert_path=block.ca_cert_path,
                timeout=_TIMEOUT_SECONDS,
                max_response_bytes=_MAX_RESPONSE_BYTES,
            )
            for url in (block.json_url, block.mcp_url)
        )

    async def close(self) -> None:
        await self._json.close()
        await self._mcp.close()

    async def context(self, repo: str) -> Context:
        """Fetch the fixes and CVEs that the service knows for a repository."""
        response = await _request(self._json, "GET", f"/{repo}.json")
        try:
            return Context.model_validate_json(response.text, strict=True)
        except ValidationError:
            raise ToolError(
                "Security Context answered in a form that this server cannot filter, so nothing is shown. "
                "Tell the operator."
            ) from None

    async def prepare(self, tool: str, repo: str, wait: int) -> None:
        """Have the service build its context. Its reply describes today's code, so it is dropped."""
        await self._call(tool, repo=repo, wait=wait)

    async def record(self, record_id: str) -> Json | None:
        """Fetch one vulnerability. Any reply but a well-formed record of that id gives `None`."""
        record = _parse_record(await self._call("get_vulnerability", id=record_id) or "")
        return record if record and record["id"].lower() == record_id.lower() else None

    async def search(self, query: str, limit: int) -> list[str]:
        """Return the ids that the service finds, in its order. A reply in an unknown form gives none.

        That may be how the service says that nothing matches, which must look like hits that are withheld.
        """
        text = await self._call("search_vulnerabilities", query=query, limit=limit) or ""
        showing, ids = _SHOWING.findall(text), _HIT.findall(text)
        if showing != [str(len(ids))]:
            logger.warning("history.upstream answered a search in an unknown form, so no hit is shown.")
            return []
        return list(dict.fromkeys(ids))[:limit]

    async def _call(self, tool: str, **arguments: object) -> str | None:
        """Call a tool in a new MCP session, and return its text, or `None` if the service had no result.

        The service may report an unknown id by any kind of refusal, and a withheld id must look the same.

        Raises:
            ToolError: The service is down or busy, which says nothing about the arguments.
        """
        headers = {"accept": "application/json, text/event-stream"}

        async def post(refusals: Container[int] = (), **message: object) -> Response:
            body = {"jsonrpc": "2.0", **message}
            return await _request(self._mcp, "POST", "", refusals, body=body, headers=headers)

        if session := (await post(id=1, method="initialize", params=_HELLO)).headers.get("mcp-session-id"):
            headers["mcp-session-id"] = session
        await post(method="notifications/initialized")
        call = {"name": tool, "arguments": arguments}
        response = await post(_NOT_FOUND_STATUSES, id=2, method="tools/call", params=call)
        try:
            result = _last_message(response)["result"]
            texts = [block["text"] for block in result["content"] if block["type"] == "text"]
            return None if result.get("isError") else "\n\n".join(texts)
        except (LookupError, TypeError, ValueError, RecursionError):
            logger.warning("history.upstream gave no result for %s.", tool)
            return None


async def _request(
    client: HTTPClient, method: str, path: str, refusals: Container[int] = (), **options: Any
) -> Response:
    """Send a request. A status in `refusals` gives an empty response, and any other failure an error."""
    try:
        return await client.request(method, path, read_only=True, **options)
    except ToolError as error:
        if isinstance(status := error.details.get("status"), int) and status in refusals:
            return Response(status, {}, "")
        logger.warning("history.upstream failed: %s", error)
        raise ToolError(
            "Security Context did not answer, or refused. Try again later; the server's log has the reason."
        ) from None


def _last_message(response: Response) -> Any:
    if "text/event-stream" not in response.headers.get("content-type", ""):
        return response.data
    events = (
        line.removeprefix("data:").strip() for line in response.text.split("\n") if line.startswith("data:")
    )
    return json.loads([event for event in events if event.startswith("{")][-1])


def _parse_record(markdown: str) -> Json | None:
    """Read the known fields of a record. One that lacks its id, products or description gives `None`."""
    top, *parts = re.split(r"^## (.*)$", markdown.strip(), flags=re.MULTILINE)
    sections = {name.strip(): text for name, text in zip(parts[::2], parts[1::2], strict=True)}
    first, *lines = (clean_text(line[:_MAX_SECTION_CHARS]) for line in top.split("\n", 20)[:20])

    def field(pattern: str) -> str:
        return next((found[1] for line in lines if (found := re.match(pattern, line))), "")

    heading, affected = _RECORD_HEADING.fullmatch(first), field(r"\*\*Affected:\*\* (.+)")
    if not (heading and affected and sections.get("Description", "").strip()):
        return None
    score = field(r"_.*\bCVSS (\d{1,2}(?:\.\d)?)")
    return without_empty(
        id=heading[1],
        title=field(r"\*\*([^*]+)\*\*$"),
        severity=field(rf"_({'|'.join(SEVERITIES)})(?![a-z])"),
        cvss=float(score) if score else None,
        affected=[name.strip() for name in affected.split(",")],
        cwes=re.findall(r"CWE-\d+", field(r"\*\*CWE:\*\* (.+)")),
        **{name.lower(): clean_text(sections.get(name, "")[:_MAX_SECTION_CHARS]) for name in _SECTIONS},
    )
