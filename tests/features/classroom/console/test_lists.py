"""The filters and the lists find everything, and say how much there is."""

import html
import json
import re
from urllib.parse import unquote

import pytest

from aptl_mcp_common.features.classroom.console.pages import replay
from aptl_mcp_common.features.classroom.console.state import download
from aptl_mcp_common.files.writing import state_folder
from support.agent import config_with
from support.catalogues import cve, real, store_with
from support.command import aptl
from support.console import console
from support.debriefing import START, Lab, at, write_lines
from support.outside import PROJECT
from support.shared_lab import IDLE_API

pytestmark = pytest.mark.anyio


def record_session(lab, caller, began, commands):
    """Write a recording with a command a second, and add its calls to the lab's."""
    name = f"casts/{caller}/{began:06}-main.cast"
    header = {"version": 2, "width": 40, "height": 4, "timestamp": START.timestamp() + began}
    (state_folder() / "casts").mkdir(exist_ok=True)
    write_lines(
        state_folder() / name, [header, *([n, "o", f"$ {one}\r\n"] for n, one in enumerate(commands))]
    )
    for number, command in enumerate(commands):
        lab.run(began + number, command, caller=caller, recording={"file": name, "seconds": number})
    write_lines(state_folder() / "record" / "calls.jsonl", lab.calls)
    return name


def link(page, label):
    return html.unescape(re.search(f'href="/console([^"]+)">(?:<b>)?{label}', page)[1])


async def test_the_server_filter_takes_a_shipped_name_as_audit_does():
    lab = Lab()
    lab.run(1, "echo on-red", server=json.loads((PROJECT / "configs/red.json").read_text())["server"]["name"])
    lab.run(2, "echo elsewhere", server="other")
    write_lines(state_folder() / "record" / "calls.jsonl", lab.calls)

    async with console(IDLE_API) as (_, client):
        for found in aptl("audit", "--server", "red").stdout, await client.text("/timeline", server="red"):
            assert re.findall(r"echo ([\w-]+)", found) == ["on-red"]


async def test_replays_are_found_by_caller_time_and_command():
    lab = Lab()
    record_session(lab, "red-1", 0, ["id", "ls /srv"])
    record_session(lab, "red-2", 1000, ["pwd", "id", "uname"])
    record_session(lab, "blue-1", 2000, ["tail eve.json"])

    async with console(IDLE_API) as (_, client):
        for query, wanted in [
            ({"caller": "red-*"}, ["red-2", "red-1"]),
            ({"since": at(1002), "until": at(2000)}, ["red-2"]),
            ({"q": "LS /srv"}, ["red-1"]),
            ({"q": "id", "caller": "red-2,blue-1"}, ["red-2"]),
            ({"q": "blue"}, ["blue-1"]),
        ]:
            assert re.findall('scope="row"><.+?>(.+?)<', await client.text("/replay", **query)) == wanted
        assert link(await client.text("/replay", q="uname"), "Play").endswith("&t=2")
        assert "For From, give an age" in await client.text("/replay", since="soon")


async def test_every_call_of_a_long_session_can_be_reached():
    count = replay.CHAPTERS_PER_PAGE + 5
    name = record_session(Lab(), "red-1", 0, [f"echo {number}" for number in range(count)])

    async with console(IDLE_API) as (_, client):
        first = await client.text("/replay/play", file=name)
        second = (await client.get(link(first, "Later calls"))).text
        again = (await client.get(link(second, "Earlier calls"))).text

    assert re.findall(r'"command">echo (\d+)', first + second) == list(map(str, range(count)))
    assert '"command">echo 0<' in again


async def test_a_search_of_the_knowledge_counts_its_results_and_leads_to_all():
    weakness = [{"descriptions": [{"lang": "en", "description": "XSS", "cweId": "CWE-79", "type": "CWE"}]}]
    store = store_with(*(cve(number, problemTypes=weakness) for number in range(1, 36)))

    async with console(config_with(knowledge={"store": str(store)})) as (_, client):
        first = await client.text("/knowledge", q="CWE-79")
        second = (await client.get(link(first, "Next"))).text

    assert ">30 of 35<" in first
    assert ">31 to 35 of 35<" in second
    assert "Next" not in second
    assert len(set(re.findall(r"id=(CVE-[-\d]+)", first + second))) == 35


async def test_an_entry_has_its_own_facts_first_and_no_dead_link():
    affected = [{"product": "Anvil", "versions": [{"version": "5.6.0", "status": "affected"}]}]
    weakness = [{"descriptions": [{"lang": "en", "description": "XSS", "cweId": "CWE-79", "type": "CWE"}]}]
    store = store_with(
        cve(1, affected=affected, problemTypes=weakness), cve(2, "A duplicate.", state="REJECTED")
    )
    aptl("intel", "import", "--store", store, real("cwe"))

    async with console(config_with(knowledge={"store": str(store)})) as (_, client):
        page = await client.text("/knowledge/entry", id="CVE-2099-0001")
        assert page.index("5.6.0") < page.index("Linked: weaknesses")

        page = await client.text("/knowledge/entry", id="CWE-79")
        assert re.search(r"CVE-20[012]\d-\d+", page)
        assert re.findall(r"id=(CVE-[-\d]+)", page) == ["CVE-2099-0001"]
        for linked in set(re.findall(r'entry\?id=([^"]+)', page)):
            await client.text("/knowledge/entry", id=unquote(linked))

        assert "is rejected" in await client.text("/knowledge/entry", id="CVE-2099-0002")
        for missing in "CVE-2099-0003", "T1190", "no id":
            advice = (await client.get("/knowledge/entry", params={"id": missing})).text
            assert not re.search("`|search_|index_status|search tool", advice)


def test_a_download_keeps_its_name_in_any_script():
    header = download(b"", 'Übung 第三週/"1"\r\n.html').headers["content-disposition"]

    assert header.startswith('attachment; filename="_bung ___--1-.html"; ')
    assert unquote(header.partition("filename*=UTF-8''")[2]) == "Übung 第三週--1-.html"
