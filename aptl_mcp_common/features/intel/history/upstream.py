"""A client for Security Context, and the filters by which it shows no more than the clone would.

It returns only fields that it knows, and never the service's own errors. The shapes are those that an
existing proxy expects. The real service has not been tried.
"""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Annotated

import anyio
import httpx2
from mcp import Client, ConnectionClosedError, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from pydantic import BaseModel, Field, ValidationError, model_validator

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.http.client import HTTPClient
from aptl_mcp_common.logs import logger
from aptl_mcp_common.text.catalogue_ids import cves_in, parse_id, without_cves
from aptl_mcp_common.text.cleaning import clean_text
from aptl_mcp_common.version import __version__

from ..knowledge.records import Json, without_empty
from ..knowledge.snapshot.product import Product
from ..knowledge.snapshot.withholding import without_mentions
from .advisories import commit_links
from .config import Upstream
from .replies import SEVERITIES
from .view import Fix, View

_MAX_RESPONSE_BYTES = 4 * 2**20
_MAX_RESPONSE_PARTS = 20_000
"""The limit on an MCP reply's lines and objects, which the SDK parses one by one on the event loop."""
_TIMEOUT_SECONDS = 90  # the service may wait for up to 60 s before it answers
_HITS = 50
"""The service is always asked for this many, so that a short reply does not show that some were withheld."""
_LOOKUPS_AT_ONCE = 8
_NOT_FOUND_STATUSES = (400, 404, 410, 422)
_BROKEN_EXCHANGE = (types.PARSE_ERROR, types.INVALID_REQUEST)
_US = types.Implementation(name="aptl-mcp", version=__version__)
_PASSED_HEADERS = ("accept", "content-type", "mcp-session-id", "mcp-protocol-version")

_ID = r"[A-Za-z0-9][\w.-]{0,99}"
_RECORD_HEADING = re.compile(rf"# ({_ID})")
_SHOWING = re.compile(r"^_showing (\d{1,9}) of \d{1,9}_$", re.MULTILINE)
_HIT = re.compile(rf"^\d+\. \*\*({_ID})\*\*", re.MULTILINE)
_SECTIONS = ("Description", "Impact", "Remediation")
_MAX_SECTION_CHARS = 4000
_ROW_KEYS = ("id", "severity", "cvss", "cwes")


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
        self._mcp_url = block.mcp_url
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
        try:
            response = await self._json.request("GET", f"/{repo}.json", read_only=True)
            return Context.model_validate_json(response.text, strict=True)
        except ToolError as error:
            raise _no_answer(error) from None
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

    async def search(self, query: str) -> list[Json | None]:
        """Fetch the record of each CVE id in a query, and then of each hit for its other words.

        An id is not searched for, as that would find the records that mention a withheld CVE. If the
        service cannot be reached for one record, the search fails.
        """
        words = without_cves(query).strip()
        ids = [*cves_in(query), *(await self._hits(words) if words else [])]
        records: dict[str, Json | None] = dict.fromkeys(ids)
        slots = anyio.Semaphore(_LOOKUPS_AT_ONCE)

        async def look_up(record_id: str) -> None:
            async with slots:
                records[record_id] = await self.record(record_id)

        try:
            # On Python 3.11, asyncio's own group leaves this task marked as cancelled after a child fails.
            async with anyio.create_task_group() as group:
                for record_id in records:
                    group.start_soon(look_up, record_id)
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return [*records.values()]

    async def _hits(self, query: str) -> list[str]:
        """Return the ids that the service finds, in its order. A reply in an unknown form gives none.

        That may be how the service says that nothing matches, which must look like hits that are withheld.
        """
        text = await self._call("search_vulnerabilities", query=query, limit=_HITS) or ""
        showing, ids = _SHOWING.findall(text), _HIT.findall(text)
        if showing != [str(len(ids))]:
            logger.warning("history.upstream answered a search in an unknown form, so no hit is shown.")
            return []
        return list(dict.fromkeys(ids))[:_HITS]

    async def _call(self, tool: str, **arguments: object) -> str | None:
        """Call a tool in a new MCP session, and return its text, or `None` if the service had no result.

        The service may report an unknown id by any kind of refusal, and a withheld id must look the same.

        Raises:
            ToolError: The service is down or busy, which says nothing about the arguments.
        """
        transport = _Transport(self._mcp)
        http = httpx2.AsyncClient(transport=transport, trust_env=False)
        streams = streamable_http_client(
            self._mcp_url, http_client=http, terminate_on_close=False, max_sse_event_size=_MAX_RESPONSE_BYTES
        )
        try:
            with anyio.fail_after(_TIMEOUT_SECONDS):
                async with Client(
                    streams, mode="legacy", client_info=_US, validate_tool_results=False
                ) as client:
                    result = await _result_of(client, tool, arguments)
        except Exception as error:  # the SDK raises its own errors, and groups of them
            raise _no_answer(transport.failure or error) from None
        if transport.failure:
            raise _no_answer(transport.failure)
        if result is None:
            logger.warning("history.upstream gave no result for %s.", tool)
        if result is None or result.is_error:
            return None
        return "\n\n".join(block.text for block in result.content if isinstance(block, types.TextContent))


