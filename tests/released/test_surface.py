"""A program that follows a release's user docs keeps working. Each release's list is beside this file."""

from pathlib import Path

import pytest

from support.outside import PROJECT
from support.surface import as_lines, breaks, public_surface
from support.surface_in_docs import documented

RELEASES = sorted(Path(__file__).parent.glob("*/surface.txt"))
ANNOUNCED = {}
"""Each break that was made on purpose, as the test prints it, with the changelog's words for it."""


def test_everything_that_a_release_documented_is_still_offered():
    released = [set(path.read_text(encoding="utf-8").splitlines()) for path in RELEASES]
    current = as_lines(public_surface())

    assert released
    found = {one for lines in released for one in breaks(lines, current)}
    assert found == ANNOUNCED.keys(), "\n".join(sorted(found ^ ANNOUNCED.keys()))
    changelog = (PROJECT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert [words for words in ANNOUNCED.values() if words not in changelog] == []


def test_a_list_keeps_what_the_user_docs_show_and_what_that_requires(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text("Run `serve --http`, and get `/health`. It is no secret.")
    (tmp_path / "docs/architecture.md").write_text("Run `launch`.")
    serve = ("command", "aptl-mcp", "serve")
    shown = {serve, (*serve, "--http"), (*serve, "--to"), (*serve, "--to", "is required")}
    shown.add(("route", "serve", "/health", "GET", "answers 200"))
    others = {(*serve, "secret"), (*serve[:2], "launch"), (*serve[:2], "launch", "--http")}
    others.add(("route", "serve", "/metrics", "GET", "answers 200"))

    assert documented(shown | others, tmp_path) == shown


@pytest.mark.parametrize(
    ("current", "expected"),
    [
        ({"tool"}, ["gone: tool > a"]),
        ({"tool", "tool > a", "tool > b"}, []),
        (
            {"tool", "tool > a", "tool > b", "tool > b > is required"},
            ["newly required: tool > b > is required"],
        ),
        ({"tool", "tool > a", "new", "new > b", "new > b > is required"}, []),
    ],
)
def test_a_removal_or_a_new_requirement_is_a_break_and_an_addition_is_not(current, expected):
    assert breaks({"tool", "tool > a", "tool > a > is required"}, current) == expected


def test_a_list_of_texts_may_become_any_text_but_not_the_reverse():
    listed, free = {"by", 'by > accepts "a"'}, {"by", "by > accepts any text"}

    assert (breaks(listed, free), breaks(free, listed)) == ([], ["gone: by > accepts any text"])
