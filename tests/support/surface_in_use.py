"""Uses the installed aptl-mcp as a small class would, and lists the reply keys and the routes that it meets.

It runs against every release, so it uses only the command line, MCP and HTTP, and leaves out a step whose
command, tool or argument the release does not have. It writes to the working folder and to the state folder.
"""

import asyncio
import gzip
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from unittest.mock import patch

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from .command import aptl, saved
from .loopback import COMPLETION, json_service, listening
from .outside import PROJECT, program
from .sshd import ssh_server

STORED = PROJECT / "tests/released"
_ALERT = {
    "timestamp": "2099-01-31T09:00:00.000+0000",
    "agent": {"name": "web1"},
    "rule": {"id": "5402", "level": 3, "description": "sudo", "mitre": {"id": ["T1548"]}},
    "data": {"srcip": "192.0.2.10", "srcuser": "kali", "dstuser": "root", "command": "id"},
}
_PROJECT = {"project_name": "shop", "sbom_id": "3fa85f64-5717-4562-b3fc-2c963f66afa6"}
_PAGE = {"total": 1, "page": 1, "page_size": 25}
_ANSWERS = {
    "/chat/completions": COMPLETION,
    "/tickets": {"matches": 2, "tickets": [{"id": 7}], "late": "One queue did not answer."},
    "/_search": {
        "_shards": {"total": 1, "successful": 1, "failed": 0},
        "hits": {"total": {"value": 2}, "hits": [{"_id": "a1", "_source": _ALERT, "sort": [1, "a1"]}]},
    },
    "/packages/search": {"items": [{"package_name": "zlib"}], "total_results": 1, "query": "zlib", **_PAGE},
    "/(projects|sboms)/.*/vulnerabilities": [{"vuln_id": "GO-2099-1", "severity": "HIGH"}],
    r"/(projects|sboms|vulnerabilities)(\?|$)": {"data": [_PROJECT], **_PAGE},
    "/projects/|/sboms/": _PROJECT,
}
_SEARCH = {
    "url": "/tickets",
    "read_only": True,
    "params": {"offset": "{offset}", "count": "{limit}"},
    "paging": {"total": "matches"},
    "shape": "tickets",
    "partial": "late",
}
_PASSED_ON = ("arguments", "reply", "inputSchema")
"""The keys below these are listed elsewhere."""
_MAIN = {"session_id": "main"}
_STEP = {"technique": "T1595", "note": "Look around"}
CALLS = {
    "red-1": [
        ("kali_info", {}),
        ("kali_run_command", {"command": "echo out; echo error >&2"}),
        ("kali_run_command", {"command": "sh /dev/null"}),  # a script, so that the debrief has a coverage
        ("kali_run_command", {"command": "seq 100000"}),
        ("kali_read_output", {}),
        ("kali_read_output", {"search": "^77$"}),
        ("kali_run_command", {"command": "sleep 60", "timeout": 500}),
        ("kali_write_file", {"path": "notes.txt", "content": "port 22 is open\n"}),
        ("kali_read_file", {"path": "notes.txt", "length": 4}),
        ("kali_list_files", {"path": "~"}),
        ("kali_download_file", {"path": "notes.txt", "local_path": "notes.txt"}),
        ("kali_upload_file", {"path": "copy.txt", "local_path": "notes.txt"}),
        ("kali_interactive_session", _MAIN),
        ("kali_session_command", {**_MAIN, "command": "exit 3"}),
        ("kali_session_command", {**_MAIN, "command": "seq 100000"}),
        ("kali_session_command", {**_MAIN, "command": "echo ready; cat", "raw": True}),
        ("kali_session_command", {**_MAIN, "command": "a line", "screen": True}),
        ("kali_session_input", {**_MAIN, "text": "hello"}),
        ("kali_get_session_output", _MAIN),
        ("kali_background_session", {"session_id": "job"}),
        ("kali_session_command", {"session_id": "job", "command": "sleep 60"}),
        ("kali_session_command", {"session_id": "job", "command": "echo queued"}),
        ("kali_list_sessions", {}),
        ("kali_close_session", _MAIN),
        ("exercise_briefing", {}),
        ("exercise_set_step", _STEP),
    ],
    "red-2": [("gated_run_command", {"command": "true"})],
    "blue-1": [
        ("service_api_info", {}),
        ("service_api_call", {"endpoint": "/tickets"}),
        ("service_api_call", {"endpoint": "/missing"}),
        ("tickets_search", {"limit": 1}),
        ("wazuh_query_alerts", {"limit": 1}),
        ("list_projects", {}),
        ("get_project", {"name": "shop"}),
        ("search_packages", {"query": "zlib"}),
        ("list_vulnerabilities", {"project": "shop"}),
        ("get_sbom", {"sbom_id": _PROJECT["sbom_id"], "include_vulnerabilities": True}),
        ("knowledge_search_cves", {"query": "parser"}),
        ("knowledge_search_knowledge", {"query": "overflow"}),
        ("knowledge_get_cve", {"cve_id": "CVE-2099-0001"}),
        ("knowledge_get_entry", {"id": "CWE-9001"}),
        ("knowledge_index_status", {}),
        ("registry_get_vulnerability", {"cve_id": "CVE-2099-0001"}),
        ("registry_get_vendor_overview", {"vendor_id": "V1"}),
        ("registry_search_vulnerabilities", {"limit": 1}),
        ("registry_search_vendors", {"limit": 1}),
        ("registry_get_vulnerability_statistics", {}),
        ("history_get_security_context", {}),
        ("history_get_vulnerability_leads", {}),
        ("history_get_vulnerability", {"id": "CVE-2099-0001"}),
        ("history_search_vulnerabilities", {"query": "parser"}),
        ("exercise_file_finding", _STEP),
    ],
    "teacher": [
        ("instructor_list_sessions", {}),
        ("instructor_end_session", {"caller": "red-1", "session_id": "job"}),
        ("instructor_debrief", {}),
    ],
}
"""The calls of each caller, in order. Each tool is known by the end of its name."""


