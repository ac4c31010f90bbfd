"""The Debrief pages and the exercise's strip, as an instructor uses them in a browser."""

import asyncio
from pathlib import Path

import pytest
from playwright.async_api import expect

from aptl_mcp_common.features.exercise.file import editing_exercise, load_exercise, write_overrule
from aptl_mcp_common.features.exercise.model import Overrule
from support.browser import open_as
from support.console import add_instructor, served_console
from support.debrief_pages import MARKUP, hard_class, options_for, small_class
from support.layout import faults_of
from support.shared_lab import IDLE_API

pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("chromium")]


async def test_an_overrule_in_a_filtered_list_keeps_its_row_its_note_and_the_focus(page):
    lab, file, token = small_class(), Path("exercise.json"), add_instructor()
    call_id, other = lab.ids["/admin/4"], lab.ids["/admin/5"]
    row, rows = page.locator(f"#action-{call_id}"), page.locator(".action")
    summary, verdict, note = row.locator("summary"), row.get_by_label("Verdict"), row.get_by_label("Why")

    async with served_console(IDLE_API, **options_for(lab)) as served:
        await open_as(page, token, f"{served.origin}/console/debrief")
        await page.get_by_role("link", name="5 requests under /admin/").click()
        await page.get_by_label("Caller").select_option("red-2")
        await page.get_by_role("button", name="Filter").click()
        await expect(rows).to_have_count(2)

        await summary.click()
        await verdict.select_option("possible")
        await summary.focus()
        write_overrule(file, call_id, Overrule(verdict="logged"))  # as a colleague would
        await expect(summary).to_contain_text("Overruled by the instructor")
        await expect(verdict).to_have_value("possible")
        await note.fill(MARKUP)
        await row.get_by_role("button", name="Overrule").click()
        await expect(summary).to_contain_text(
            f"no longer selected possible Overruled by teacher from missed: {MARKUP}"
        )
        await row.get_by_role("button", name="Overrule").hover()
        await page.mouse.down(click_count=2)  # the second half of a double click, after the answer
        await page.mouse.up(click_count=2)
        await expect(summary).to_be_focused()
        await expect(page.locator("#tabs")).to_contain_text("Actions 1")

        await verdict.select_option("detected")
        await note.press("Enter")
        await expect(summary.locator(".tag")).to_have_text("detected")
        assert load_exercise(file).overrules == {
            call_id: Overrule(verdict="detected", note=MARKUP, by="teacher")
        }

        await page.reload()
        await expect(rows).to_have_id(f"action-{other}")
        await page.get_by_role("link", name="Gap: requests under /admin/").click()
        await page.get_by_role("link", name="Overrules 1").click()
        await summary.click()
        await row.get_by_role("button", name="Withdraw").click()
        await expect(summary.locator(".tag")).to_have_text("missed")
        await expect(summary).to_be_focused()


async def test_rows_can_be_held_once_the_exercise_runs_and_an_overrule_lets_them_go(page):
    lab, token, hold = small_class(), add_instructor(), page.get_by_role("button", name="Hold rows")
    row = page.locator(f"#action-{lab.ids['/admin/4']}")

    async with served_console(IDLE_API, **options_for(lab)) as served:
        await open_as(page, token, f"{served.origin}/console/debrief?list=actions")
        await row.locator("summary").click()
        with editing_exercise(Path("exercise.json")) as document:
            del document["end"]
        await hold.dblclick()
        await expect(hold).to_have_attribute("aria-pressed", "true")

        await row.get_by_label("Verdict").select_option("possible")
        await row.get_by_label("Why").fill("A rule is near")
        await row.get_by_role("button", name="Overrule").click()

        await expect(row.locator("summary .tag")).to_have_text("possible")
        await expect(row.get_by_label("Why")).to_have_value("A rule is near")


async def test_the_strip_starts_and_stops_a_round_and_the_page_follows(page):
    lab, token, strip = small_class(), add_instructor(), page.get_by_role("region", name="Exercise")
    del lab.exercise["end"]
    page.on("dialog", lambda dialog: dialog.accept())
    may_answer = asyncio.Event()

    async def answer_late(route):
        response = await route.fetch()
        await may_answer.wait()
        await route.fulfill(response=response)

    async with served_console(IDLE_API, **options_for(lab)) as served:
        await open_as(page, token, f"{served.origin}/console/debrief")
        await page.route("**/exercise/stop", answer_late)
        await strip.get_by_role("button", name="Stop exercise").dblclick()
        await strip.get_by_role("button", name="Start round 2").click()
        await expect(strip).to_contain_text("running Übung 第三週 round 2")
        may_answer.set()
        await page.unroute_all(behavior="wait")
        await expect(page.locator("#gaps")).to_contain_text("Red has done nothing yet.")
        await page.get_by_role("link", name="Round 1").click()
        await expect(page.locator("#gaps")).to_contain_text("5 requests under /admin/")
        async with page.expect_download() as saving:
            await page.get_by_role("link", name="Download whole report").click()

    assert (await saving.value).suggested_filename == "debrief-Übung 第三週-round-1.html"


@pytest.mark.timeout(600)
async def test_hard_content_leaves_every_control_within_reach(page):
    lab, token, faults = hard_class(), add_instructor("t" * 64), []
    blue = lab.exercise["blue"]["callers"][0]
    views = [
        "",
        f"?caller={blue}&technique=T1595.003&list=overrules",
        f"/action?id={lab.calls[1]['call_id']}",
    ]

    async with served_console(IDLE_API, **options_for(lab)) as served:
        await open_as(page, token, f"{served.origin}/console/approvals")
        for view in views:
            await page.goto(f"{served.origin}/console/debrief{view}")
            await expect(page.locator("#loading")).to_have_count(0, timeout=100_000)
            await expect(page.locator(".action").first).to_be_visible()
            await expect(page.locator("#live img")).to_have_count(0)
            faults += [f"{view}: {fault}" for fault in await faults_of(page)]

    assert not faults, "\n".join(faults)
