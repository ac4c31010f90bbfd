"""What the pages hold and what their actions do, without a browser."""

import asyncio
import csv
import html
import io
import re
import socket
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aptl_mcp_common.features.classroom.console import recordings, streams
from aptl_mcp_common.features.classroom.console.frames import plain_text, without_scrolled_lines
from aptl_mcp_common.files.writing import state_folder
from aptl_mcp_common.shell.output.emulator import Emulator
from support.agent import config_with
from support.catalogues import cve, store_with
from support.classroom import add, events, waiting
from support.command import aptl
from support.console import command, console
from support.debriefing import WEB1, Lab, write_lines
from support.shared_lab import IDLE_API

pytestmark = pytest.mark.anyio

MARKUP = "<img src=x onerror=alert(1)>"


def drawn(output, columns=20, rows=4):
    emulator = Emulator(columns, rows)
    while output:
        output = output[emulator.feed(output) :]
    return emulator


def recorded_exercise():
    lab = Lab()
    lab.network(10, "/admin", signature=MARKUP)
    lab.run(10, f"curl http://{WEB1}/admin")
    lab.run(500, f"curl http://{WEB1}/other")
    lab.save()
    write_lines(state_folder() / "record" / "calls.jsonl", lab.calls)


async def test_watching_takes_nothing_from_the_agent_and_a_session_can_be_ended(box):
    token = add("red-1")
    async with (
        console(config_with(containers={"box": box.container()})) as (lab, client),
        lab.agent(token) as red,
    ):
        await red.ok("interactive_session", session_id="s")
        await red.ok(
            "session_command", session_id="s", command=f"echo '{MARKUP}' $((6*7)); : --password=hunter22"
        )
        before = await red.ok("get_session_output", session_id="s")

        for path in "/sessions", "/class", "/timeline":
            page = await client.text(path)
            assert html.escape(MARKUP) in page
            assert MARKUP not in page
            assert "hunter22" not in page
        assert "&gt; 42" in await client.text("/sessions")
        assert await red.ok("get_session_output", session_id="s") == before

        await client.submit("/class/end-session", caller="red-1", session="s")
        assert "No session is open" in await client.text("/sessions")
    assert events("session.end")[0][1] == "teacher"


async def test_a_browser_that_stops_reading_is_disconnected(lab_with_endless_stream):
    lab, client = lab_with_endless_stream
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as browser:
        cookie = "; ".join(map("=".join, client.cookies.items()))
        request = f"GET /console/class HTTP/1.1\r\nhost: 127.0.0.1\r\ncookie: {cookie}\r\n"
        browser.sendall(f"{request}accept: text/event-stream\r\n\r\n".encode())

        await asyncio.wait_for(lab.stream_ended.wait(), 30)
        assert lab.megabytes_made < 50
        assert "teacher" in await client.text("/class")


@pytest.fixture
async def lab_with_endless_stream(monkeypatch):
    async def endless(page, visit):
        try:
            while True:
                lab.megabytes_made += 1
                yield {"text": "x" * 2**20}
        finally:
            lab.stream_ended.set()

    monkeypatch.setattr(streams, "_changes", endless)
    monkeypatch.setattr(streams, "STALLED_SECONDS", 0.1)
    async with console(IDLE_API) as (lab, client):
        lab.stream_ended, lab.megabytes_made = asyncio.Event(), 0
        yield lab, client


async def test_a_long_request_is_never_cut_and_can_be_decided_only_where_it_is_whole(box):
    token = add("red-1", "--approve", "run_command")
    config = config_with(containers={"box": box.container(max_wait=1)})
    async with console(config) as (lab, client), lab.agent(token) as red:
        await red.call("run_command", command=f"echo {'a' * 9000}\u3164the-end")
        (request,) = waiting()

        assert "Allow once" not in await client.text("/approvals")
        assert "U+3164</mark>the-end" in await client.text("/approvals", id=request["id"])
        assert (await client.submit("/approvals/deny", id=request["id"], reason="Too long")).is_success
        assert (
            "already denied" in (await client.submit("/approvals/allow", id=request["id"])).json()["message"]
        )


async def test_the_timeline_filters_pages_and_exports():
    lab = Lab()
    for number in range(250):
        lab.run(number, f"=echo n{number}", caller=f"red-{number % 2}")
    write_lines(state_folder() / "record" / "calls.jsonl", lab.calls)

    async with console(IDLE_API) as (_, client):
        first = await client.text("/timeline", caller="red-1")
        older = html.unescape(re.search('href="/console([^"]+)">Older', first)[1])
        second = (await client.get(older)).text
        exported = await client.text("/timeline/export", q="N24")

        assert re.findall(r"echo n(\d+)", first + second) == [str(number) for number in range(249, 0, -2)]
        rows = list(csv.DictReader(io.StringIO(exported.removeprefix("\ufeff"))))
        assert [row["call_id"] for row in rows] == [f"call-{number}" for number in (24, *range(240, 250))]
        assert "=echo n7<" in await client.text("/timeline/call", id="call-7")
        assert "For From, give an age" in await client.text("/timeline", since="soon")
    assert events("console.export") == [("console.export", "teacher", {"q": "N24"})]


