"""Gaps, techniques and totals: they add up, and do not flatter."""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from aptl_mcp_common.features.exercise import reports
from aptl_mcp_common.features.exercise.debrief.attack import TABLE_FILE, attack
from aptl_mcp_common.features.exercise.debrief.techniques import GUESSES
from aptl_mcp_common.features.exercise.entries import FINDING_TOOL, STEP_TOOL
from support.debriefing import RED, USER, WEB1, Lab
from support.marker_lab import MarkerLab
from support.outside import shared_file


def text_of(report):
    return " ".join(re.sub(r"<style>.*</style>|<[^>]*>", " ", reports.as_html(report), flags=re.S).split())


def layer_scores(report):
    layer = json.loads(reports.as_navigator_layer(report))
    return {one["techniqueID"]: one.get("score") for one in layer["techniques"]}


def test_the_marker_labs_gaps_and_port_checks():
    lab = MarkerLab()
    report = lab.report()
    kinds = [Counter(lab.kinds[one] for one in gap.actions) for gap in report.gaps]
    assert kinds == [{"quiet": 38}, {"quietport": 25}, {"loop": 1}]
    assert report.gaps[0].title == "38 requests under /quiet/ on web1 and web2: logged, no rule"
    undetected = [one.call_id for one in report.actions if one.verdict in ("missed", "logged")]
    assert sorted(one for gap in report.gaps for one in gap.actions) == sorted(undetected)
    for text in (reports.as_summary(report), text_of(report)):
        assert text.index("38 requests") < text.index("25 connections") < text.index("Coverage")
    assert layer_scores(report)["T1046"] == 32


def test_gaps_are_grouped_by_what_the_commands_do():
    lab = Lab()
    on_kali = [
        "ssh ada@web1 true",
        "ssh ada@web2 id",
        "ssh bo@web1 true",
        "dig @web1 a.lab.test",
        "dig @web1 b.lab.test",
    ]
    on_kali += ["sudo nmap web1", "curl http://web1/a/1", "wget http://web1/b/1"]
    on_web1 = [
        "cd /srv; rm a.txt",
        "echo 1 > /srv/b.txt",
        "touch /srv/c",
        "sudo id",
        "ls",
        "ps",
        "ls -l",
        "id",
    ]
    for number, command in enumerate([*on_kali, *on_web1], 1):
        lab.run(10 * number, command, **{"target": f"ops@{WEB1}:22"} if command in on_web1 else {})
    assert [one.title.partition(":")[0] for one in lab.report().gaps] == [
        "4 commands on web1 (ls, ps and id)",
        "3 file changes in /srv on web1",
        "2 logins as ada to web1 and web2",
        "2 DNS lookups under lab.test on web1",
        "2 requests on web1",
        "1 login as bo to web1",
        "1 connection on web1 (nmap)",
        "1 privileged command through sudo on web1",
    ]


def test_a_technique_has_no_figure_if_a_like_action_may_be_of_it_or_of_another():
    lab = Lab()
    for time, path, technique in ((10, "/a", "T1190"), (20, "/b", "T1595")):
        lab.run(time, f"curl http://web1{path}")
        lab.network(time + 0.1, path, metadata={"mitre_technique_id": [technique]})
    assert layer_scores(lab.report()) == {"T1190": 100, "T1595": 100}
    lab.run(30, "curl http://web1/c")
    report = lab.report()
    assert layer_scores(report) == {"T1190": None, "T1595": None}
    assert re.search("T1190 +1 +1 +no figure", reports.as_summary(report))


def test_every_table_adds_up():
    lab = Lab()
    for time, command in enumerate(["./job.sh", "curl http://web1/a http://web2/a", "curl http://web1/a"], 1):
        lab.run(10 * time, command)
    for number in range(12):
        lab.call(100 + number, STEP_TOOL, {"technique": f"T10{10 + number}"})
        lab.run(100.5 + number, "curl http://web2/b")
    report = lab.report()
    tables = re.findall(r"^\w+ +Actions +Detected +Coverage\n((?:.+\n?)+)", reports.as_summary(report), re.M)
    assert [sum(map(int, re.findall(r"^.+?  +(\d+) ", one, re.M))) for one in tables] == [15] * 4
    page = reports.as_html(report).split('id="totals"')[1].split("</section>")[0]
    counts = [re.findall(r'<td>[^<]*</td><td class="number">(\d+)', one) for one in page.split("<table")[1:]]
    assert [sum(map(int, one)) for one in counts] == [15] * 3