async def _result_of(client: Client, tool: str, arguments: dict[str, object]) -> types.CallToolResult | None:
    """Return a tool's result, or `None` for a refusal. A reply that is no MCP message is not a refusal."""
    try:
        return await client.call_tool(tool, arguments)
    except MCPError as error:
        if isinstance(error, ConnectionClosedError) or error.code in _BROKEN_EXCHANGE:
            raise
    except ValidationError:
        pass
    return None


class _Transport(httpx2.AsyncBaseTransport):
    """Sends the SDK's requests with our client, for its CA, its retries and its limit on size."""

    def __init__(self, client: HTTPClient) -> None:
        self._client = client
        self.failure: ToolError | None = None
        """Why a request failed, unless the service only refused the tool's arguments."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.method != "POST":  # one call needs no stream of the server's own messages
            return httpx2.Response(405)
        body, headers = await request.aread(), _passed(request.headers)
        try:
            response = await self._client.request("POST", "", body=body, headers=headers, read_only=True)
            if sum(map(response.text.count, "\r\n{")) > _MAX_RESPONSE_PARTS:
                raise ToolError(f"Its reply has more than {_MAX_RESPONSE_PARTS:,} lines and objects.")
        except ToolError as error:
            is_call = json.loads(body).get("method") == "tools/call"
            if not (is_call and error.details.get("status") in _NOT_FOUND_STATUSES):
                self.failure = error
            return httpx2.Response(502)
        text = f"{response.text}\n\n"  # the SDK drops a last event that no blank line follows
        return httpx2.Response(response.status, headers=_passed(response.headers), text=text)


def _passed(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in _PASSED_HEADERS if name in headers}


def _no_answer(cause: Exception) -> ToolError:
    while isinstance(cause, ExceptionGroup):
        cause = cause.exceptions[0]
    logger.warning("history.upstream failed: %s", str(cause)[:500] or type(cause).__name__)
    return ToolError(
        "Security Context did not answer, or refused. Try again later; the server's log has the reason."
    )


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


def fixes_with(context: Context, view: View) -> list[Fix]:
    """Return the view's fixes, and the service's that the clone confirms as ancestors of the ref."""
    graph = view.project.graph

    def ancestors_among(prefixes: Iterable[str]) -> set[str]:
        return {*filter(None, (graph.expand(prefix.lower(), view.ancestors) for prefix in prefixes))}

    listed = ancestors_among(fingerprint.commit_sha or "" for fingerprint in context.fingerprints)
    # An ancestor that a withheld CVE cites is likely the commit that brought that flaw in.
    for cve in context.known_cves:
        if parse_id(cve.id) not in view.cves:
            listed -= ancestors_among(commit_links(" ".join(cve.references or ()).lower()))
    for cve_id in view.withheld:
        listed -= view.project.advisories[cve_id].cited
    # The view's own fixes are not marked as the service's, since a missing mark would point at such a commit.
    added = view.listable(Fix(graph.commits[sha], {"upstream"}) for sha in listed - view.fixes.keys())
    return [*view.fixes.values(), *added.values()]


def filtered_record(record: Json, view: View, product: Product) -> Json | None:
    """Return what a caller may read of the service's record, or `None` if it is withheld.

    The service gives no version ranges, so a record about the product is shown only if the store's is.
    """
    record_id = parse_id(record["id"]) or record["id"]
    prose = " ".join([record["id"], *(value for value in record.values() if isinstance(value, str))])
    may_be_ours = product.is_named_in(prose) or any(map(product.resembles, record["affected"]))
    if record_id in view.withheld or (may_be_ours and record_id not in view.cves):
        return None
    # We cannot tell which other ids are the product's, so only those known to be shown may stay.
    unchecked = set(cves_in(prose)) - {record_id, *view.cves}
    return without_empty(**without_mentions(record, unchecked))


def search_row(record: Json) -> Json:
    """Summarise a filtered record as a search result."""
    return without_empty(**{key: record.get(key) for key in _ROW_KEYS}, summary=record.get("title"))
