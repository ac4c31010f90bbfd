"""The console in a real browser."""

import asyncio
import re
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest
from playwright.async_api import expect

from aptl_mcp_common.files.writing import state_folder
from support.agent import config_with
from support.browser import ZONE, log_in, open_as
from support.classroom import access, add, events
from support.console import add_instructor, served_console
from support.debriefing import Lab, write_lines
from support.shared_lab import IDLE_API

pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("chromium")]

MARKUP = "<img src=x onerror=alert(1)><script>alert(1)</script>"
RED = "rgb(244, 112, 122)"
LOG_EVENTS = """window.EventSource = class extends EventSource {
  constructor(url) { super(url); this.addEventListener("message", ({ data }) => console.log(data)); }
}"""


@asynccontextmanager
async def class_at(path, page, box, *flags):
    """Open a page as the instructor, and yield a student's agent."""
    teacher, student = add_instructor(), add("red-1", *flags)
    config = config_with(containers={"box": box.container(max_wait=60_000)})
    async with served_console(config) as lab, lab.agent(student) as red:
        await open_as(page, teacher, f"{lab.origin}/console{path}")
        yield red


async def test_logging_in_by_keyboard_and_pausing_a_student(page):
    teacher, student = add_instructor(), add("red-1")
    async with served_console(IDLE_API) as lab, lab.agent(student) as red:
        await page.goto(f"{lab.origin}/console")
        await log_in(page, student)
        await expect(page.get_by_role("alert")).to_contain_text("not the token of an instructor")
        await log_in(page, teacher)
        await expect(page.locator("#connection")).to_have_text("Live")

        await page.get_by_role("button", name="Pause red-1").press("Enter")
        await expect(page.get_by_role("button", name="Resume red-1")).to_be_enabled()
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("button", name="Pause red-1")).to_be_focused()
        assert "paused" in str(await red.fails("api_info"))
        assert await page.evaluate("document.cookie") == ""

        await page.get_by_role("button", name="Log out").click()
        await expect(page.get_by_label("Your token")).to_be_visible()


async def test_a_filtered_class_is_paused_as_its_button_says_and_a_double_click_acts_once(page):
    token, _ = add_instructor(), [add(name) for name in ("red-1", "red-2", "blue-1")]
    async with served_console(IDLE_API) as lab:
        await open_as(page, token, f"{lab.origin}/console/class?q=red")
        await page.get_by_role("button", name="Pause these 2 students").dblclick(delay=100)

        await expect(page.locator("#toast")).to_contain_text("Paused red-1, red-2.")  # first, as it fades
        await expect(page.locator("[data-is=paused]")).to_have_count(2)
        assert [one.state for one in lab.control.callers()] == ["active", "paused", "paused", "active"]


async def test_the_page_of_a_revoked_instructor_is_cleared(page, box):
    async with class_at("/sessions", page, box) as red:
        await red.ok("interactive_session", session_id="s")
        await expect(page.locator(".screen")).to_be_visible()
        access("revoke", "teacher")

        await expect(page.get_by_role("alert")).to_contain_text("Your login has ended")
        assert "red-1" not in await page.content()


async def test_times_are_shown_and_typed_in_the_browsers_zone_and_the_form_is_what_is_exported(page):
    recorded, token = Lab(), add_instructor()
    for time, command in ("2026-03-01T14:59:00Z", "echo before"), ("2026-03-01T15:01:00Z", "echo after"):
        recorded.run(0, command)
        recorded.calls[-1]["time"] = time
    write_lines(state_folder() / "record" / "calls.jsonl", recorded.calls)
    async with served_console(IDLE_API) as lab:
        await open_as(page, token, f"{lab.origin}/console/timeline")
        await expect(page.get_by_role("row").filter(has_text="echo after")).to_contain_text("02 Mar 00:01:00")
        await expect(page.get_by_text(f"Times in {ZONE}")).to_be_visible()

        await page.get_by_label("Until").fill("2026-03-01")
        async with page.expect_download() as download:
            await page.get_by_role("button", name="Export CSV").click()
        assert re.findall(r"echo (\w+)", (await (await download.value).path()).read_text()) == ["before"]


