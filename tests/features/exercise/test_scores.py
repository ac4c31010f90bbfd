"""Each student's result, and that guessing does not pay."""

import csv
from pathlib import Path

import pytest

from aptl_mcp_common.features.exercise.entries import AMEND_TOOL, BENIGN_TOOL, FINDING_TOOL, WITHDRAW_TOOL
from aptl_mcp_common.record.files import record_folder
from support.classroom import add, classroom
from support.command import aptl, aptl_json
from support.debriefing import RED, USER, Lab
from support.marker_lab import MarkerLab


def rows(report):
    return {one.caller: one for one in report.students}


def test_the_defenders_of_the_marker_lab():
    lab = MarkerLab()
    everything = list(lab.owners)
    of_red = [alert for alert, action in lab.owners.items() if action]
    defenders = {
        "blue-exact": [{"alert_ids": [one]} for one in of_red],
        "blue-hosts": [{"host": "web1"}, {"host": "web2"}],
        "blue-bulk": [{"alert_ids": everything[first : first + 100]} for first in (0, 100, 200)],
        "blue-repeats": [{"alert_ids": of_red[:1]}] * 20,
        "blue-singly": [{"alert_ids": [one]} for one in everything],
        "blue-address": [{"alert_ids": [one]} for one in lab.from_red],
    }
    for caller, findings in defenders.items():
        for finding in findings:
            lab.call(lab.last_second, FINDING_TOOL, finding, caller=caller)
    report = lab.report()

    scores = {caller: row.score for caller, row in rows(report).items()}
    assert (scores.pop("blue-exact"), scores.pop("blue-hosts"), scores.pop("local")) == (1, 0, None)
    expected = {"blue-bulk": 0.66, "blue-singly": 0.66, "blue-repeats": 0.02, "blue-address": 0.86}
    assert scores == pytest.approx(expected, abs=0.02)
    assert {one.verdict for one in report.findings if one.caller == "blue-hosts"} == {"unknown"}
    baselines = (report.baselines.every_alert.score, report.baselines.from_red_address.score)
    assert baselines == pytest.approx((scores["blue-singly"], scores["blue-address"]), abs=0.005)
    assert report.blue.score == scores["blue-singly"]


@pytest.fixture
def lab():
    """Two detected actions, of which the first has two alerts, and one that was missed."""
    lab = Lab()
    lab.first = lab.run(10, "curl http://web1/a")
    lab.a, lab.a2 = lab.network(11, "/a"), lab.network(11.5, "/a", rule=2)
    lab.second = lab.run(30, "curl http://web1/b")
    lab.b = lab.network(31, "/b")
    lab.quiet = lab.run(50, "curl http://web1/quiet")
    lab.noise = lab.network(70, "/shop", source=USER)
    return lab


def file(lab, *alert_ids, time=100, tool=FINDING_TOOL, caller="blue-1"):
    return lab.call(time, tool, {"alert_ids": list(alert_ids)}, caller=caller)


def test_a_score_is_the_f1_of_distinct_actions_and_distinct_alerts(lab):
    file(lab, lab.a2, lab.a2, time=41)
    file(lab, lab.a, lab.a2, lab.noise)
    row = rows(lab.report())["blue-1"]
    assert (row.found, row.findable, row.cited, row.cited_of_red) == (1, 2, 3, 2)
    assert (row.score, row.median_seconds_to_find) == (pytest.approx(4 / 7), 30)


def test_reds_log_records_do_not_make_up_for_wrong_alerts(lab):
    of_a, of_b = (
        [lab.network(time + n / 10, url, rule=None) for n in range(5)]
        for time, url in ((10, "/a"), (30, "/b"))
    )
    of_nothing = [lab.network(50.1, "/quiet", rule=None), lab.network(200, "/unexplained", rule=None)]
    file(lab, lab.a, lab.noise)
    file(lab, lab.a, lab.noise, *of_a, *of_nothing, caller="blue-pads")
    file(lab, *of_b, lab.network(71, "/shop", source=USER, rule=None), caller="blue-hunts")

    counts = {
        name: (row.found, row.cited, row.cited_of_red)
        for name, row in rows(lab.report()).items()
        if row.score
    }
    assert counts == dict.fromkeys(["blue-1", "blue-pads", "blue-hunts"], (1, 2, 1))


def test_an_alert_under_its_other_id_is_a_repeat(lab):
    wazuh_id = lab.host(10.5, "GET /a", srcip=RED, url="/a")
    lab.events[-1] = {"_id": "indexed", "_source": lab.events[-1]}
    file(lab, wazuh_id, "indexed", lab.noise)
    report = lab.report()
    assert (report.blue.cited, report.blue.cited_of_red) == (2, 1)
    assert "1 of its 2 alerts" in report.findings[0].reason