async def test_a_snapshot_withholds_from_every_knowledge_page():
    affected = [{"product": "Anvil", "versions": [{"version": "5.6.0", "status": "affected"}]}]
    shown = cve(1, f"A flaw. {MARKUP}", references=[{"url": "javascript:alert(1)"}])
    store = store_with(shown, cve(2, "A flaw. Withheld.", affected=affected))
    block = {"store": str(store), "snapshot": {"product": "anvil", "version": "5.6.0"}}

    async with console(config_with(knowledge=block)) as (_, client):
        for query in {"q": "flaw"}, {"source": "cve"}:
            page = await client.text("/knowledge", **query)
            assert re.findall(r"id=(CVE-[-\d]+)", page) == ["CVE-2099-0001"]
            assert MARKUP not in page
        assert "is not in the store" in (await client.get("/knowledge/entry?id=CVE-2099-0002")).text
        entry = await client.text("/knowledge/entry", id="CVE-2099-0001")
        assert "CVE Program" in entry
        assert 'href="javascript' not in entry


async def test_a_wrong_offset_is_explained_on_every_page_that_has_one():
    recorded_exercise()
    config = config_with(knowledge={"store": str(store_with(cve(1)))})
    async with console(config, exercise="exercise.json", alert_files=[Path("alerts.json")]) as (_, client):
        for view in "/knowledge?q=parser&", "/knowledge?source=cve&", "/replay?", "/debrief?":
            assert "offset must be a number" in (await client.get(f"{view}offset=-1")).text


async def test_only_recordings_in_the_state_folder_can_be_read():
    write_lines(
        state_folder() / "outside.cast", [{"version": 2, "width": 9, "height": 2}, [0, "o", "private"]]
    )
    (state_folder() / "casts").mkdir()
    async with console(IDLE_API) as (_, client):
        for name in "casts/../outside.cast", str(state_folder() / "outside.cast"), "casts/\0.cast":
            assert (await client.get("/replay/frames", params={"file": name})).status_code == 400


def test_frames_that_are_fetched_in_parts_end_as_the_whole_recording_does():
    name = "casts/red-1/a.cast"
    (state_folder() / "casts").mkdir()
    header = {"version": 2, "width": 20, "height": 3}
    write_lines(state_folder() / name, [header, *([n / 10, "o", f"\r\nline {n}"] for n in range(1, 1001))])

    position, times = 0, []
    while True:
        reply = recordings.frames_from(state_folder(), name, position)
        times += [time for time, _ in reply["frames"][1:]]
        position = times[-1]
        if not reply["has_more"]:
            break

    assert times == [n / 10 for n in range(1, 1001)]
    assert recordings.screen_at(state_folder(), name, 50.05) == ["line 498", "line 499", "line 500"]


def test_styled_rows_have_colours_and_cannot_be_faked_by_text():
    rows = drawn(b'a\x1b[1;31mb\x1b[m\r\n\\u{1b}[31m "\\\r\n\x1b[44m\x1b[K\x1b[m').styled_rows()

    assert rows == ["a\x1b[0;31;1mb", '\\u{1b}[31m "\\', "\x1b[0;44m" + " " * 20, ""]


@given(
    st.lists(
        st.sampled_from(["\x1b[31m", "\x1b[m", "\r\n", "\\", '"', "'", "u{1b}", "漢", "⏎", "\u202e", "a"])
    )
)
def test_styled_rows_hold_the_screens_text(parts):
    emulator = drawn("".join(parts).encode())

    assert [row.rstrip() for row in plain_text(emulator.styled_rows()).rstrip().split("\n")] == (
        emulator.text().split("\n")
    )


@given(st.lists(st.sampled_from([b"\r\n", b"\r\n" * 4, b"a", b"b" * 30, b"\r", b"\x1b[H", b"\x1b[2;3r"])))
def test_skipping_scrolled_lines_leaves_the_same_screen(parts):
    output = b"".join(parts)

    assert drawn(without_scrolled_lines(output, 4, 0)).text() == drawn(output).text()


async def test_the_console_command_shows_another_state_folder_and_leaves_it_unchanged():
    recorded_exercise()
    flags = ["--state", ".", "--exercise", "exercise.json", "--alerts", "alerts.json"]
    async with command("console", *flags, "--store", store_with(cve(1))) as client:
        assert f"curl http://{WEB1}/other" in await client.text("/timeline")
        assert "CVE-2099-0001" in await client.text("/knowledge", q="parser")
        assert "missed" in await client.text("/debrief/download", format="csv")
        assert (await client.get("/class")).status_code == 404
        assert (await client.get("/timeline", headers={"host": "other.invalid"})).status_code == 421

    assert [path.name for path in Path("record").iterdir()] == ["calls.jsonl"]


async def test_the_demo_has_a_class_under_way():
    async with command("demo", "--console") as client, asyncio.timeout(60):
        for path, text in [("/sessions", "a page"), ("/approvals", "payroll"), ("/replay", "red-1")]:
            while text not in await client.text(path):
                await asyncio.sleep(0.1)


def test_serve_says_what_the_console_needs():
    assert "--console needs --http" in aptl("serve", "knowledge", "--console", code=2).stderr
    refusal = aptl("serve", "knowledge", "--console", "--http", "127.0.0.1:0", code=2).stderr
    assert "--console needs --access-file" in refusal
