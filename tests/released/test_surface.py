"""A program written against a release keeps working. Each release's list is stored beside this file."""

from pathlib import Path

import pytest

from support.surface import breaks, public_surface

RELEASES = sorted(Path(__file__).parent.glob("*/surface.txt"))


async def test_everything_that_a_release_offered_is_still_offered():
    current = await public_surface()

    assert RELEASES
    for release in RELEASES:
        assert breaks(set(release.read_text(encoding="utf-8").splitlines()), current) == []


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
