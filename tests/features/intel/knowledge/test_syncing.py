import asyncio
import io
import zipfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from aptl_mcp_common.features.intel.knowledge import tools
from support.agent import config_with
from support.catalogues import cve, ids, kev, knowledge_agent, store_with
from support.command import aptl, saved
from support.https import Answer, https_service

CWE = """<Weakness_Catalog Version="9.0" xmlns="http://cwe.mitre.org/cwe-7"><Weaknesses>
<Weakness ID="9001" Name="Made-up Overflow"><Description>It overflows.</Description></Weakness>
</Weaknesses></Weakness_Catalog>"""
ACME = [{"product": "Anvil", "versions": [{"version": "1.0", "lessThan": "2.0", "status": "affected"}]}]


def delta(*serials, link="", day=1):
    changes = [
        {"cveId": f"CVE-2099-{n:04}", "githubLink": link, "dateUpdated": f"2099-02-{day:02}T00:00:00.000Z"}
        for n in serials
    ]
    return {"fetchTime": "2099-03-01T00:00:00.000Z", "new": changes, "updated": []}


def published(*records):
    names = (record["cveMetadata"]["cveId"] for record in records)
    return {
        f"/cve/2099/{int(name[9:]) // 1000}xxx/{name}.json": one
        for name, one in zip(names, records, strict=True)
    }


@asynccontextmanager
async def mirror(files, **limits):
    """A service with these files, and a `downloads` block in which every source is that service."""
    async with https_service(lambda request: files.get(request.path, Answer("Not Found", 404))) as service:
        urls = {
            source: f"{service.url}/{source}" for source in ("cve", "kev", "cwe", "capec", "attack", "asvs")
        }
        yield service, {**urls, "ca_cert_path": service.ca_file, **limits}


@pytest.fixture
def no_cooldown(monkeypatch):
    monkeypatch.setattr(tools, "COOLDOWN_SECONDS", 0)


async def test_each_cve_in_a_feed_is_downloaded_only_once(no_cooldown):
    files = {
        "/cve/delta.json": delta(1),
        "/cve/deltaLog.json": [delta(1), delta(44228, day=2), delta(3, 44228)],
        **published(cve(1), cve(3), cve(44228, updated="2099-02-02T00:00:00")),
    }
    async with mirror(files) as (service, downloads), knowledge_agent("s.db", downloads=downloads) as agent:
        assert await agent.ok("sync_cves") == {"success": True, "changed_records": 1, "total_records": 1}
        assert await agent.ok("backfill_cves", limit=1) == {"success": True, "fetched": 1, "total_records": 2}
        latest = await agent.ok("get_cve", cve_id="CVE-2099-44228")
        assert [(await agent.ok("backfill_cves"))["fetched"] for _ in range(2)] == [1, 0]

    assert latest["provenance"]["retrieval_url"] == f"{service.url}/cve/2099/44xxx/CVE-2099-44228.json"
    assert sum("xxx" in request.path for request in service.requests) == 3


async def test_no_link_or_redirect_leads_to_another_origin():
    async with https_service(cve(1)) as other:
        files = {
            "/cve/delta.json": delta(1, link=other.url),
            "/kev": Answer("", 302, {"Location": other.url}),
        }
        async with mirror(files) as (_, downloads), knowledge_agent("s.db", downloads=downloads) as agent:
            assert (await agent.ok("sync_cves"))["partial"]
            assert "redirect" in (await agent.fails("sync_knowledge_source", source="kev"))["error"]

    assert other.connections == 0


async def test_a_bad_record_does_not_block_the_others():
    files = {"/cve/deltaLog.json": [delta(1, 2, 3, 4)], **published(cve(1), cve(2), cve(3))}
    files |= {"/cve/2099/0xxx/CVE-2099-0002.json": cve(7), "/cve/2099/0xxx/CVE-2099-0003.json": "{"}

    async with mirror(files) as (_, downloads), knowledge_agent("s.db", downloads=downloads) as agent:
        reply = await agent.ok("backfill_cves", verbose=True, limit=1)

        assert (reply["fetched"], reply["total_records"], len(reply["failures"])) == (1, 1, 3)
        assert (await agent.ok("index_status"))["refresh_status"] == "failed"