def surface_in_use(offered):
    """Return the paths of the facts. `offered` has those of the release's commands, keys and tools."""
    with ssh_server() as sshd, json_service(_ANSWERS) as url, patch.dict(os.environ, _variables(url)):
        targets = _write_configs(sshd, url, has_history=("config", "history") in offered)
        has_classes = ("command", "aptl-mcp", "exercise") in offered
        tokens = _add_callers(has_classes)
        flags = ["--http", "127.0.0.1:0"]
        if has_classes:
            aptl("exercise", "new", "class.json", "--red-address", "192.0.2.10")
            aptl("exercise", "start", "class.json")
            flags += ["--exercise", "class.json", "--console", "--record-sessions", "--record-replies"]
        with listening("serve", *targets, *flags) as mcp:
            paths = [*asyncio.run(_tool_replies(mcp, tokens)), *_mcp_routes(mcp, tokens["red-1"])]
            paths += _command_replies(has_classes)
            if has_classes:
                paths += _console_routes(mcp.removesuffix("/mcp"), tokens["teacher"])
        if ("command", "aptl-mcp", "chat") in offered:
            with listening("chat", "tickets.json", "--http", "127.0.0.1:0") as chat:
                paths += _chat_routes(chat.removesuffix("/v1"), tokens["blue-1"])
    return paths


def _variables(url):
    store = saved(gzip.decompress((STORED / "76525fa/knowledge.db.gz").read_bytes()), "k.db")
    return {
        "APTL_MCP_ACCESS_FILE": "access.json",
        "KNOWLEDGE_STORE": str(store.absolute()),
        "MCP_API_BASE_URL": url,
        "WAZUH_INDEXER_URL": url,
        "INDEXER_USERNAME": "analyst",
        "INDEXER_PASSWORD": "never-checked",
        "LLM_BASE_URL": f"{url}/v1",
        "LLM_MODEL": "scripted",
    }


def _write_configs(sshd, url, has_history):
    Path("transfers").mkdir()
    configs = {
        "kali": {"containers": {"kali": sshd.container(transfer_folder="transfers")}},
        "gated": {"containers": {"kali": sshd.container(max_wait=100)}},
        "service": {"api": {"baseUrl": url}},
        "tickets": {"api": {"baseUrl": url}, "queries": {"search": _SEARCH}},
    }
    if has_history:
        configs["history"] = {"history": _history_block()}
    lab = {"name": "lab", "network_subnet": "192.0.2.0/24"}
    for name, blocks in configs.items():
        saved({"server": {"name": name, "toolPrefix": name}, "lab": lab, **blocks}, f"{name}.json")
    return [*(f"{name}.json" for name in configs), "wazuh", "sbom", "knowledge", "registry"]


def _history_block():
    git = [program("git"), "-C", "widget", "-c", "user.name=Tester", "-c", "user.email=tester@example.org"]
    for number, subject in enumerate(["Add the parser", "Fix an overflow in the parser"]):
        saved(f"def parse():\n    return {number}\n".encode(), "widget/parser.py")
        for arguments in ["init"], ["add", "."], ["commit", "-m", subject], ["tag", f"v9.{number}"]:
            subprocess.run([*git, *arguments], check=True, capture_output=True)
    return {"repo": "acme/widget", "clone": "widget", "ref": "v9.1", "store": "k.db"}


def _add_callers(has_classes):
    rights = {"red-1": [], "blue-1": []}
    if has_classes:
        rights |= {"red-2": ["--approve", "run_command"], "teacher": ["--instructor"]}
    return {
        name: aptl("access", "add", name, "--server", "*", *flags).stdout.strip()
        for name, flags in rights.items()
    }


def _keys(path, value):
    """Yield the keys of a JSON value, at every depth. The items of a list count as one."""
    yield path
    if isinstance(value, dict) and path[-1] not in _PASSED_ON:
        for key, child in value.items():
            yield from _keys((*path, key), child)
    elif isinstance(value, list):
        for item in value:
            yield from _keys((*path, "*"), item)