async def test_output_appears_live_in_colour_and_markup_stays_text(page, box):
    async with class_at("/sessions", page, box) as red:
        await expect(page.get_by_text("No session is open")).to_be_visible()
        for session in "one", "two":
            await red.ok("interactive_session", session_id=session)
        await red.ok(
            "session_command", session_id="one", command=r"seq 300; printf '\033[31m%s\033[0m\n' $((6*7))x"
        )
        await red.ok("session_command", session_id="two", command=rf"printf '{MARKUP}\342\200\256!\n'")

        await expect(page.get_by_text("42x", exact=True)).to_have_css("color", RED)
        await expect(page.get_by_text("42x", exact=True)).to_be_in_viewport()
        await expect(page.get_by_label("Session two of red-1", exact=True)).to_contain_text(
            f"{MARKUP}\ufffd!"
        )
        assert await page.locator("main img, main script").count() == 0

        page.once("dialog", lambda dialog: dialog.accept())
        await page.get_by_role("button", name="End session one").click()
        await expect(page.locator(".screen")).to_have_count(1)
        await expect(page.locator(".screen")).to_contain_text(MARKUP)


async def test_an_approval_is_announced_read_and_decided(page, box):
    async with class_at("/knowledge", page, box, "--approve", "run_command") as red:
        allowed = asyncio.create_task(red.ok("run_command", command=f"echo ran # {MARKUP}\u202e\u0430"))
        await page.get_by_role("link", name="1 call waiting for approval").click()
        await expect(page.locator(".request pre")).to_have_text(f"echo ran # {MARKUP}U+202E\u0430")
        await expect(page.locator("mark.unusual")).to_have_attribute("title", re.compile("CYRILLIC"))

        await page.get_by_label("Reason").fill("In scope")
        denied = asyncio.create_task(red.fails("run_command", command="echo no"))
        await expect(page.locator(".request")).to_have_count(2)
        await expect(page.get_by_label("Reason").first).to_be_focused()
        await page.get_by_role("button", name="Allow once").first.click()
        await expect(page.locator("#toast")).to_have_text("Allowed lab_run_command for red-1, once.")
        assert (await allowed)["output"]["stdout"] == "ran\n"

        await page.reload()
        await page.get_by_label("Reason").fill("Out of scope")
        await page.keyboard.press("Enter")
        assert "Out of scope" in str(await denied)
        await expect(page.get_by_text("Nothing is waiting")).to_be_visible()

    decisions = [
        (event, by, details["reason"]) for event, by, details in events("approval.") if by == "teacher"
    ]
    assert decisions == [
        ("approval.allow", "teacher", "In scope"),
        ("approval.deny", "teacher", "Out of scope"),
    ]


async def test_a_reason_that_is_being_typed_outlasts_a_pause_of_the_caller(page, box):
    async with class_at("/approvals", page, box, "--approve", "run_command") as red:
        refused = asyncio.create_task(red.fails("run_command", command="true"))
        await page.get_by_label("Reason").fill("Out of")
        for change, warnings in ("pause", 1), ("resume", 0):
            access(change, "red-1")
            await expect(page.get_by_text("red-1 is paused")).to_have_count(warnings)
            await refused
        await page.keyboard.type(" scope")

        assert await page.get_by_label("Reason").input_value() == "Out of scope"