@pytest.mark.parametrize(("answer", "requested"), [(Answer("", 403), 8), (Answer("", 404), 20), ("{", 20)])
async def test_a_sync_stops_early_only_if_the_server_fails_a_whole_batch(answer, requested):
    serials = range(1, 21)
    files = {"/cve/delta.json": delta(*serials), **dict.fromkeys(published(*map(cve, serials)), answer)}

    async with mirror(files) as (service, downloads), knowledge_agent("s.db", downloads=downloads) as agent:
        assert (await agent.ok("sync_cves"))["partial"]

    assert sum("xxx" in request.path for request in service.requests) == requested


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (Answer("", 500), "got 500"),
        (b" " * 5001, "larger than 5000 bytes (max_bytes)."),
        ("<html>Sign in</html>", "it is not CVE JSON 5"),
        (CWE, "holds cwe, not kev"),
    ],
    ids=["status", "size", "page", "kind"],
)
async def test_a_failed_download_leaves_the_old_catalogue(answer, cause):
    store = store_with(kev((1, "Acme", "Anvil")))

    async with (
        mirror({"/kev": answer}, max_bytes=5000) as (_, downloads),
        knowledge_agent(store, downloads=downloads) as agent,
    ):
        assert cause in (await agent.fails("sync_knowledge_source", source="kev"))["error"]
        status = await agent.ok("index_status")

    assert (status["records"], status["refresh_status"]) == (1, "failed")
    assert status["last_refresh_success"]


async def test_one_catalogue_that_fails_stops_no_other():
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("cwec_v9.0.xml", CWE)

    async with (
        mirror({"/cwe": packed.getvalue()}) as (_, downloads),
        knowledge_agent("s.db", downloads=downloads) as agent,
    ):
        reply = await agent.fails("sync_knowledge_source", source="all")

        assert (reply["loaded"], reply["total_records"], reply["per_source"]) == (1, 1, {"cwe": 1})
        assert ids(await agent.ok("search_knowledge", query="overflowing")) == ["CWE-9001"]


async def test_each_tool_that_writes_says_so_and_has_its_own_cooldown():
    files = {"/cve/delta.json": delta(), "/cve/deltaLog.json": [], "/cwe": CWE}
    writers = {"sync_cves": {}, "backfill_cves": {}, "sync_knowledge_source": {"source": "cwe"}}

    async with mirror(files) as (service, downloads), knowledge_agent("s.db", downloads=downloads) as agent:
        listed = await agent.tools()
        for tool, given in writers.items():
            await agent.ok(tool, **given)
            reply = await agent.fails(tool, **given)
            assert 200 < reply["retry_after"] == reply["retry_after_ms"] / 1000 <= 300

    assert {name for name, tool in listed.items() if not tool.annotations.read_only_hint} == set(writers)
    assert len(service.requests) == 3


async def test_a_sync_under_a_snapshot_does_not_count_what_is_withheld():
    files = {"/cve/delta.json": delta(1, 2, 3), **published(cve(1), cve(2), cve(3, affected=ACME))}
    snapshot = {"product": "anvil", "version": "1.5"}

    async with (
        mirror(files) as (_, downloads),
        knowledge_agent("s.db", downloads=downloads, snapshot=snapshot) as agent,
    ):
        assert await agent.ok("sync_cves", limit=2) == {
            "success": True,
            "changed_records": 2,
            "total_records": 2,
        }
    async with knowledge_agent("s.db") as agent:
        assert (await agent.ok("index_status"))["records"] == 3


async def test_the_command_syncs_and_reports_what_failed():
    files = {"/cve/deltaLog.json": [delta(1, 2)], "/cwe": CWE, **published(cve(1), cve(2))}

    async with mirror(files) as (_, downloads):
        config = saved(config_with(knowledge={"store": "s.db", "downloads": downloads}))
        command = "intel", "sync", "--config", config, "--limit", 1, "CWE", "cve", "kev"
        result = await asyncio.to_thread(aptl, *command, code=1)

    assert result.stdout == "cwe: 1 read, 1 changed\ncve: 1 read, 1 changed, 1 left\n"
    assert "kev was not refreshed" in result.stderr
    assert Path("s.db").exists()


async def test_a_refused_download_names_its_setting_and_for_kev_the_other_copy():
    files = dict.fromkeys(["/kev", "/cve/delta.json"], Answer("Access Denied", 403))
    async with mirror(files) as (_, downloads), knowledge_agent("s.db", downloads=downloads) as agent:
        for_kev = (await agent.fails("sync_knowledge_source", source="kev"))["error"]
        for_cves = (await agent.fails("sync_cves"))["error"]

    assert "downloads.kev" in for_kev
    assert "cisagov/kev-data" in for_kev
    assert "downloads.cve" in for_cves
    assert "cisagov" not in for_cves
