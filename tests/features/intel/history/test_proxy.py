"""The proxy, against a stand-in with the shapes that the existing proxy expects of Security Context."""

import asyncio
import json
import socket

import pytest
import uvicorn
from mcp.server.mcpserver import Context, MCPServer

from support.catalogues import ids, store_with
from support.https import Answer, https_service
from support.repositories import fixes_by_sha, history_agent, shown_cves

SECRET = "the flaw is in serve"
JSON = {"content-type": "application/json"}
EVENTS = {"content-type": "text/event-stream"}
HELLO = {"protocolVersion": "2024-11-05", "capabilities": {}, "serverInfo": {"name": "a", "version": "1"}}


def record(name, affected, text="A flaw.", title="A flaw"):
    heading = f"# {name}\n**{title}**\n_high · CVSS 8.1_\n\n**Affected:** {affected}\n**CWE:** CWE-20\n"
    return f"{heading}\n## Description\n{text}\n\n## Analysis\n{SECRET}\n"


class StandIn:
    def __init__(self, trial, start):
        self.calls = []
        self.document = {
            "summary": SECRET,
            "agent_brief": SECRET,
            "top_risks": [SECRET],
            "known_cves": [
                {"id": "CVE-2099-0001", "summary": SECRET},
                {"id": "CVE-2099-0009", "references": [f"https://git.example/commit/{trial.flawed}"]},
            ],
            "fingerprints": [
                {"commit_sha": sha, "commit_date": "2001-01-01T00:00:00Z", "summary": SECRET}
                for sha in (start[:12], trial.flawed, trial.answer, "0" * 40, None)
            ],
        }
        self.records = {
            "CVE-2099-0002": record("CVE-2099-0002", "example/widget", SECRET),
            "CVE-2099-0001": record("CVE-2099-0001", "example/widget", "A flaw. See CVE-2099-0002."),
            "CVE-2099-0003": record("CVE-2099-0003", "other/thing"),
            "CVE-2099-0004": record("CVE-2099-0004", "example/py-widget", SECRET),
            "CVE-2099-0005": record("CVE-2099-0005", "debian/debian_linux", f"In Widget, {SECRET}"),
            "CVE-2099-0006": f"# CVE-2099-0006\n\n## Description\n{SECRET}",
            "CVE-2099-0007": record("CVE-2099-0002", "other/thing", SECRET),
            "widget-rce": record("widget-rce", "other/thing", SECRET),
        }
        self.hello = self.notice = self.search = self.not_found = None
        self.end_of_event = "\n\n"

    def __call__(self, request):
        if request.method == "GET":
            return self.document if request.path == "/r/example/widget.json" else Answer(status=404)
        answer = {"jsonrpc": "2.0", "id": request.json.get("id")}
        if self.notice and "id" not in request.json:
            return self.notice
        if request.json["method"] != "tools/call":
            return self.hello or Answer(answer | {"result": HELLO}, headers=JSON | {"mcp-session-id": "one"})
        assert request.headers["mcp-session-id"] == "one"
        self.calls.append(call := request.json["params"])
        if not (text := self.text_for(call["name"], call["arguments"])) and self.not_found:
            return self.not_found
        result = {"content": [{"type": "text", "text": text or SECRET}], "isError": not text}
        event = f"event: message\ndata: {json.dumps(answer | {'result': result})}{self.end_of_event}"
        return Answer(event, headers=EVENTS)

    def text_for(self, tool, arguments):
        if tool == "get_vulnerability":
            return self.records.get(arguments["id"])
        if tool == "search_vulnerabilities":
            hits = "".join(
                f"{n}. **{name}** · high\n   {SECRET}\n\n" for n, name in enumerate(self.records, 1)
            )
            return self.search or f"# Vulnerability search\n_showing {len(self.records)} of 99_\n\n{hits}"
        return SECRET


@pytest.fixture
def upstream(repository, trial):
    return StandIn(trial, repository.git("rev-parse", "v1.0^{commit}"))