async def _tool_replies(url, tokens):
    paths = []
    for caller, token in tokens.items():
        async with (
            httpx2.AsyncClient(headers=_bearer(token), trust_env=False, timeout=60) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            listed = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
            reply, output_id = {}, None
            for ending, arguments in CALLS[caller]:
                for tool, schema in listed.items():
                    if not (
                        tool.endswith(ending) and arguments.keys() <= schema.get("properties", {}).keys()
                    ):
                        continue
                    output_id = reply.get("output_id") or output_id
                    stored = {"output_id": output_id} if tool.endswith("read_output") else {}
                    reply = json.loads((await client.call_tool(tool, arguments | stored)).content[0].text)
                    outcome = "when it succeeds" if reply["success"] else "when it fails"
                    paths += _keys(("reply", tool, outcome), reply)
    return paths


def _command_replies(has_classes):
    saved({"server": {"name": "bad"}}, "bad.json")
    saved({"openapi": "3.0.0", "paths": {"/a": {"get": {"operationId": "a", "tags": ["b"]}}}}, "spec.json")
    commands = {
        "list": [],
        "tools": ["tickets.json"],
        "call": ["tickets.json", "search"],
        "doctor": ["tickets.json"],
        "new": ["notes", "--from-openapi", "spec.json"],
        "access list": [],
        "audit": [],
    }
    if has_classes:
        commands |= {"approvals list": [], "audit --summary": [], "audit --verify": []}
    for name, arguments in commands.items():
        yield from _printed(name, *arguments)
    yield from _printed("check", "tickets.json", "bad.json", code=1)
    if has_classes:
        # A live exercise would have to settle first, and needs a sensor.
        stored = shutil.copytree(STORED / "b1983fb", Path("stored"))
        sources = ["--record", stored / "state/record", "--alerts", stored / "eve.json"]
        yield from _printed("debrief", stored / "week-3.json", *sources, "--compare", stored / "debrief.json")


def _printed(command, *arguments, code=0):
    text = aptl(*command.split(), *arguments, "--json", code=code).stdout
    is_one_a_line = command in ("audit", "approvals list", "call")
    for document in text.splitlines() if is_one_a_line else [text]:
        yield from _keys(("printed", command), json.loads(document))


def _bearer(token):
    return {"authorization": f"Bearer {token}"}


def _route(server, response, *conditions):
    request = response.request
    return "route", server, request.url.path, request.method, *conditions, f"answers {response.status_code}"


def _health_routes(server, http):
    return [_route(server, http.get(path), "with no token") for path in ("/health", "/ready")]


def _mcp_routes(url, token):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    start = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    accept = {"accept": "application/json, text/event-stream"}
    with httpx2.Client(
        base_url=url.removesuffix("/mcp"), headers=accept, trust_env=False, timeout=60
    ) as http:
        yield from _health_routes("serve", http)
        for condition, headers in {
            "with no token": {},
            "with another Host": {**_bearer(token), "host": "other.example"},
            "with an Origin": {**_bearer(token), "origin": "https://page.example"},
            "with X-API-Key": {"x-api-key": token},
            "with a token": _bearer(token),
        }.items():
            yield _route("serve", response := http.post("/mcp", json=start, headers=headers), condition)
        session = {**_bearer(token), "mcp-session-id": response.headers["mcp-session-id"]}
        with http.stream("GET", "/mcp", headers=session) as events:
            yield _route("serve", events, "in a session")
        yield _route("serve", http.delete("/mcp", headers=session), "in a session")


def _console_routes(origin, token):
    with httpx2.Client(base_url=origin, headers={"origin": origin}, trust_env=False, timeout=60) as http:
        yield _route("serve", http.get("/console"), "with no token")
        yield _route("serve", http.get("/console", headers=_bearer(token)), "with a token")
        yield _route("serve", http.post("/console/login", data={"token": token}), "with a token in the form")
        page = http.get("/console", follow_redirects=True).text
        for path in set(re.findall(r'href="(/console/\w+)"', page)):
            yield _route("serve", http.get(path), "after a login")


def _chat_routes(origin, token):
    question = {"model": "vulnerability-agent", "messages": [{"role": "user", "content": "Any news?"}]}
    with httpx2.Client(base_url=origin, trust_env=False, timeout=60) as http:
        yield from _health_routes("chat", http)
        yield _route("chat", http.get("/v1/models"), "with no token")
        http.headers.update(_bearer(token))
        for response in http.get("/v1/models"), http.post("/v1/chat/completions", json=question):
            yield from _keys(_route("chat", response, "with a token"), response.json())
        streamed = http.post("/v1/chat/completions", json={**question, "stream": True})
        for event in re.findall(r"^data: (\{.*)", streamed.text, re.MULTILINE):
            yield from _keys(_route("chat", streamed, "as a stream"), json.loads(event))
