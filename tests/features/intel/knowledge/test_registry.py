import asyncio
import json
from pathlib import Path
from unittest.mock import Mock

import pytest

from aptl_mcp_common import ConfigError, create_mcp_server, load_config
from aptl_mcp_common.concurrency import workers
from aptl_mcp_common.features.intel.registry import parsing
from aptl_mcp_common.features.intel.registry.config import Registry
from aptl_mcp_common.features.intel.registry.parsing import SAMPLE
from support.agent import agent_for, config_with
from support.command import aptl, aptl_json, saved

VENDORS, FLAWS = (file.read_text() for file in SAMPLE)


def registry(vendors=VENDORS, flaws=FLAWS, encoding="utf-8", **server):
    saved(vendors.encode(encoding), "lab/vendors.db")
    saved(flaws.encode(encoding), "lab/flaws.db")
    block = {"vendors": "vendors.db", "vulnerabilities": "flaws.db"}
    return saved(config_with(registry=block, server=server), "lab/config.json")


def serials(rows):
    return [int(row["cve_id"][-4:]) for row in rows]


@pytest.fixture
async def agent():
    async with agent_for(registry()) as connected:
        yield connected


async def test_a_reply_is_text_and_structured_content(agent):
    result = await agent.client.call_tool("lab_get_vulnerability", {"cve_id": " cve-2099-0001"})

    assert result.structured_content == json.loads(result.content[0].text)
    assert result.structured_content["vulnerability"]["cvss_score"] == 9.8
    assert result.structured_content["vendor"]["hq"] == "Austin, TX"


async def test_every_id_in_a_row_is_accepted_and_an_unknown_one_names_the_next_step(agent):
    for row in (await agent.ok("search_vulnerabilities"))["results"]:
        for key in ("id", "cve_id"):
            assert (await agent.ok("get_vulnerability", cve_id=row[key]))["vulnerability"] == row
        await agent.ok("get_vendor_overview", vendor_id=row["vendor_id"])
    assert "search_vulnerabilities" in (await agent.fails("get_vulnerability", cve_id="CVE009"))["error"]


@pytest.mark.parametrize(
    ("given", "found"),
    [
        ({}, [8, 7, 6, 5, 4, 3, 2, 1]),
        ({"severity": "Critical", "status": "OPEN"}, [1]),
        ({"text": "INJECTION sql"}, [3]),
        ({"text": "cms < 2.9"}, [6]),
        ({"vendor_id": "v1", "sort_by": "cvss_score"}, [1, 2, 8]),
        ({"vendor_name": "sample data", "sort_order": "asc"}, [3, 4]),
        ({"min_cvss": 7.5, "max_cvss": 9.1, "sort_by": "severity"}, [3, 2, 6]),
        ({"max_cvss": 0}, []),
        ({"from_published": "2099-03-02", "to_published": "2099-04-07"}, [5, 4, 3]),
    ],
)
async def test_searches(agent, given, found):
    assert serials((await agent.ok("search_vulnerabilities", **given))["results"]) == found


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"limit": 101}, "limit"),
        ({"vendor_id": "V9"}, "no vendor with the id V9"),
        ({"from_published": "01/02/2099"}, "YYYY-MM-DD"),
        ({"from_published": "2099-02-01", "to_published": "2099-01-01"}, "is after"),
        ({"min_cvss": 5, "max_cvss": 4}, "is above"),
    ],
)
async def test_an_invalid_search_is_an_error_and_not_an_empty_result(agent, given, cause):
    assert cause in (await agent.fails("search_vulnerabilities", **given))["error"]


async def test_vendors_and_statistics(agent):
    everything = await agent.ok("get_vulnerability_statistics")
    overview = await agent.ok("get_vendor_overview", vendor_id="v3")
    (vendor,) = (await agent.ok("search_vendors", hq="tx", category="security"))["results"]

    assert everything["by_severity_and_status"]["critical"] == {"open": 1, "patched": 1}
    assert everything["cvss"] == {"min": 3.1, "max": 9.8, "mean": 6.84}
    assert overview["statistics"]["by_status"] == {"open": 2, "patched": 1}
    assert serials(overview["newest_vulnerabilities"]) == [7, 6, 5]
    assert (vendor["id"], vendor["vulnerability_count"], vendor["open_count"]) == ("V1", 3, 1)
    assert (await agent.ok("get_vulnerability_statistics", vendor_id="V4"))["cvss"] is None


async def test_pages_of_equal_rows_miss_nothing_under_a_small_reply_limit():
    rows = [f"VULN|R{n}|CVE-2099-{n:04}|Flaw|V1|low|1|all|open|2099-01-01\n" for n in range(45, 0, -1)]
    seen, offset = [], 0

    async with agent_for(
        registry(flaws=FLAWS.split("VULN")[0] + "".join(rows), max_reply_chars=2000)
    ) as agent:
        while offset is not None:
            page = await agent.ok("search_vulnerabilities", offset=offset)
            seen, offset = seen + serials(page["results"]), page["next_offset"]

    assert seen == list(range(1, 46))


