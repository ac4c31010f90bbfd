"""A student's own report holds nothing of anyone else's."""

import json
import stat
from pathlib import Path

import pytest

from aptl_mcp_common.features.exercise.debrief.compare import EarlierReport
from aptl_mcp_common.features.exercise.debrief.handouts import handout
from aptl_mcp_common.features.exercise.entries import BENIGN_TOOL, FINDING_TOOL, STEP_TOOL
from support.command import aptl, aptl_json, saved
from support.debriefing import USER, Lab

STUDENTS = ("red-ada", "red-bo", "blue-cy", "blue-di")
FILES = ("--html", "a.out", "--navigator", "b.out", "--attire", "c.out", "--grades", "d.out")


@pytest.fixture
def lab():
    """Each student's work has the word `by-NAME`, and names all of the students."""
    lab, everyone = Lab(), "/".join(STUDENTS)
    lab.exercise["overrules"] = {"of-red-bo": "missed"}
    lab.run(1, "id", caller="red-gone")
    for time, red, blue in ((100, "red-ada", "blue-cy"), (200, "red-bo", "blue-di")):
        mark = f"by-{red[4:]}"
        lab.call(time, STEP_TOOL, {"note": f"{mark} with {everyone.upper()}"}, caller=red)
        lab.run(time + 10, f"curl http://web1/{everyone}/{mark}", caller=red)
        alert = lab.network(time + 10.1, f"/{everyone}/{mark}", signature=f"rule for {everyone}")
        lab.run(time + 20, f"curl http://web1/{blue}/{mark}", caller=red)
        ruled = lab.run(time + 30, f"curl http://web1/red-gone/{mark}", caller=red)
        lab.exercise["overrules"][ruled] = {"verdict": "logged", "note": f"ruled-{mark} {everyone}"}
        note = f"by-{blue[5:]} {everyone}"
        lab.call(time + 40, FINDING_TOOL, {"alert_ids": [alert], "note": note}, caller=blue)
        lab.call(time + 41, FINDING_TOOL, {"alert_ids": [f"lost-by-{blue[5:]}"]}, caller=blue)
        lab.call(
            time + 42, BENIGN_TOOL, {"alert_ids": [lab.network(time, source=USER)], "note": note}, caller=blue
        )
    lab.save()
    saved(aptl(*lab.ARGUMENTS, "--json").stdout.encode(), "earlier.json")
    del lab.calls[0]
    lab.save()
    return lab


@pytest.mark.parametrize(
    ("caller", "own", "foreign"),
    [
        ("red-ada", ["by-ada", "ruled-by-ada"], ["by-bo", "by-cy", "by-di"]),
        ("blue-cy", ["by-cy", "by-ada", "by-bo", "lost-by-cy"], ["by-di", "ruled-by"]),
    ],
)
def test_no_output_names_another_student_or_shows_a_teammates_work(lab, caller, own, foreign):
    arguments = (*lab.ARGUMENTS, "--caller", caller, "--compare", "earlier.json")
    results = [aptl(*arguments, *flags) for flags in (FILES, ["--csv"], ["--json"])]
    outputs = [one.stdout + one.stderr for one in results] + [Path(one).read_text() for one in FILES[1::2]]
    for word in {*STUDENTS, "red-gone", *foreign} - {caller}:
        assert not [text for text in outputs if word in text.lower()], word
    assert all(word in results[-1].stdout and word in Path("a.out").read_text() for word in own)
    assert [one["caller"] for one in json.loads(results[-1].stdout)["students"]] == [caller]


def test_a_students_figures_are_their_own(lab):
    red, blue = (aptl_json(*lab.ARGUMENTS, "--caller", one) for one in ("red-ada", "blue-cy"))
    assert (red["totals"]["all"]["actions"], sum(len(one["actions"]) for one in red["gaps"])) == (3, 2)
    assert (red["blue"], red["baselines"], red["findings"]) == (None, None, [])
    assert [one["found"] for one in blue["actions"]] == [True, None, None, False, None, None]
    assert (blue["blue"]["found"], aptl_json(*lab.ARGUMENTS)["blue"]["found"]) == (1, 2)
    found, missed = (
        aptl(*lab.ARGUMENTS, "--caller", "blue-cy").stdout.split("You found")[1].split("You missed")
    )
    assert ("by-ada" in found, "by-bo" in found, "by-bo" in missed) == (True, False, True)


def test_a_teammates_repeat_does_not_close_a_students_gap():
    lab = Lab()
    lab.run(10, "curl http://web1/a")
    earlier = EarlierReport.of(lab.report())
    lab.run(100, "curl http://web1/a", caller="red-2")
    lab.network(100.1, "/a")
    report = lab.report(earlier=earlier)
    statuses = [
        [one.status for one in shown.comparison.changes] for shown in (report, handout(report, "red-1"))
    ]
    assert statuses == [["closed"], ["open"]]


def test_a_name_that_is_also_one_of_our_words_or_part_of_the_readers_breaks_nothing():
    lab = Lab()
    lab.exercise["red"]["callers"] = ["ann", "ann-lee", "missed", "request"]
    lab.run(10, "curl http://web1/ann-lee/ann/planned", caller="ann-lee")
    (action,) = handout(lab.report(), "ann-lee").actions
    assert (action.command, action.verdict) == ("curl http://web1/ann-lee/[student]/planned", "missed")


def test_handouts_are_private_files_that_stay_in_their_folder():
    lab = Lab()
    lab.exercise["blue"]["callers"] = ["Cy", "cy", "../up", "-di"]
    lab.run(10, "curl http://web1/a")
    lab.save()
    assert "Wrote 5 handouts" in aptl(*lab.ARGUMENTS, "--handouts", "out/week-3").stderr
    paths = sorted(Path("out/week-3").iterdir())
    assert [one.name.partition(".")[0] for one in paths] == ["Cy", "___up", "_di", "cy", "red-1"]
    assert len({one.name.lower() for one in paths}) == 5
    assert {stat.S_IMODE(one.stat().st_mode) for one in (*paths, paths[0].parent)} == {0o600, 0o700}
    assert "curl http://web1/a" in Path("out/week-3/red-1.html").read_text()
    assert "Did you mean red-1?" in aptl(*lab.ARGUMENTS, "--caller", "red1", code=1).stderr


@pytest.mark.parametrize("rule", [1, None])
def test_an_event_that_may_be_a_teammates_is_not_quoted_even_after_an_overrule(rule):
    lab = Lab()
    own = lab.run(10, "scan web1")
    lab.run(10, "crawl web1", caller="red-2")
    lab.network(10.05, "/by-red-two", rule=rule)
    lab.exercise["overrules"] = {own: "detected"}
    report = lab.report()
    (whole,) = (one for one in report.actions if one.call_id == own)

    assert "by-red-two" in repr(whole)
    assert "by-red-two" not in repr(handout(report, "red-1"))
