"""`debrief` on several packs: each student's results week by week."""

import csv
from contextlib import chdir
from pathlib import Path

import pytest

from support.command import aptl, aptl_json, saved
from support.packs import WEEK, Term

HOSTILE = "=1+1 <script>\x1b[2J"


@pytest.fixture(scope="module")
def packs(tmp_path_factory):
    """Three weeks, out of order. blue-2 is away in the second, and finds nothing in the third."""
    with chdir(tmp_path_factory.mktemp("term")):
        names = ("blue-2", "blue-10", "red-1")
        callers = {name: {"token_sha256": f"{n:064}", "servers": ["*"]} for n, name in enumerate(names)}
        saved({"version": 1, "callers": callers}, "access.json")
        term, packs = Term(), []
        for week, found in enumerate(
            [{"blue-2": 2, "blue-10": 1}, {"blue-10": 2}, {"blue-2": 0, "blue-10": 2}]
        ):
            start = week * WEEK
            alerts = [term.attack(start + 10 * n, f"/admin/marker-{n}") for n in (1, 2)]
            for caller, count in found.items():
                term.find(start + 100, caller, *alerts[:count])
            exercise = term.stop(f"week-{week + 1}", start, **({"name": HOSTILE} if week == 2 else {}))
            packs.append(term.pack(exercise, "--access-file", "access.json").absolute())
        return packs[2], packs[0], packs[1]


def test_the_table_tells_an_absent_student_from_one_who_found_nothing(packs):
    printed = aptl("debrief", *packs).stdout
    assert [line.split() for line in printed.splitlines()[5:9]] == [
        ["Student", "Chart", "1", "2", "3", "Mean"],
        ["blue-2", "█·▁", "1.00", "absent", "0.00", "0.50"],
        ["blue-10", "▆██", "0.67", "1.00", "1.00", "0.89"],
        ["red-1", "···", "red", "2/2", "red", "2/2", "red", "2/2", "\N{EN DASH}"],
    ]
    assert "\x1b" not in printed


def test_a_week_has_the_row_of_its_own_debrief(packs):
    term = aptl_json("debrief", *packs)
    own = {one["caller"]: one for one in aptl_json("debrief", packs[1])["students"]}

    assert [one["name"] for one in term["weeks"]] == ["week-1", "week-2", HOSTILE]
    assert {one["caller"]: one["weeks"][0] for one in term["students"]} == own
    assert term["students"][0]["weeks"][1] is None


def test_the_files_for_a_gradebook_and_a_browser(packs):
    printed = aptl("debrief", *packs, "--csv", "--grades", "term.csv", "--html", "term.html").stdout
    heading, *grades = csv.reader(Path("term.csv").read_text().splitlines())
    rows, page = list(csv.DictReader(printed.splitlines())), Path("term.html").read_text()

    assert heading[3].startswith("'=1+1")
    assert grades[:2] == [["blue-2", "1.0", "", "0.0", "0.5"], ["blue-10", "0.6667", "1.0", "1.0", "0.8889"]]
    assert [(one["present"], one["score"]) for one in rows[:3]] == [
        ("yes", "1.0"),
        ("no", ""),
        ("yes", "0.0"),
    ]
    assert (page.count("<circle"), page.count("<polyline"), page.count("<script")) == (5, 3, 0)


@pytest.mark.parametrize("flags", [[], ["--json"], ["--csv"]])
def test_one_students_term_has_nothing_of_the_others(packs, flags):
    said = aptl(
        "debrief", *packs, "--caller", "blue-2", "--html", "a.html", "--grades", "a.csv", *flags
    ).output
    for text in (said, Path("a.html").read_text(), Path("a.csv").read_text()):
        assert ("blue-2" in text, "blue-10" in text, "red-1" in text) == (True, False, False)


def test_what_cannot_be_shown_week_by_week_is_refused(packs):
    assert "the same round" in aptl("debrief", packs[1], packs[1], code=1).stderr
    assert "is not a pack" in aptl("debrief", packs[1], packs[1].with_suffix(".json"), code=2).stderr
    assert "leave out --handouts" in aptl("debrief", *packs, "--handouts", "out", code=2).stderr
    assert "Did you mean blue-2" in aptl("debrief", *packs, "--caller", "blue2", code=1).stderr
