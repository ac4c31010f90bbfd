"""Tests the sbom server against a stand-in with the routes and response shapes of BOMHort's source code.

BOMHort publishes no OpenAPI file.
"""

import asyncio
from contextlib import asynccontextmanager

import pytest

from aptl_mcp_common import create_mcp_server
from aptl_mcp_common.config.loading import config_path
from aptl_mcp_common.errors import ConfigError
from support.agent import agent_for, config_with
from support.command import aptl, saved
from support.https import Answer, https_service

SBOM = "0f8fad5b-d9cb-469f-a165-70867728950e"
PROJECT = {"project_name": "acme/anvil", "sbom_count": 12}
FINDINGS = [
    {"vuln_id": "GHSA-1", "severity": "HIGH", "vex_status": "not_affected"},
    {"vuln_id": "GO-2", "severity": "LOW"},
    {"vuln_id": "GO-3", "severity": "high"},
]
PAGE = {"page": 1, "page_size": 25}
ROUTES = {
    "/projects": {"data": None, "total": 0, **PAGE},
    "/projects/acme%2Fanvil": PROJECT,
    "/projects/acme%2Fanvil/sboms": {"data": [{"sbom_id": SBOM}], "total": 12, **PAGE},
    "/projects/acme%2Fanvil/vulnerabilities": FINDINGS,
    "/packages/search": {"items": [{"package_name": "xz"}], "total_results": 1, "query": "x&z", **PAGE},
    "/vulnerabilities": {"data": FINDINGS, "total": 3, **PAGE},
    f"/sboms/{SBOM}/detail": {"sbom_id": SBOM},
    f"/sboms/{SBOM}/vulnerabilities": "null",
}


def bomhort(request):
    return {f"/api/v1{path}": one for path, one in ROUTES.items()}.get(
        request.path, Answer({"error": "not found"}, 404)
    )


def own_keys(reply):
    return {key: one for key, one in reply.items() if key not in ("success", "endpoint", "method", "status")}


@pytest.fixture
def sbom(monkeypatch):
    @asynccontextmanager
    async def connected(answer=bomhort, suffix="", key=""):
        async with https_service(answer, tls=False) as service:
            monkeypatch.setenv("MCP_API_BASE_URL", service.url + suffix)
            monkeypatch.setenv("MCP_API_KEY", key)
            async with agent_for("sbom") as agent:
                yield agent, service

    return connected


@pytest.mark.parametrize(
    ("suffix", "key"), [("", ""), ("/", "key-canary"), ("/api/v1", ""), ("/api/v1/", "")]
)
async def test_the_url_may_end_with_the_apis_path_and_the_key_is_optional(sbom, suffix, key):
    async with sbom(suffix=suffix, key=key) as (agent, service):
        assert own_keys(await agent.ok("list_projects", tag="a b")) == {"projects": [], "total": 0, **PAGE}

    assert service.last.target == "/api/v1/projects?tag=a%20b&page=1&page_size=25"
    assert service.last.headers.get("x-api-key") == (key or None)


async def test_five_tools_that_only_read_and_instructions_on_counts(sbom):
    async with sbom() as (agent, _):
        assert [tool.annotations.read_only_hint for tool in (await agent.tools()).values()] == [True] * 5
        assert "de-duplicated across its versions" in agent.client.instructions
        assert "VEX suppresses stay listed" in agent.client.instructions


async def test_a_project_and_its_versions(sbom):
    async with sbom() as (agent, service):
        whole = own_keys(await agent.ok("get_project", name="acme/anvil"))
        assert service.last.query == [("page", "1"), ("page_size", "10")]
        bare = own_keys(await agent.ok("get_project", name="acme/anvil", max_versions=0))
        assert "404" in (await agent.fails("get_project", name="other"))["error"]

    assert whole == {"project": PROJECT, "versions": [{"sbom_id": SBOM}], "total_versions": 12}
    assert bare == {**whole, "versions": []}
    assert len(service.requests) == 4


async def test_packages_and_an_sbom(sbom):
    async with sbom() as (agent, service):
        found = own_keys(await agent.ok("search_packages", query="x&z"))
        assert service.last.query[0] == ("q", "x&z")
        alone = own_keys(await agent.ok("get_sbom", sbom_id=SBOM))
        both = own_keys(await agent.ok("get_sbom", sbom_id=SBOM, include_vulnerabilities=True))

    assert found == {"query": "x&z", "packages": [{"package_name": "xz"}], "total": 1, **PAGE}
    assert (alone, both) == ({"sbom": {"sbom_id": SBOM}}, {"sbom": {"sbom_id": SBOM}, "vulnerabilities": []})


