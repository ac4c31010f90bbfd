import gzip
import json
import re
import runpy
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from aptl_mcp_common.features.intel.knowledge import queries
from aptl_mcp_common.features.intel.knowledge.config import Snapshot
from aptl_mcp_common.features.intel.knowledge.importer import import_files, save
from aptl_mcp_common.features.intel.knowledge.search import CveFilter
from aptl_mcp_common.features.intel.knowledge.snapshot.withholding import SnapshotView
from aptl_mcp_common.features.intel.knowledge.store import open_for_reading, text_of
from support.catalogues import ids, knowledge_agent, real
from support.command import aptl, aptl_json, saved
from support.outside import PROJECT

pytestmark = pytest.mark.xdist_group("catalogues")


@pytest.fixture
async def agent(real_store):
    async with knowledge_agent(real_store) as connected:
        yield connected


async def test_every_live_entry_is_counted(agent):
    status = await agent.ok("index_status")

    assert status["knowledge_by_source"] == {"attack": 691, "cwe": 939, "capec": 558, "asvs": 345}
    assert (status["knowledge_total"], status["refresh_status"]) == (2533, "ok")
    assert [status["sources"][source]["records"] for source in ("cve", "kev")] == [2448, 1404]


@pytest.mark.parametrize(
    ("tool", "query"),
    [("search_cves", "sql injection"), ("search_knowledge", "brute force of an ssh password")],
)
async def test_brief_rows_are_the_same_results_in_under_half_the_text(agent, tool, query):
    full, brief = await agent.ok(tool, query=query), await agent.ok(tool, query=query, brief=True)

    assert ids(brief) == ids(full)
    assert len(json.dumps(brief)) < len(json.dumps(full)) / 2
    assert "brief=true" in agent.client.instructions


async def test_every_id_in_a_reply_is_accepted_by_the_other_tools(agent):
    starts = ("CVE-2021-44228", "CWE-89", "CAPEC-66", "T1110", "G0016", "ASVS-1.2.5")
    replies = json.dumps([await agent.ok("get_entry", id=start) for start in starts])

    for found in sorted(set(re.findall(r'"(?:cve_)?id": "([^"]+)"', replies)))[::5]:
        assert (await agent.ok("get_entry", id=found))["id"] == found
        search = "search_cves" if found.startswith("CVE-") else "search_knowledge"
        assert ids(await agent.ok(search, query=found, top_k=1)) == [found]
    of_weakness = await agent.ok("search_cves", query="CWE-502")
    assert ["CWE-502" in row["cwes"] for row in of_weakness["results"]] == [True] * 10
    assert "get_entry" in (await agent.fails("get_cve", cve_id="CWE-502"))["error"]


async def test_a_cve_has_its_facts_and_its_provenance(agent):
    found = await agent.ok("get_cve", cve_id=" cve-2021-44228 ")

    assert found["title"].startswith("Apache Log4j2 JNDI")
    assert (found["cvss"]["score"], found["kev_entry"]["date_added"]) == (10, "2021-12-10")
    assert found["published_at"] == "2021-12-10T00:00:00.000Z"
    assert "untrusted" in found["warning"]
    assert found["provenance"]["retrieval_url"] == "file:cve5-sample.jsonl.gz"
    assert len(found["provenance"]) == 10
    assert all(found["provenance"].values())


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("cwe-89", "CWE-89"),
        (" CWE 089 ", "CWE-89"),
        ("capec\u201366", "CAPEC-66"),
        ("t1190", "ATT&CK-T1190"),
        ("att&ck - T1059 .001", "ATT&CK-T1059.001"),
        ("asvs-V5.0.0-1.2.5", "ASVS-v5.0.0-1.2.5"),
        ("V1.2.5", "ASVS-v5.0.0-1.2.5"),
        ("CWE-264", "CWE-264"),
        ("cwe-1000", "CWE-1000"),
        ("capec-156", "CAPEC-156"),
        ("m1050", "ATT&CK-M1050"),
        *((typed, f"ATT&CK-{typed.upper()}") for typed in ("g0016", "s0002", "c0024", "ta0001", "an0001")),
    ],
)
async def test_an_id_is_read_and_ranks_first_however_it_is_typed(agent, typed, stored):
    assert (await agent.ok("get_entry", id=typed))["id"] == stored
    assert ids(await agent.ok("search_knowledge", query=typed))[0] == stored


