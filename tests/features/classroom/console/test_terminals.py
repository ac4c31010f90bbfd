"""What a terminal shows, live and in replay."""

import asyncio
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.async_api import expect

from aptl_mcp_common.features.classroom.console import frames
from aptl_mcp_common.features.classroom.console.frames import Frame, Terminal, plain_text
from aptl_mcp_common.shell.output.screen import Mirror
from support.agent import config_with
from support.browser import open_as
from support.classroom import add
from support.console import add_instructor, call_as, served_console
from support.jobs import eventually
from support.outside import program
from support.shared_lab import recorded

pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("chromium")]

HIDDEN_ROWS = """(screen) => {
  const box = screen.getBoundingClientRect(), text = document.createRange();
  return [...screen.querySelectorAll("pre > div")].filter((row) => {
    text.selectNodeContents(row);
    const { left, width } = text.getBoundingClientRect();
    const { top, bottom, height } = row.getBoundingClientRect();
    const right = left + width * row.textContent.trimEnd().length / row.textContent.length;
    const isWrapped = text.getBoundingClientRect().height > 1.5 * height;
    return top < box.top || bottom > box.bottom || right > box.right || isWrapped;
  }).map((row) => row.textContent);
}"""
FONT_SIZE = "(screen) => parseFloat(getComputedStyle(screen.querySelector('pre')).fontSize)"


@pytest.fixture
async def red(page, box, monkeypatch):
    """Open the Sessions page, and yield a function that makes a student's calls in the session `s`."""
    monkeypatch.setenv("APTL_RECORD_SESSIONS", "true")
    token, _ = add_instructor(), add("red-1")
    async with served_console(config_with(containers={"box": box.container()})) as lab:

        async def call(tool, session_id="s", **arguments):
            return await call_as(lab, "red-1", tool, session_id=session_id, **arguments)

        await call("interactive_session")
        await open_as(page, token, f"{lab.origin}/console/sessions")
        yield call


def frame_after(terminal, output):
    while output:
        output = terminal.feed(output)
    return terminal.frame()


async def test_tiles_follow_their_output_and_keep_the_place_of_a_reader_who_scrolled_up(page, red):
    def line(number):
        return page.get_by_text(f"line {number}", exact=True)

    await red("session_command", command="seq -f 'line %g' 300")
    await expect(line(300)).to_be_in_viewport()
    await red("interactive_session", "second")
    await expect(page.locator(".screen")).to_have_count(2)
    await red("session_command", command="seq -f 'line %g' 301 400")
    await expect(line(400)).to_be_in_viewport()

    await line(1).scroll_into_view_if_needed()
    await red("session_command", command="seq -f 'line %g' 401 500")
    await expect(line(500)).to_be_attached()
    await expect(line(1)).to_be_in_viewport()


async def test_a_full_screen_program_is_shown_whole_and_larger_with_one_click(page, red):
    await red("interactive_session", "second")
    await red("session_command", command=f"{program('vim')} -u NONE -n -c 'set ruler'", raw=True)
    screen = page.get_by_label("Session s of red-1", exact=True)
    await expect(screen).to_contain_text("All")  # vim has started
    await red("session_input", text="iThe first line", enter=False)

    await expect(screen.locator("pre > div").first).to_have_text("The first line")
    await expect(screen.locator("pre > div").last).to_contain_text("All")
    await expect(screen.locator(".keys")).to_have_text("iThe first line")
    assert await screen.evaluate(HIDDEN_ROWS) == []
    in_tile = await screen.evaluate(FONT_SIZE)

    async def come_late(route):  # a page shows no button before its script has come
        await asyncio.sleep(0.5)
        await route.continue_()

    await page.route("**/morph.js", come_late, times=1)
    await page.get_by_role("link", name="Enlarge s of red-1").click()
    await page.get_by_role("button", name="Full screen").click()
    await expect(page.locator(":fullscreen .whole")).to_be_visible()
    assert await screen.evaluate(HIDDEN_ROWS) == []
    assert await screen.evaluate(FONT_SIZE) > 2 * in_tile

    await page.get_by_role("link", name="Replay").last.click()
    await page.get_by_label("Position").press("End")
    await expect(page.locator("#screen.whole")).to_contain_text("The first line")
    assert await page.locator("#screen").evaluate(HIDDEN_ROWS) == []