async def test_a_projects_findings_are_filtered_and_paged_here(sbom):
    high = {"project": "acme/anvil", "severity": "High", "scope": "direct", "page_size": 1}

    async with sbom() as (agent, service):
        pages = [own_keys(await agent.ok("list_vulnerabilities", **high, page=page)) for page in (1, 2, 3)]
        assert service.last.query == [("scope", "direct")]
        assert own_keys(await agent.ok("list_vulnerabilities"))["vulnerabilities"] == FINDINGS

    assert [page["vulnerabilities"] for page in pages] == [FINDINGS[:1], FINDINGS[2:], []]
    assert {page["total"] for page in pages} == {2}


@pytest.mark.parametrize(
    ("tool", "given", "cause"),
    [
        ("list_vulnerabilities", {"severity": "HIGH"}, "severity needs project"),
        ("list_vulnerabilities", {"project": "a", "severity": "severe"}, "severity is one of"),
        ("list_projects", {"page_size": 501}, "page_size"),
        ("get_sbom", {"sbom_id": "latest"}, "sbom_id"),
        ("search_packages", {}, "query is required"),
    ],
)
async def test_a_mistake_sends_nothing(sbom, tool, given, cause):
    async with sbom() as (agent, service):
        assert cause in (await agent.fails(tool, **given))["error"]

    assert not service.requests


@pytest.mark.parametrize("answer", ["<html>", {"status": "ok"}, Answer({"error": "bad key-canary"}, 401)])
async def test_another_answer_is_an_error_and_never_an_empty_list(sbom, answer):
    async with sbom(answer, key="key-canary") as (agent, _):
        for tool, given in {
            "list_projects": {},
            "list_vulnerabilities": {"project": "a"},
            "get_project": {"name": "a"},
        }.items():
            assert "key-canary" not in str(await agent.fails(tool, **given))


@pytest.mark.parametrize("tool", ["get_project", "list_vulnerabilities"])
@pytest.mark.parametrize(("body", "is_too_old"), [("404 page not found\n", True), ({"error": "no"}, False)])
async def test_a_missing_route_is_told_from_a_missing_project(sbom, tool, body, is_too_old):
    async with sbom(Answer(body, 404)) as (agent, _):
        reply = await agent.fails(tool, **{"name" if tool == "get_project" else "project": "a"})

    assert ("after 0.7.0" in reply["error"], reply["status"]) == (is_too_old, 404)


@pytest.mark.parametrize(
    ("key", "url", "warns"),
    [("key-canary", "", True), ("", "", False), ("k", "http://localhost:8080", False)],
)
def test_a_key_without_a_url_is_warned_of_at_the_start(key, url, warns, monkeypatch, caplog):
    monkeypatch.setenv("MCP_API_KEY", key)
    monkeypatch.setenv("MCP_API_BASE_URL", url)

    create_mcp_server("sbom")

    assert ("Set MCP_API_BASE_URL" in caplog.text) is warns


@pytest.fixture
async def at_the_default_address():
    """Yields a service, and writes a copy of the shipped config whose default address is that service's."""
    async with https_service(bomhort, tls=False) as service:
        saved(
            config_path("sbom").read_text().replace("http://localhost:8080", service.url).encode(),
            "sbom.json",
        )
        yield service


async def test_a_key_is_not_sent_to_the_default_address(at_the_default_address, monkeypatch):
    async with agent_for("sbom.json") as agent:
        await agent.ok("list_projects")
    monkeypatch.setenv("MCP_API_KEY", "key-canary")

    async with agent_for("sbom.json") as agent:
        said = [
            (await agent.fails("list_projects"))["error"],
            (await agent.fails("get_project", name="a"))["error"],
        ]
    for command in "check", "doctor":
        said.append((await asyncio.to_thread(aptl, command, "sbom.json", code=1)).stdout)
    assert all("Set MCP_API_BASE_URL" in text for text in said)

    saved(f"MCP_API_BASE_URL={at_the_default_address.url}".encode(), ".env")
    async with agent_for("sbom.json") as agent:
        assert "--env-file" in (await agent.fails("list_projects"))["error"]
    assert at_the_default_address.connections == 1


async def test_a_config_that_extends_it_with_an_address_sends_the_key(at_the_default_address, monkeypatch):
    monkeypatch.setenv("MCP_API_KEY", "key-canary")

    async with agent_for({"extends": "sbom", "api": {"baseUrl": at_the_default_address.url}}) as agent:
        await agent.ok("list_projects")

    assert at_the_default_address.last.headers["x-api-key"] == "key-canary"


def flat_query(url, **keys):
    return agent_for(config_with(api={"baseUrl": url}, queries={"q": {"url": "/", "flat": True, **keys}}))


@pytest.mark.parametrize("shape", ["items", "@"])
async def test_a_flat_shape_is_an_object_that_leaves_the_replys_own_keys_alone(shape):
    async with https_service({"success": True, "items": []}, tls=False) as service:
        async with flat_query(service.url, shape=shape) as agent:
            assert "must give an object" in (await agent.fails("q"))["error"]
        with pytest.raises(ConfigError, match="flat needs a shape"):
            async with flat_query(service.url):
                pass
