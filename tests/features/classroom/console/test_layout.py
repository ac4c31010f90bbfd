"""Every page that the console links to, with the hardest content, at each width and in both themes."""

from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.async_api import expect

from aptl_mcp_common.files.writing import state_folder
from aptl_mcp_common.serving.access.file import add_caller
from support.agent import config_with
from support.browser import open_as
from support.catalogues import cve, store_with
from support.console import add_instructor, call_as, served_console
from support.debriefing import WEB1, Lab, write_lines
from support.layout import faults_of
from support.outside import program

pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("chromium"), pytest.mark.timeout(600)]

STUDENTS = [
    f"{'blue' if number % 3 == 2 else 'red'}-{number:02}_".ljust(64, "Wolfeschlegelstein"[number % 18])
    for number in range(30)
]
LONG_COMMAND = f"printf '\\033[34m%s\\n\\033[m' {'x' * 300}\nfor n in 1 2 3; do\n  echo line $n\ndone"


@asynccontextmanager
async def crowded_class(box):
    """Serve 30 students with the longest names, a thousand calls in a session, `top`, and a debrief."""
    for name in STUDENTS:
        token = add_caller(Path("access.json"), name, ["*"], [], False, approve=["run_command"])
    recorded = Lab()
    for number, name in enumerate(STUDENTS):
        recorded.run(10 + 60 * number, f"curl http://{WEB1}/{number}/{'a' * 200}\necho done", caller=name)
        recorded.network(10 + 120 * number, f"/{2 * number}/{'a' * 200}")
    recorded.save()
    write_lines(state_folder() / "record" / "calls.jsonl", recorded.calls)
    knowledge = {"store": str(store_with(cve(1, "A flaw. " + "word" * 60)))}
    config = config_with(containers={"box": box.container(max_wait=1)}, knowledge=knowledge)

    async def work(name, commands, **options):
        session = (await call_as(lab, name, "interactive_session", **options))["session_id"]
        for command in commands:
            await call_as(lab, name, "session_command", session_id=session, **command)

    async with served_console(config, exercise="exercise.json", alert_files=[Path("alerts.json")]) as lab:
        await work(STUDENTS[0], [{"command": f"{program('top')} -d 600", "raw": True}], session_id="s" * 128)
        for name in STUDENTS[2:]:
            await work(name, [{"command": LONG_COMMAND}])
        await work(STUDENTS[1], [{"command": f"echo {number}"} for number in range(1000)])
        async with lab.agent(token) as agent:
            await agent.call("run_command", command=LONG_COMMAND)
        await lab.control.pause([STUDENTS[3]], by="teacher")
        yield lab


async def test_every_control_can_be_pressed_and_nothing_scrolls_sideways(page, box, monkeypatch):
    monkeypatch.setenv("APTL_RECORD_SESSIONS", "true")
    token = add_instructor("t" * 64)
    faults = []
    async with crowded_class(box) as lab:
        await open_as(page, token, f"{lab.origin}/console/class")
        unvisited = [page.url, f"{lab.origin}/console/knowledge?q=flaw", f"{lab.origin}/console/login"]
        links = set(map(kind_of, unvisited))
        for url in unvisited:
            if not (await page.request.head(url)).headers["content-type"].startswith("text/html"):
                continue
            assert (await page.goto(url)).ok, url
            await expect(
                page.locator("#loading, [aria-busy=true], #connection:not(:text('Live'))")
            ).to_have_count(0)
            faults += [f"{url[:80]}: {fault}" for fault in await faults_of(page)]
            for link in await page.locator("a[href^='/console/']").evaluate_all(
                "all => all.map(a => a.href)"
            ):
                if kind_of(link) not in links:
                    links.add(kind_of(link))
                    unvisited.append(link)

    assert not faults, "\n".join(faults)
    wanted = {"class", "sessions", "approvals", "timeline/call", "replay/play", "debrief", "knowledge/entry"}
    assert wanted <= {path.removeprefix("/console/") for path, _ in links}


def kind_of(url):
    """Tell one kind of page from another: by its path, and by which of the two hard terminals it shows."""
    path = urlsplit(url).path
    return path, path.endswith(("sessions", "play")) and next(
        (one for one in STUDENTS[:2] if one in url), False
    )