async def test_groups_software_and_tactics_lead_to_techniques(agent):
    async def linked(typed, relation):
        return [one["id"] for one in (await agent.ok("get_entry", id=typed))["links"][relation]]

    assert "Cozy Bear" in (await agent.ok("get_entry", id="G0016"))["also_called"]
    assert {"ATT&CK-T1059.001", "ATT&CK-S0002"} <= set(await linked("G0016", "uses"))
    assert "ATT&CK-G0016" in await linked("S0002", "used_by")
    assert await linked("C0024", "attributed_to") == ["ATT&CK-G0016"]
    assert "ATT&CK-T1190" in await linked("TA0001", "members")


async def test_an_id_among_words_ranks_first(agent):
    assert ids(await agent.ok("search_cves", query="log4j jndi like cve 2024 3094"))[0] == "CVE-2024-3094"
    assert ids(await agent.ok("search_knowledge", query="sql injection, cwe-22"))[0] == "CWE-22"


@pytest.mark.parametrize(
    ("query", "source", "first"),
    [
        ("XSS", None, "CWE-79"),
        ("sql injection", "capec", "CAPEC-66"),
        ("dumped the memory of lsass with procdump", None, "ATT&CK-T1003.001"),
        ("minimum password length", "asvs", "ASVS-v5.0.0-6.2.1"),
    ],
)
async def test_words_find_their_entry(agent, query, source, first):
    reply = await agent.ok("search_knowledge", query=query, source=source)

    assert ids(reply)[0] == first
    assert not source or {one["source"] for one in reply["results"]} == {source}


async def test_cves_are_filtered_by_product_score_and_kev(agent):
    async def found(**only):
        return (await agent.ok("search_cves", query="remote code execution", **only))["results"]

    assert {one["kev"] for one in await found(kev=False)} == {False}
    assert {one["kev"] for one in await found(kev=True)} == {True}
    assert {one["cvss"]["score"] // 1 for one in await found(min_score=7, max_score=7.9)} == {7}
    assert "CVE-2021-44228" in [one["cve_id"] for one in await found(product="log4j2")]
    assert await found(product="no such product") == []
    assert (
        "above max_score" in (await agent.fails("search_cves", query="x", min_score=9, max_score=2))["error"]
    )
    assert ids(await agent.ok("search_cves", query="CVE-2024-3094", kev=True)) == []


async def test_a_long_reply_drops_whole_results_and_counts_the_rest(agent):
    reply = await agent.ok("search_cves", query="overflow", top_k=50)

    assert 10 < reply["count"] == len(reply["results"]) == reply["truncated"][0]["items_kept"] < 50


@pytest.mark.parametrize(
    ("tool", "old", "state", "new"),
    [
        ("search_cves", "CVE-2024-4810", "rejected", "CVE-2024-36015"),
        ("search_knowledge", "T1086", "revoked", "ATT&CK-T1059.001"),
        ("search_knowledge", "G0074", "revoked", "ATT&CK-G0035"),
        ("search_knowledge", "CWE-132", "deprecated", "CWE-170"),
    ],
)
async def test_a_retired_id_says_what_replaced_it(agent, tool, old, state, new):
    refusal, found = await agent.fails("get_entry", id=old), await agent.ok(tool, query=old)

    assert f"is {state}. It was replaced by {new}" in refusal["error"]
    assert found["retired"] == [{"id": refusal["id"], "state": state, "replaced_by": [new]}]
    assert refusal["id"] not in ids(found)


async def test_links_lead_from_a_cve_to_the_logs_that_detect_it_and_back(agent):
    links = (await agent.ok("get_entry", id="CVE-2024-3094"))["links"]
    technique = next(one for one in links["techniques"] if one["id"] == "ATT&CK-T1195.001")
    back = await agent.ok("get_entry", id="T1195.001")

    assert [one["id"] for one in links["weaknesses"]] == ["CWE-506"]
    assert (links["attack_patterns"][0]["id"], technique["via"]) == ("CAPEC-442", ["CAPEC-442"])
    assert "ATT&CK-M1051 Update Software" in technique["mitigations"]
    assert "auditd:SYSCALL" in technique["logs"]
    assert "CWE-506" in [one["id"] for one in back["links"]["weaknesses"]]
    assert "(Citation" not in json.dumps(back)
    assert "truncated" not in await agent.ok("get_entry", id="CVE-2021-44228")


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from([*"\"'*^:(){}+-,\\\0 é²_", "AND", "OR", "NOT", "NEAR", "title", "xz"])).map(
        "".join
    )
)
def test_a_query_is_text_and_never_syntax(real_store, query):
    words = "".join(one if one.isalnum() else " " for one in query)

    with open_for_reading(real_store) as db:
        for search, only, plain in (
            (queries.search_cves, CveFilter(product=query), CveFilter(product=words)),
            (queries.search_knowledge, None, None),
        ):
            assert search(db, query, 3, only)["results"] == search(db, words, 3, plain)["results"]