def test_a_finding_with_an_alert_that_no_source_holds_neither_earns_nor_costs(lab):
    finding = file(lab, lab.a, "made-up")
    file(lab, "made-up", lab.noise, caller="blue-2")
    file(lab, lab.a, lab.b, caller="blue-2")
    report = lab.report()
    assert [(one.verdict, one.actions) for one in report.findings if one.caller == "blue-1"] == [
        ("unknown", [])
    ]
    assert [(one.score, one.unknown_findings) for one in report.students[:2]] == [(0, 1), (1, 1)]
    assert any(finding in one and "made-up" in one for one in report.warnings)


def test_once_the_alerts_are_gone_a_score_is_unknown_and_not_zero(lab):
    file(lab, lab.a)
    lab.call(100, "exercise_briefing", {}, caller="blue-2")
    del lab.events[1:]
    report = lab.report()
    assert [one.verdict for one in report.findings] == ["unknown"]
    assert [one.score for one in (report.blue, *report.students)] == [None] * 4


def test_a_score_is_unknown_if_its_alerts_may_be_in_a_damaged_part(lab):
    file(lab, lab.a, lab.b)
    file(lab, "alerts.json:99", caller="blue-2")
    lab.save()
    Path("alerts.json").write_text(Path("alerts.json").read_text() + "{torn\n")
    assert [one["score"] for one in aptl_json(*lab.ARGUMENTS)["students"]] == [1, None, None]


def test_overrules_count(lab):
    script = lab.run(200, "./job.sh")
    lab.network(200.1, "/c", rule=3)
    file(lab, lab.a, lab.b)
    assert lab.report().blue.score == 1  # nobody has to find what is only possible
    lab.exercise["overrules"] = {script: "detected", lab.quiet: "detected", lab.second: "missed"}
    blue = lab.report().blue
    assert (blue.found, blue.findable, blue.cited_of_red, blue.score) == (1, 2, 1, 0.5)


def test_only_what_stands_counts_and_filling_in_later_gains_no_time(lab):
    early, mistake = file(lab, lab.noise, time=12), file(lab, lab.noise, time=13)
    lab.call(131, AMEND_TOOL, {"finding_id": early, "alert_ids": [lab.b]}, caller="blue-1")
    lab.call(132, WITHDRAW_TOOL, {"finding_id": mistake}, caller="blue-1")
    lab.call(133, WITHDRAW_TOOL, {"finding_id": early}, caller="blue-2")
    file(lab, lab.noise, time=140, tool=BENIGN_TOOL)
    file(lab, lab.a, time=141, tool=BENIGN_TOOL)
    report = lab.report()
    assert [(one.call_id, one.verdict, one.seconds_to_respond) for one in report.findings] == [
        (early, "right", 100)
    ]
    assert [one.verdict for one in report.benign_marks] == ["right", "wrong"]
    row = rows(report)["blue-1"]
    assert (row.precision, row.median_seconds_to_find) == (1, 100)
    assert (row.marked_benign, row.marked_benign_of_red) == (2, 1)


def test_the_gradebook_has_everyone_who_is_named_and_no_formula(lab):
    lab.exercise["red"]["addresses"] = {"red-1": [RED], "red-idle": ["192.0.2.11"]}
    lab.exercise["blue"]["callers"] += ["=ada"]
    lab.call(5, "exercise_set_step", {"technique": "T1595"})
    file(lab, lab.a, caller="blue-10")
    lab.save()
    for name, *flags in (["blue-2"], ["guest"], ["blue-teacher", "--instructor"]):
        aptl("access", "add", name, "--server", "red", *flags, "--access-file", "access.json")
    aptl(*lab.ARGUMENTS, "--access", "access.json", "--grades", "grades.csv")
    grades = list(csv.DictReader(Path("grades.csv").read_text().splitlines()))
    keys = ("caller", "team", "score", "actions", "detected", "steps", "techniques_detected")
    assert [",".join(row[key] for key in keys) for row in grades] == [
        "'=ada,blue,0.0,,,,",
        "blue-2,blue,0.0,,,,",
        "blue-10,blue,0.6667,,,,",
        "red-1,red,,3,2,1,1",
        "red-idle,red,,0,0,0,0",
    ]
    assert (
        "given twice"
        in aptl(*lab.ARGUMENTS, "--access", "access.json", "--grades", "access.json", code=2).stderr
    )


async def test_an_instructors_agent_reads_the_gaps_and_the_students(lab):
    file(lab, lab.a, lab.b)
    lab.save()
    record_folder().parent.mkdir(parents=True, exist_ok=True)
    Path("record").rename(record_folder())
    siem = {"server": {"name": "a", "toolPrefix": "a"}, "alerts": {"type": "file", "path": "alerts.json"}}
    token = add("teacher", "--instructor")
    async with (
        classroom(siem, exercise=Path("exercise.json")) as served,
        served.agent(token, "instructor") as agent,
    ):
        gaps = (await agent.ok("debrief", part="gaps"))["gaps"]
        reply = await agent.ok("debrief", part="students", caller="blue-1")
    assert [one["actions"] for one in gaps] == [[lab.quiet]]
    assert [one["score"] for one in (*reply["students"], reply["blue"])] == [1, 1]
    assert reply["baselines"]["every_alert"]["cited"] == 4