def reordered(text):
    def reverse_columns(line):
        head, fields = line.split(": ") if "FORMAT" in line else ("", line)
        return (f"{head}: " if head else "") + "|".join([*fields.split("|")[::-1], "extra"])

    return "\n".join(reverse_columns(line) if "|" in line else line for line in text.splitlines())


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (lambda text: text.replace("\n", "\r\n\r\n"), "utf-8-sig"),
        (lambda text: text.replace("|", " | ") + "|||\n", "utf-16"),
        (
            lambda text: text.replace("|high|", "|HIGH|").replace("VULN|", "vuln|").replace("|V1|c", "|v1|c"),
            "utf-8",
        ),
        (lambda text: text.replace("# VERSION", "#version").replace("type|id", "TYPE|Id"), "utf-8"),
        (reordered, "utf-8"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(change, encoding):
    clean = aptl_json("call", registry(), "search_vulnerabilities")

    assert (
        aptl_json("call", registry(change(VENDORS), change(FLAWS), encoding), "search_vulnerabilities")
        == clean
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1.0\n", "2.0\n", "line 3: VERSION '2.0' is unknown"),
        ("# METADATA\n", "", "line 1: these header lines are missing: # METADATA"),
        ("|status|", "|state|", "line 2: FORMAT lacks the column status"),
        (FLAWS.splitlines()[1], "# FORMAT: type;id", "line 2: FORMAT has no |"),
        ("|title|", "|title|title|", "line 2: FORMAT has the column title more than once"),
        ("Login bypass", "Login|bypass", "line 5: it has 11 fields, and FORMAT has 10"),
        ("|9.8|", "|10.1|", "line 5: cvss_score: '10.1' should be a number from 0 to 10"),
        ("|9.8|", "|nan|", "line 5: cvss_score"),
        ("|high|8.8", "|severe|8.8", "line 6: severity: 'severe' should be critical or high"),
        ("2099-02-14", "2099-02-30", "line 6: published"),
        ("VULN|CVE002", "VENDOR|CVE002", "line 6: type"),
        ("CVE002", "cve001", "line 6: id: 'cve001' is already on line 5"),
        ("CVE-2099-0002", "cve-2099-0001", "line 6: cve_id: 'CVE-2099-0001' is already on line 5"),
        ("|V3|low", "|V9|low", "line 11: vendor_id: 'V9' is not in"),
    ],
)
def test_invalid_data_stops_the_server_from_starting(old, new, message):
    config = registry(flaws=FLAWS.replace(old, new, 1))

    with pytest.raises(ConfigError) as refused:
        create_mcp_server(config)

    assert f"flaws.db, {message}" in str(refused.value)
    assert message in aptl("check", config, code=1).stdout


async def test_a_change_is_loaded_whole_or_not_at_all(agent):
    async def state():
        reply = await agent.ok("get_vulnerability_statistics")
        return reply["total"], (await agent.ok("search_vendors"))["total"], reply.get("warning", "")

    vendors, flaws = Path("lab/vendors.db"), Path("lab/flaws.db")
    flaws.write_text(f"{FLAWS}VULN|CVE009|CVE-2099-0009|New|V6|low|1|all|open|2099-08-01\n")
    vendors.write_text(f"{VENDORS}VENDOR|V5|Five|Software|Here|2000\n")
    *counts, warning = await state()
    assert counts == [8, 4]
    assert "earlier data" in warning
    assert "line 13: vendor_id" in warning
    assert (await agent.fails("get_vulnerability", cve_id="CVE-2099-0009"))["warning"] == warning

    vendors.write_text(f"{VENDORS}VENDOR|V6|Six|Software|There|2000\n")
    assert await state() == (9, 5, "")

    flaws.unlink()
    assert "No such file" in (await state())[2]


def test_tables_read_during_a_write_are_discarded_and_the_next_call_reloads(monkeypatch):
    registry()
    vendors, flaws = Path("lab/vendors.db").absolute(), Path("lab/flaws.db").absolute()
    watched = parsing.WatchedTables(Registry(vendors=vendors, vulnerabilities=flaws))
    read_tables = parsing.read_tables

    def read_then_write(*files):
        tables = read_tables(*files)
        flaws.write_text(flaws.read_text() + "# another write\n")
        return tables

    vendors.write_text(f"{VENDORS}VENDOR|V5|Five|Software|Here|2000\n")
    with monkeypatch.context() as patch:
        patch.setattr(parsing, "read_tables", read_then_write)
        assert len(watched.current()[0].vendors) == 4

    assert len(watched.current()[0].vendors) == 5


def test_the_shipped_server_has_a_sample_and_reads_two_variables(monkeypatch):
    assert "made-up" in aptl_json("call", "registry", "search_vendors")["warning"]
    registry()
    monkeypatch.setenv("VENDORS_DB_PATH", "lab/vendors.db")
    assert "Give both files" in aptl("check", "registry", code=1).stdout

    monkeypatch.setenv("VULNERABILITIES_DB_PATH", "lab/flaws.db")
    assert "warning" not in aptl_json("call", "registry", "search_vendors")
    assert "4 vendors, 8 vulnerabilities" in aptl("doctor", "registry").stdout


def test_a_reload_stops_with_its_call_and_the_next_call_finishes_it(monkeypatch):
    watched = parsing.WatchedTables(load_config(registry()).blocks["registry"])
    saved(FLAWS.replace("CVE-2099-0001", "CVE-2099-77777").encode(), "lab/flaws.db")
    with monkeypatch.context() as patch:
        patch.setattr(workers, "_SECONDS_BETWEEN_PAUSES", -1)
        patch.setattr("anyio.from_thread.check_cancelled", Mock(side_effect=asyncio.CancelledError))
        with pytest.raises(asyncio.CancelledError):
            watched.current()

    assert "CVE-2099-77777" in watched.current()[0].vulnerabilities


@pytest.mark.parametrize(
    ("rest", "cause"),
    [("\n" * 2000, "more than the limit of 1,000 lines"), ("x" * 70_000, "limit of 65,536 characters")],
    ids=["lines", "length"],
)
def test_a_file_past_a_limit_is_refused(rest, cause, monkeypatch):
    monkeypatch.setattr("aptl_mcp_common.features.intel.registry.parsing.MAX_LINES", 1000)

    assert cause in aptl("check", registry(flaws=FLAWS + rest), code=1).stdout