@pytest.fixture
async def agent(repository, trial, upstream):
    async with https_service(upstream) as service:
        addresses = {"mcp_url": f"{service.url}/mcp", "json_url": f"{service.url}/r"}
        addresses["ca_cert_path"] = service.ca_file
        store = store_with(trial.past, trial.live)
        async with history_agent(repository, ref="v1.1", store=store, upstream=addresses) as agent:
            yield agent


async def test_a_fix_of_the_service_is_shown_only_if_the_clone_confirms_it(
    agent, repository, trial, upstream
):
    context = await agent.ok("create_security_context", wait=5)

    found_by = {sha: fix["found_by"] for sha, fix in fixes_by_sha(context).items()}
    assert found_by == {
        trial.fixed: ["commit_link"],
        repository.git("rev-parse", "v1.0^{commit}"): ["upstream"],
    }
    assert (shown_cves(context), context["cve_count"], context["fix_count"]) == ([1], 1, 2)
    assert SECRET not in json.dumps([context, await agent.ok("get_vulnerability_leads")])
    assert upstream.calls == [
        {"name": "create_security_context", "arguments": {"repo": "example/widget", "wait": 5}}
    ]


async def test_a_record_is_rebuilt_from_the_allowed_fields(agent, trial):
    reply = await agent.ok("get_vulnerability", id="CVE-2099-0001")

    assert [fix["sha"] for fix in reply.pop("fixes")] == [trial.fixed]
    assert {key: reply[key] for key in reply.keys() - {"success", "warning"}} == {
        "id": "CVE-2099-0001",
        "title": "A flaw",
        "severity": "high",
        "cvss": 8.1,
        "affected": ["example/widget"],
        "cwes": ["CWE-20"],
        "description": "A flaw.",
    }


@pytest.mark.parametrize(
    "not_found",
    [
        None,
        Answer({"jsonrpc": "2.0", "id": 2, "error": {"code": -32602, "message": SECRET}}, headers=JSON),
        Answer(status=404),
    ],
    ids=["a tool's error", "a protocol error", "a status"],
)
async def test_a_withheld_or_doubtful_record_looks_like_an_unknown_one(agent, upstream, not_found):
    upstream.not_found = not_found
    unknown = await agent.fails("get_vulnerability", id="CVE-2099-0099")

    assert SECRET not in unknown["error"]
    for name in upstream.records.keys() - {"CVE-2099-0001", "CVE-2099-0003"}:
        assert await agent.fails("get_vulnerability", id=name) == unknown


@pytest.mark.parametrize(
    ("request_that_fails", "answer"),
    [
        ("not_found", Answer(SECRET, status=500)),
        ("not_found", Answer("x" * (4 * 2**20 + 1), headers=EVENTS)),
        ("not_found", Answer("event: other\ndata: 1\n\n" * 10_000, headers=EVENTS)),
        ("not_found", Answer({"result": {"content": [{}] * 30_000}}, headers=JSON)),
        ("not_found", Answer("<html>", headers={"content-type": "text/html"})),
        ("not_found", Answer('{"jsonrpc": "2.0", "res', headers=JSON)),
        ("not_found", Answer(": ping\n\n", headers=EVENTS)),
        ("not_found", Answer(status=202)),
        ("hello", Answer(status=404)),
        ("hello", Answer("<html>", headers={"content-type": "text/html"})),
    ],
    ids=[
        *("a fault", "too large", "too many events", "too many blocks"),
        *("a proxy's page", "cut short", "an empty stream", "no answer", "a wrong address", "no MCP server"),
    ],
)
async def test_a_service_that_fails_is_not_read_as_having_no_record(
    agent, upstream, request_that_fails, answer
):
    setattr(upstream, request_that_fails, answer)

    for tool, arguments in (
        ("get_vulnerability", {"id": "x"}),
        ("search_vulnerabilities", {"query": "CVE-2099-0099"}),
    ):
        assert "did not answer" in (await agent.fails(tool, **arguments))["error"]


