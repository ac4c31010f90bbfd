import asyncio
import gzip
import io
import json
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from aptl_mcp_common.features.intel.knowledge import documents, search
from aptl_mcp_common.features.intel.knowledge.importer import import_files
from aptl_mcp_common.features.intel.knowledge.queries import index_status
from aptl_mcp_common.features.intel.knowledge.store import open_for_reading
from support.catalogues import cve, ids, json_lines, kev, knowledge_agent, store_with
from support.command import aptl, aptl_json, saved

TWO_CVES = [cve(1, "Überlauf in the parser."), cve(2)]
LINES = json_lines(TWO_CVES)


def zipped(**members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def contents(store):
    with open_for_reading(Path(store)) as db:
        return db.execute("SELECT id, source, hash FROM records ORDER BY id, source").fetchall()


FILES = {
    f"cves/2099/0xxx/CVE-2099-000{n}.json": json.dumps(one, indent=2) for n, one in enumerate(TWO_CVES, 1)
}
OTHER_FILES = {
    "cves/delta.json": "{",
    "README.md": "# CVEs",
    "package.json": "{}",
    "cves/._CVE-2099-0001.json": "\0",
}


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(LINES),
        b"\xef\xbb\xbf\r\n" + LINES.replace(b"\n", b"\r\n\r\n"),
        LINES.decode().encode("utf-16"),
        json.dumps(TWO_CVES).encode(),
        zipped(**FILES, **OTHER_FILES),
        zipped(**{"cves.zip": zipped(**FILES)}),
        None,
    ],
    ids=["gzip", "windows", "utf-16", "array", "zip", "zip in zip", "folder"],
)
def test_every_form_gives_the_same_records(content):
    for name, text in (FILES | OTHER_FILES).items():
        saved(text.encode(), f"folder/{name}")

    printed = aptl(
        "intel", "import", "--store", "a.db", saved(content, "data") if content else "folder"
    ).stdout

    assert printed == "cve: 2 read, 2 changed\n"
    assert contents("a.db") == contents(store_with(*TWO_CVES))


def test_a_repeat_changes_nothing_and_an_older_revision_does_not_win():
    store = store_with(
        cve(1, "Duplicate of CVE-2099-0002.", state="REJECTED", updated="2099-05-01T00:00:00Z"), TWO_CVES[1]
    )
    before = contents(store)

    assert aptl("intel", "import", "--store", store, saved(LINES)).stdout == "cve: 2 read, 0 changed\n"
    assert contents(store) == before


async def test_a_cve_that_is_rejected_later_leaves_the_results_even_if_kev_lists_it():
    async with knowledge_agent(store_with(*TWO_CVES, kev((1, "Acme", "Parser")))) as agent:
        assert len(ids(await agent.ok("search_cves", query="parser"))) == 2
        store_with(cve(1, "Duplicate of CVE-2099-0002.", state="REJECTED", updated="2099-05-01T00:00:00Z"))

        assert ids(await agent.ok("search_cves", query="parser")) == ["CVE-2099-0002"]
        assert (await agent.fails("get_cve", cve_id="CVE-2099-0001"))["replaced_by"] == ["CVE-2099-0002"]


async def test_a_catalogue_replaces_the_stored_one():
    async with knowledge_agent(store_with(kev((1, "Acme", "Anvil"), (2, "Acme", "Rocket")))) as agent:
        store_with(kev((2, "Acme", "Skates")))

        assert ids(await agent.ok("search_cves", query="anvil rocket")) == []
        assert (await agent.ok("get_cve", cve_id="CVE-2099-0002"))["provenance"]["publisher"] == "CISA"


async def test_invisible_characters_are_removed():
    async with knowledge_agent(store_with(cve(1, "A\u200b fl\U000e0041aw\x1b\ud800."))) as agent:
        assert (await agent.ok("get_cve", cve_id="CVE-2099-0001"))["description"] == "A flaw."


async def test_a_rare_word_is_found_among_more_matches_than_are_ranked(monkeypatch):
    monkeypatch.setattr(search, "MAX_RANKED", 5)
    store = store_with([cve(1, "Overflow in Anvil."), *(cve(n, "A remote overflow.") for n in range(2, 40))])

    async with knowledge_agent(store) as agent:
        for query in "anvil overflow", "remote anvil overflow", "anvil overflow unheardof":
            assert ids(await agent.ok("search_cves", query=query, top_k=3))[0] == "CVE-2099-0001"