def test_every_alert_is_accounted_for():
    lab = Lab()
    lab.run(10, "curl http://web1/a")
    lab.network(10.1, "/a")
    for time in (-100, 50, 60):
        lab.network(time, "/shop", source=USER, rule=2)
    lab.network(500, "/by-hand", rule=3)
    report = lab.report()
    accounts = "4: 1 tied to an action, 0 from our own logins, 2 noise, 1 unexplained"
    assert accounts in reports.as_summary(report)
    assert accounts in text_of(report)
    assert [(one.rule, one.count) for one in (*report.noise, *report.unmatched_alerts)] == [
        ("2", 2),
        ("3", 1),
    ]


@pytest.mark.parametrize(
    ("named", "verdict"),
    [("T1021.004", "right"), ("T1548.003", "right"), ("T1169", "right"), ("T1046", "partly_right")],
)
def test_blue_may_name_any_technique_of_an_alert_by_its_old_or_new_id(named, verdict):
    lab = Lab()
    lab.run(10, "curl http://web1/a")
    alert = lab.host(10.1, "GET /a", srcip=RED, url="/a")
    lab.events[-1]["rule"]["mitre"] = {"id": ["T1169", "T1021.004"]}
    lab.call(20, FINDING_TOOL, {"alert_ids": [alert], "technique": named}, caller="blue-1")
    report = lab.report()
    assert report.findings[0].verdict == verdict
    assert "Privilege Escalation T1548.003 100% Sudo and Sudo Caching" in text_of(report)
    assert json.loads(reports.as_navigator_layer(report))["versions"]["attack"] == "18"


def test_the_table_of_techniques_is_what_the_script_makes_of_mitres_bundle():
    script = Path(__file__).parents[3] / "scripts" / "attack_table.py"
    bundle = shared_file("data/vulns/attack-enterprise-v18.1.json.gz")
    subprocess.run([sys.executable, script, bundle, "18.1", "--output", "table.json"], check=True)
    assert Path("table.json").read_bytes() == TABLE_FILE.read_bytes()
    assert {*GUESSES.values(), *attack().successors.values()} <= attack().techniques.keys()


def test_an_overrule_says_who_ruled_and_what_was_found():
    lab = Lab()
    alerted, quiet = lab.run(10, "curl http://web1/x/a"), lab.run(20, "curl http://web1/x/b")
    lab.network(10.1, "/x/a")
    lab.run(30, "curl http://web1/x/c")
    lab.exercise["overrules"] = {
        alerted: {"verdict": "missed", "by": "teacher"},
        quiet: {"verdict": "not_observable", "note": "Out of scope."},
    }
    report = lab.report()
    assert [one.title for one in report.gaps] == [
        "1 action on web1: alerted, but overruled",
        "1 request under /x/ on web1: not seen by any sensor",
    ]
    for text in (text_of(report), reports.as_csv(report)):
        assert "Overruled from detected by teacher." in text
        assert "Overruled from missed by the instructor. Out of scope." in text
    assert "Overruled from detected to missed by teacher" in reports.as_summary(report)


def test_attire_names_each_procedure_once_and_says_which_shell_ran_it():
    lab = Lab()
    for time, caller in ((10, "red-1"), (20, "red-2")):
        lab.call(time, STEP_TOOL, {"note": "Look around"}, caller=caller)
        lab.run(time + 1, "whoami", caller=caller, shell="powershell")
        lab.run(time + 2, "uname", caller=caller, shell="bash")
    procedures = json.loads(reports.as_attire(lab.report()))["procedures"]
    assert len({one["procedure-name"] for one in procedures}) == 4
    assert [one["steps"][0]["executor"] for one in procedures] == ["powershell", "bash"] * 2