async def test_a_fault_before_the_call_does_not_tell_a_withheld_record_from_an_unknown_one(agent, upstream):
    upstream.notice, upstream.not_found = Answer(status=500), Answer(status=404)

    unknown = await agent.fails("get_vulnerability", id="CVE-2099-0099")

    assert await agent.fails("get_vulnerability", id="CVE-2099-0002") == unknown


async def test_an_event_needs_no_blank_line_at_the_end_of_a_reply(agent, upstream):
    upstream.end_of_event = ""

    assert (await agent.ok("get_vulnerability", id="CVE-2099-0003"))["description"] == "A flaw."


async def test_a_search_is_cut_and_counted_after_filtering(agent):
    reply = await agent.ok("search_vulnerabilities", query="flaw", limit=2)

    assert (ids(reply), reply["count"]) == (["CVE-2099-0001", "CVE-2099-0003"], 2)
    assert SECRET not in json.dumps(reply)


@pytest.mark.parametrize("text", ["No results.", f"_showing 2 of 2_\n1. **CVE-2099-0003** {SECRET}"])
async def test_a_search_in_an_unknown_layout_looks_like_one_whose_hits_are_all_withheld(
    agent, upstream, text
):
    upstream.search = "_showing 1 of 1_\n1. **CVE-2099-0002**"
    withheld = await agent.ok("search_vulnerabilities", query="flaw")
    upstream.search = text

    assert await agent.ok("search_vulnerabilities", query="flaw") == withheld
    assert (withheld["results"], "could not be read" in withheld["note"]) == ([], True)


async def test_a_search_for_a_withheld_id_does_not_find_the_records_that_mention_it(agent, upstream):
    assert ids(await agent.ok("search_vulnerabilities", query="CVE-2099-0002")) == []
    assert ids(await agent.ok("search_vulnerabilities", query="flaw cve-2099-0003")) == [
        "CVE-2099-0003",
        "CVE-2099-0001",
    ]
    assert [call["arguments"]["query"] for call in upstream.calls if "query" in call["arguments"]] == ["flaw"]


async def test_a_fix_looks_the_same_whether_or_not_a_withheld_cve_cites_it(agent, upstream, trial):
    upstream.document["fingerprints"].append({"commit_sha": trial.fixed})
    before = await agent.ok("get_security_context")
    upstream.document["known_cves"][1]["references"].append(f"https://git.example/commit/{trial.fixed}")

    assert await agent.ok("get_security_context") == before


@pytest.mark.parametrize(
    "document",
    [[], "", {"summary": SECRET}, {"fingerprints": SECRET}, {"known_cves": [{}]}, Answer(SECRET, status=500)],
)
async def test_an_unknown_document_or_an_error_fails_closed(agent, upstream, document):
    upstream.document = document

    reply = await agent.fails("get_security_context")

    assert "Security Context" in reply["error"]
    assert SECRET not in json.dumps(reply)


async def test_nothing_is_sent_for_a_ref_that_is_refused(agent, upstream):
    await agent.fails("create_security_context", ref="v1.2")

    assert upstream.calls == []


@pytest.mark.parametrize("json_response", [False, True], ids=["events", "json"])
async def test_a_server_made_with_the_sdk_is_understood(repository, trial, json_response):
    server = MCPServer("context")

    @server.tool()
    async def get_vulnerability(id: str, context: Context) -> str:
        await context.report_progress(1)
        return {"CVE-2099-0003": record(id, "other/thing", "Ein Überlauf.")}[id]

    app = server.streamable_http_app(json_response=json_response)
    web = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        site = f"http://127.0.0.1:{listener.getsockname()[1]}"
        serving = asyncio.create_task(web.serve([listener]))
        try:
            async with history_agent(repository, ref="v1.1", upstream=site) as agent:
                found = await agent.ok("get_vulnerability", id="CVE-2099-0003")
                unknown = await agent.fails("get_vulnerability", id="CVE-2099-0099")
        finally:
            web.should_exit = True
            await serving

    assert found["description"] == "Ein Überlauf."
    assert unknown["error"].startswith("No record of that id")