@pytest.mark.parametrize("matches", [5, 6])
async def test_a_reply_says_when_older_matches_were_not_ranked(monkeypatch, matches):
    monkeypatch.setattr(search, "MAX_RANKED", 5)

    async with knowledge_agent(store_with([cve(n) for n in range(1, matches + 1)])) as agent:
        reply = await agent.ok("search_cves", query="parser")

    assert (reply["count"], "latest ids" in reply.get("note", "")) == (5, matches > 5)


async def test_a_device_whose_name_looks_like_an_id_is_found():
    async with knowledge_agent(store_with(cve(1, "Acme T6500 overflows."), cve(2, "Acme falls."))) as agent:
        for query in "t6500", "acme T6500":
            assert ids(await agent.ok("search_cves", query=query))[0] == "CVE-2099-0001"


async def test_a_rejected_cve_is_not_listed_under_the_weakness_that_kev_gives_it():
    exploited = kev((1, "Acme", "Anvil"), (2, "Acme", "Anvil"))
    for entry in exploited["vulnerabilities"]:
        entry["cwes"] = ["CWE-9001"]
    store = store_with(exploited, cve(1, state="REJECTED"))
    weaknesses = '<Weaknesses><Weakness ID="9001" Name="W"/></Weaknesses>'
    cwe = f'<Weakness_Catalog Version="1">{weaknesses}</Weakness_Catalog>'
    import_files(store, [Path(saved(cwe.encode()))])

    async with knowledge_agent(store) as agent:
        assert (await agent.ok("get_entry", id="CWE-9001"))["links"]["cves"]["latest"] == ["CVE-2099-0002"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LINES[:-30], ", line 2: it is not valid JSON"),
        (LINES + b'{"cveMetadata": {}}', ", line 3: an entry lacks 'cveId'"),
        (json_lines([cve(3, affected=7)]), "has the wrong type"),
        (json_lines([cve(3, updated="yesterday")]), "yesterday"),
        (gzip.compress(LINES)[:-9], "the archive is damaged"),
        (zipped(**FILES)[:-40], "the archive is damaged"),
        (zipped(**FILES, **{"CVE-2099-0003.json": ""}), "CVE-2099-0003.json: it is empty"),
        (gzip.compress(gzip.compress(gzip.compress(gzip.compress(LINES)))), "nested in more than 3 archives"),
        (gzip.compress(b"[" + b" " * 300_000 + b"\n" * 300_000), "larger than 500,000 bytes"),
        (b"[" * 100_000, "nested too deeply"),
        (gzip.compress(b"\n" * 2_000_000), "its blank lines take more than"),
        (gzip.compress(LINES + b"\n" * 2_000_000), "its blank lines take more than"),
        (
            zipped(**{f"{n}.json": "[" + " " * 400_000 + "]" for n in range(20)}),
            "more than 100 times its size",
        ),
        (gzip.compress(gzip.compress(b"") * 100_000), "too many members for its size"),
        (gzip.compress(b"") * 100_000, "too many members for its size"),
        (zipped(**{f"{n}.json": "" for n in range(3000)}), "too many members for its size"),
        (gzip.compress(LINES) + bytes(300_000), "more than 262,144 bytes of padding"),
        (b"[" + b"[]," * 60_000 + b"[]]", "more than 100,000 values"),
        (b'<!DOCTYPE a [<!ENTITY b "c">]><Weakness_Catalog>&b;</Weakness_Catalog>', "declares XML entities"),
        (b"<a>" * 100, "nested more than 64 levels"),
        (json.dumps(kev()).encode(), "it has no entries"),
        (json.dumps(kev((1, "A", "B")) | {"count": 2}).encode(), "its count is 2"),
        (b'{"type": "bundle", "objects": []}', "no technique of ATT&CK Enterprise"),
        (b"<Weakness_Catalog><Weaknesses>", "not valid XML"),
        (b"chapter_name;req_id\nA;V1.1.1", "not separated by commas"),
        (b"Chapter_Name, section_name,req_id,req_description,L\n,,\nA,B,V1.1.1,Do,n/a", "V1.1.1 needs"),
        (b"<html></html>", "it is not CVE JSON 5"),
        (b"", "it is not CVE JSON 5"),
        (b"caf\xe9 au lait", "not UTF-8"),
        (None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_and_leaves_the_old_data_unchanged(content, cause, monkeypatch):
    monkeypatch.setattr(documents, "MAX_DOCUMENT_BYTES", 500_000)
    monkeypatch.setattr("aptl_mcp_common.features.intel.knowledge.documents.MAX_VALUES", 100_000)
    monkeypatch.setattr("aptl_mcp_common.features.intel.knowledge.documents._ANY_EXPANSION_BYTES", 3_000_000)
    before = contents(store := store_with(cve(9), kev((9, "Acme", "Anvil"))))
    bad = "bad" if content is None else saved(content, "bad")

    message = aptl("intel", "import", "--store", store, saved(LINES, "good"), bad, code=1).stderr

    assert message.startswith("Error: bad")
    assert cause in message
    assert contents(store) == before


PAUSED_IMPORT = """
import sys, pathlib
from aptl_mcp_common.features.intel.knowledge.importer import import_files

def progress(message):
    if message.startswith("Compacting"):
        print("written", flush=True)
        sys.stdin.read()

import_files(pathlib.Path("store.db"), [pathlib.Path("many")], progress)
"""


async def test_searches_work_during_an_import_and_killing_it_loses_nothing():
    before = contents(store := store_with(*TWO_CVES))
    saved(json_lines(cve(n, "Another flaw.", updated="2099-09-09T00:00:00") for n in range(1, 600)), "many")

    async with knowledge_agent(store) as agent:
        with subprocess.Popen([sys.executable, "-c", PAUSED_IMPORT], stdin=-1, stdout=-1) as importer:
            assert importer.stdout.readline() == b"written\n"
            assert (await agent.ok("search_cves", query="parser"))["count"] == 2
            importer.kill()

        assert contents(store) == before
        import_files(store, [Path("many")])
        assert (await agent.ok("index_status"))["records"] == 599


async def test_an_empty_store_answers_with_the_command_that_fills_it():
    store = Path("my lab/none.db").absolute()

    async with knowledge_agent(store) as agent:
        for tool, given in ("search_cves", "query"), ("search_knowledge", "query"), ("get_cve", "cve_id"):
            error = (await agent.fails(tool, **{given: "CVE-2099-0001"}))["error"]
            assert f"`aptl-mcp intel sync --store '{store}'`" in error
        assert "aptl-mcp intel import" in (await agent.ok("index_status"))["warning"]
    assert "intel sync" in (await asyncio.to_thread(aptl, "doctor", "knowledge", code=1)).stdout
    assert not store.parent.exists()


def test_the_shipped_server_keeps_its_store_in_the_users_data_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("KNOWLEDGE_STORE")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))

    aptl("intel", "import", saved(LINES))

    assert aptl_json("call", "knowledge", "index_status")["records"] == 2
    assert [file.name for file in (tmp_path / "aptl-mcp").iterdir()] == ["knowledge.db"]
    assert "2 cve" in aptl("doctor", "knowledge").stdout