async def test_typed_input_shows_unless_it_is_secret(page, red):
    await red("session_command", command="for n in 1 2 3; do printf 'Answer: '; read a; done", raw=True)
    await expect(page.locator(".screen")).to_have_text(re.compile(r"Answer:\s*$"))
    await red("session_input", text="in plain sight")
    await expect(page.locator(".screen")).to_contain_text("in plain sightAnswer:")
    await red("session_input", text="swordfish", secret=True)

    await expect(page.locator(".screen")).to_contain_text("Answer: in plain sightAnswer: (secret input)")
    assert "swordfish" not in await page.content()


async def test_any_colour_can_be_read_on_any_other(page, red):
    styles = ["30", "2;34", "38;5;17", "38;2;0;0;90", "37;47", "43", "7;30", "97;48;5;244"]
    await red("session_command", command="".join(rf"printf '\033[{one}mtext\033[m ';" for one in styles))
    samples = page.locator(".screen").get_by_text("text", exact=True)
    await expect(samples).to_have_count(len(styles))

    for sample in await samples.all():
        colors = await sample.evaluate("({ style }) => [style.color, style.backgroundColor || '12 13 18']")
        darker, lighter = sorted(map(luminance, colors))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, colors


def luminance(color):
    values = [int(part) / 255 for part in re.findall(r"\d+", color)]
    linear = [value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in values]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


async def test_a_queued_command_is_replayed_from_where_it_began_with_its_call_in_view(page, red, box):
    go = box.home / "may-end"
    await red("background_session", "b")
    await red("session_command", "b", command=f"until [ -e {go} ]; do sleep 0.01; done; echo first-$((1+1))")
    for number in range(60):
        await red("session_command", "b", command=f": {number}")
    await red("session_command", "b", command="echo second-$((2+2))\necho more")
    assert "recording" not in recorded()[-1]
    go.touch()
    await eventually(lambda: recorded()[-1]["outcome"] == "ok")

    await page.get_by_role("link", name="Timeline", exact=True).click()
    row = page.get_by_role("row").filter(has_text="second-")
    assert "\necho more" in await row.locator("code").inner_text()
    await row.get_by_role("link", name="Replay from this call").click()

    await expect(page.locator(".chapters [aria-current]")).to_contain_text("second-")
    await expect(page.locator(".chapters [aria-current]")).to_be_in_viewport()
    await expect(page.locator("#screen")).to_contain_text("first-2")
    await expect(page.locator("#screen")).not_to_contain_text("second-4")


@pytest.mark.parametrize(
    ("prompt", "typed", "shown"),
    [
        ("> ", "yes\r", "> yes"),
        ("> ", "\x03\x1b[2J", "> ^C^[[2J"),
        ("> ", "login --password=hunter22\r", "> login --password=[hidden]"),
        ("[sudo] password for kali: ", "hunter22\r", "[sudo] password for kali: (secret input)"),
    ],
)
def test_input_is_shown_as_text_and_without_credentials(prompt, typed, shown):
    mirror = Mirror()
    mirror.stream.write(prompt.encode())
    mirror.typed(typed, is_secret=False)

    assert plain_text(frame_after(Terminal(80, 4), mirror.stream.since(0)).rows) == shown


@pytest.mark.parametrize(
    ("output", "is_full_screen"),
    [
        (b"$ ls\r\na b\r\n", False),
        (b"$ top\r\n\x1b[H\x1b[Ja\r\nb\r\nc\r\nd", True),
        (b"\x1b[4;1Hbye\r\n$ ls\r\n", False),
        (b"\x1b[?1049h\x1b[2;2Ha\x1b[?1049l", False),
        (b"\x1b[H\x1b[J" + b"a line\r\n" * 9, False),
    ],
)
def test_a_screen_is_shown_whole_only_while_a_program_draws_on_all_of_it(output, is_full_screen):
    assert frame_after(Terminal(20, 4), output).is_full_screen == is_full_screen


@pytest.mark.parametrize("scrollback", [100, 6000])
@settings(max_examples=30)
@given(
    st.lists(st.sampled_from([b"\r\n", b"a\r\n" * 400, b"b" * 30, b"\x1b[H", b"\x1b[J", b"c"]), max_size=12)
)
def test_the_changes_of_frames_add_up_to_the_last_one(scrollback, parts):
    terminal, frame, known = Terminal(20, 4), Frame(), {}
    for part in parts:
        before, drawn = frame, frame_after(terminal, part)
        frame = drawn.starting_at(drawn.top - scrollback)
        known |= frame.changes_since(before)["rows"]

        assert [known[frame.first + index] for index in range(len(frame.rows))] == frame.rows
        assert len(frame.rows) <= min(scrollback, frames.SCROLLBACK_ROWS) + 4
