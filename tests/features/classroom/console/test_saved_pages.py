"""The pages that `debrief` saves, on a phone. Unlike the console's, they have parts that scroll sideways."""

import asyncio
from pathlib import Path

import pytest

from support.command import aptl
from support.layout import SERIOUS_FINDINGS, load_axe
from support.packs import WEEK, Term

pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("chromium")]


def saved_pages():
    """Return a report, a handout and a term's page, by their names."""
    term, packs = Term(), []
    for week in range(2):
        term.find(week * WEEK + 100, "blue-1", term.attack(week * WEEK + 10, "/admin/marker"))
        packs.append(term.pack(term.stop(f"week-{week}", week * WEEK)))
    aptl("debrief", packs[0], "--html", "report.html", "--handouts", ".")
    aptl("debrief", *packs, "--html", "term.html")
    return {name: Path(f"{name}.html").read_text() for name in ("report", "red-1", "term")}


async def test_a_saved_page_has_no_serious_finding_on_a_narrow_screen(page):
    await page.set_viewport_size({"width": 320, "height": 900})
    await load_axe(page)
    for name, html in (await asyncio.to_thread(saved_pages)).items():
        await page.set_content(html)

        assert await page.evaluate(SERIOUS_FINDINGS, {}) == [], name
