"""A real browser for the console's pages. A script error or a request elsewhere fails the test."""

from urllib.parse import urlsplit

import pytest
from playwright.async_api import async_playwright, expect

from .outside import program

ZONE = "Asia/Tokyo"
"""The browser's zone, which is 9 hours ahead of UTC all year."""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
async def browser():
    path = program("chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=path, args=["--disable-gpu", "--disable-quic"]
        )
        yield browser
        await browser.close()


@pytest.fixture
async def page(browser):
    page, faults = await browser.new_page(timezone_id=ZONE), []

    def note_request(request):
        if urlsplit(request.url).hostname != "127.0.0.1":
            faults.append(request.url)

    page.on("request", note_request)
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    yield page
    await page.context.close()
    assert not faults


async def log_in(page, token):
    await page.get_by_label("Your token").fill(token)
    await page.keyboard.press("Enter")


async def open_as(page, token, url):
    """Open a page of the console, log in, and wait until it is live."""
    await page.goto(url)
    await log_in(page, token)
    await expect(page.locator("#connection")).to_have_text("Live")