def test_asvs_reads_the_same_from_json_and_csv():
    def content(name):
        import_files(Path(f"{name}.db"), [real(name)])
        with open_for_reading(Path(f"{name}.db")) as db:
            return db.execute("SELECT id, hash FROM records ORDER BY id").fetchall()

    assert content("asvs-5.0.0.json") == content("asvs-5.0.0.csv")


def test_a_snapshot_leaves_no_trace_of_a_famous_flaw(real_store):
    def traces(db):
        texts = [text_of(body).lower() for (body,) in db.execute("SELECT body FROM records")]
        words = "cve-2021-44228", "cve-2021-45046", "log4shell", "log4j vulnerab"
        found = queries.search_knowledge(db, "CVE-2021-44228 log4shell", 5, None)["count"]
        return found, [word for word in words if any(word in text for text in texts)]

    view = SnapshotView(real_store, Snapshot(product="log4j", version="2.14.1", aliases=["Log4Shell"]))
    with open_for_reading(real_store) as whole, view.open_for_reading() as filtered:
        assert traces(whole)[0]
        assert len(traces(whole)[1]) >= 3
        assert traces(filtered) == (0, [])
        assert queries.get_entry(filtered, "CWE-89") == queries.get_entry(whole, "CWE-89")
    view.close()


async def test_an_edition_of_the_product_is_the_product(real_store):
    async with knowledge_agent(
        real_store, snapshot={"product": "confluence", "version": "8.5.1"}
    ) as filtered:
        assert "not in the store" in (await filtered.fails("get_cve", cve_id="CVE-2023-22515"))["error"]


async def test_a_campaign_named_after_a_withheld_flaw_is_withheld_too(agent, real_store):
    async with knowledge_agent(
        real_store, snapshot={"product": "Versa Director", "version": "22.1"}
    ) as filtered:
        assert (await filtered.fails("get_entry", id="C0039"))["error"].startswith(
            "ATT&CK-C0039 is not in the store."
        )
        assert "C0039" not in json.dumps(await filtered.ok("get_entry", id="S1154"))
    assert "C0039" in json.dumps(await agent.ok("get_entry", id="S1154"))


@pytest.mark.parametrize(
    ("product", "cve_id", "withheld_at", "shown_at"),
    [
        ("xz", "CVE-2024-3094", "5.6.1", "5.6.2"),
        ("log4j", "CVE-2021-44228", "2.15.0", "2.16.0"),
        ("OpenSSH", "CVE-2024-6387", "9.7p1", "9.8p1"),
        ("wordpress", "CVE-2024-31210", "6.4.2", "6.4.3"),
        ("vendure", "CVE-2024-48914", "3.0.4", "3.0.5"),
        ("Linux kernel", "CVE-2024-50059", "6.11.3", "6.12"),
    ],
)
def test_records_with_difficult_ranges_are_shown_from_their_fix(
    real_store, product, cve_id, withheld_at, shown_at
):
    for version, verdict in (withheld_at, "withheld"), (shown_at, "shown"):
        block = {"store": str(real_store), "snapshot": {"product": product, "version": version}}
        config = saved({"server": {"name": "trial", "toolPrefix": "trial"}, "knowledge": block})

        assert cve_id in aptl_json("intel", "status", "--config", config)["snapshot"][verdict]


def test_the_search_command_prints_results_and_retired_ids(real_store):
    printed = aptl("intel", "search", "--store", real_store, "t1086", "xz", "backdoor").stdout

    assert printed.startswith("ATT&CK-T1086 is revoked; see ATT&CK-T1059.001.\n")
    assert "CVE-2024-3094" in printed


def test_held_out_procedures_find_their_technique(real_store):
    benchmark = runpy.run_path(str(PROJECT / "benchmarks/knowledge_quality.py"))
    records, cases = benchmark["split"](
        json.loads(gzip.decompress(real("attack").read_bytes()))["objects"], 1
    )
    cases, store = cases[::8], Path(shutil.copy(real_store, "store.db"))
    save(store, [records])

    with open_for_reading(store) as db:
        hits = sum(one.expected in ids(queries.search_knowledge(db, one.query, 5, "attack")) for one in cases)

    assert not {one.query for one in cases} & {one for record in records for one in record.examples}
    assert 0 < sum(one.has_near_copy for one in cases) < len(cases) / 2
    assert hits / len(cases) >= 0.85