@pytest.mark.parametrize(
    ("change", "cause"),
    [("PRAGMA user_version = 2", "has format 2"), ("PRAGMA application_id = 0", "not a knowledge store")],
)
def test_a_file_of_another_format_is_refused_and_left_alone(change, cause):
    with closing(sqlite3.connect(store := store_with(*TWO_CVES))) as db:
        db.execute(change)
    before = store.read_bytes()

    for command in ["status"], ["import", saved(LINES)]:
        assert cause in aptl("intel", *command, "--store", store, code=1).stderr
    assert store.read_bytes() == before


async def test_a_store_of_format_1_opens():
    """The fixture was written by the release that introduced format 1. Never regenerate it."""
    store = saved(gzip.decompress(Path(__file__).with_name("format-1.db.gz").read_bytes()), "old.db")

    async with knowledge_agent(store) as agent:
        assert ids(await agent.ok("search_cves", query="parser", kev=True)) == ["CVE-2099-0001"]
        assert ids(await agent.ok("search_knowledge", query="overflow")) == ["CWE-9001"]
        assert (await agent.ok("get_entry", id="CWE-9001"))["links"]["cves"]["latest"] == ["CVE-2099-0001"]
    with open_for_reading(store_with(cve(3), store=store)) as db:
        assert index_status(db)["records"] == 2


async def test_a_stix_2_1_bundle_gives_its_release():
    technique = {
        "type": "attack-pattern",
        "id": "attack-pattern--1",
        "name": "Made Up",
        "kill_chain_phases": [{"kill_chain_name": "mitre-attack", "phase_name": "impact"}],
        "external_references": [{"source_name": "mitre-attack", "external_id": "T9001"}],
    }
    collection = {"type": "x-mitre-collection", "id": "x-mitre-collection--1", "x_mitre_version": "18.1"}

    async with knowledge_agent(store_with({"type": "bundle", "objects": [collection, technique]})) as agent:
        assert (await agent.ok("get_entry", id="T9001"))["provenance"]["source_version"] == "18.1"