async def test_the_timeline_follows_filters_and_leads_to_the_replay(page, box, monkeypatch):
    monkeypatch.setenv("APTL_RECORD_SESSIONS", "true")
    async with class_at("/timeline", page, box) as red:
        await red.ok("interactive_session", session_id="s")
        for command in "echo first-$((1+1))", f"echo second-$((2+2)) '{MARKUP}'":
            await red.ok("session_command", session_id="s", command=command)
        await expect(page.get_by_role("row").filter(has_text=MARKUP)).to_contain_text("ok")

        await page.keyboard.press("/")
        await page.keyboard.type("second\n")
        await expect(page).to_have_url(re.compile(r"/console/timeline\?q=second$"))
        await page.get_by_role("link", name="Replay from this call").click()

        await expect(page.locator("#screen")).to_contain_text("first-2")
        await expect(page.locator("#screen")).not_to_contain_text("second-4")
        await page.get_by_role("button", name="Play").click()
        await expect(page.locator("#screen")).to_contain_text(f"second-4 {MARKUP}")


async def test_a_replay_pauses_seeks_and_changes_speed(page):
    (state_folder() / "casts").mkdir()
    output = [[number / 20, "o", f"\r\x1b[31mframe {number}."] for number in range(1, 1001)]
    write_lines(state_folder() / "casts/red-1/a.cast", [{"version": 2, "width": 40, "height": 4}, *output])
    token, screen = add_instructor(), page.locator("#screen")
    async with served_console(IDLE_API) as lab:
        await page.goto(f"{lab.origin}/console/replay")
        await log_in(page, token)
        await page.get_by_role("link", name="Play", exact=True).click()
        await expect(page.locator("#player")).to_have_attribute("aria-busy", "false")

        await page.get_by_label("Position").fill("45")
        await expect(screen.get_by_text("frame 900.")).to_have_css("color", RED)
        await page.keyboard.press("ArrowLeft")
        await expect(screen).to_have_text("frame 800.")

        await page.get_by_label("Position").fill("1")
        await page.get_by_role("button", name="Play").click()
        await page.get_by_role("button", name="Pause").click()
        await expect(page).to_have_url(re.compile(r"&t=\d"))
        await page.get_by_label("Speed").select_option("16")
        await page.get_by_role("button", name="Play").click()
        await expect(screen).to_have_text("frame 1000.")

        await page.get_by_label("Speed").select_option("1")
        await page.get_by_role("button", name="Full screen").click()
        await expect(page.locator("#player:fullscreen")).to_be_visible()
        await page.keyboard.press("Space")
        await expect(page.locator("#player:fullscreen #play")).to_have_text("Pause")


async def test_a_call_after_the_last_output_leads_to_the_end_of_the_replay(page, box, monkeypatch):
    monkeypatch.setenv("APTL_RECORD_SESSIONS", "true")
    async with class_at("/replay", page, box) as red:
        await red.ok("interactive_session", session_id="s")
        await red.ok("session_command", session_id="s", command="echo last-$((1+1))")
        await red.ok("get_session_output", session_id="s")
        await page.get_by_role("link", name="Play", exact=True).click()
        await expect(page.locator("#player")).to_have_attribute("aria-busy", "false")

        call = page.get_by_role("link", name="lab_get_session_output")
        # In one step, since a replay that had started over would soon be at its end again.
        assert await call.evaluate("link => (link.click(), link.ariaCurrent)") == "true"
        await expect(page.locator("#screen")).to_contain_text("last-2")


async def test_a_restart_is_reported_and_logging_in_returns_to_the_same_view(page):
    token = add_instructor()
    async with served_console(IDLE_API) as lab:
        await page.goto(view := f"{lab.origin}/console/timeline?caller=teacher")
        await log_in(page, token)
        await expect(page.locator("#connection")).to_have_text("Live")
    await expect(page.get_by_role("alert")).to_contain_text("Disconnected")

    async with served_console(IDLE_API, port=urlsplit(view).port):
        await page.get_by_role("link", name="Log in again").click()
        await log_in(page, token)
        await expect(page.locator("#connection")).to_have_text("Live")
        await expect(page).to_have_url(view)
        await expect(page.get_by_text("console.login")).to_have_count(2)
