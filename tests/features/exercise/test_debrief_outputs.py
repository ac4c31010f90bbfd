"""The debrief as an instructor gets it: the command, its sources, and each output."""

import csv
import gzip
import json
from html.parser import HTMLParser
from pathlib import Path

import anyio
import pytest

from aptl_mcp_common import load_config
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.features.exercise.entries import FINDING_TOOL, STEP_TOOL
from aptl_mcp_common.features.exercise.file import load_exercise, write_overrule
from aptl_mcp_common.features.exercise.model import Overrule
from aptl_mcp_common.features.exercise.reports.data import as_json, to_json
from aptl_mcp_common.features.exercise.sensors.sources import config_source
from support.agent import config_with
from support.command import aptl, aptl_json, saved
from support.debriefing import USER, WEB2, Lab
from support.https import Answer, https_service

HOSTILE = "=1+1 </code><script>alert(1)</script>\x1b[2J\u202e\ud800\nforged"


@pytest.fixture
def lab():
    """An exercise with one detection, one logged action, one possible and one local."""
    lab = Lab()
    lab.call(5, STEP_TOOL, {"technique": "T1595.003", "note": "Map the site"})
    lab.run(10, "curl http://web1/a")
    lab.alert_id = lab.network(12, "/a")
    lab.run(20, "curl http://web2/quiet")
    lab.network(20.1, "/quiet", host=WEB2, rule=None)
    lab.run(30, "./job.sh", caller="red-2")
    lab.network(30.1, "/b")
    lab.run(40, "whoami", caller="red-2")
    lab.save()
    return lab


def test_totals_give_coverage_as_a_range(lab):
    totals = aptl_json(*lab.ARGUMENTS)["totals"]
    assert totals["all"]["coverage"] == [1 / 3, 2 / 3]
    assert {
        key: [(one["name"], one["coverage"]) for one in totals[key]] for key in totals if key != "all"
    } == {
        "by_caller": [("red-1", [0.5, 0.5]), ("red-2", [0, 1])],
        "by_step": [("Map the site (T1595.003)", [0.5, 0.5]), ("(none)", [0, 1])],
        "by_technique": [("T1595.003", [0.5, 0.5]), ("T1033", None), ("(none)", [0, 1])],
        "by_host": [("web1", [1, 1]), ("web2", [0, 0]), ("(none)", [0, 1])],
    }
    summary = aptl(*lab.ARGUMENTS).stdout
    assert "Coverage  33–67%" in summary
    assert "T1033 (guess)" in summary


def test_a_technique_is_reds_label_else_the_alerts_else_a_guess():
    lab = Lab()
    lab.run(5, "whoami")
    lab.run(10, "nmap web1")
    for time in (20, 40):
        lab.run(time, "nmap web1")
        lab.network(time + 0.1, metadata={"mitre_technique_id": ["T1595"]})
    lab.call(30, STEP_TOOL, {"technique": "t1018"})
    labels = [(one.technique.id, one.technique.source) for one in lab.report().actions]
    assert labels == [("T1033", "guess"), ("T1595", "similar"), ("T1595", "alert"), ("T1018", "red")]


def test_blues_findings(lab):
    noise = lab.network(15, "/a", source=USER)
    expected = [
        ({"alert_ids": [lab.alert_id], "host": "192.0.2.20", "technique": "T1595"}, "right", 88),
        ({"alert_ids": [lab.alert_id, noise]}, "partly_right", 88),
        ({"alert_ids": [lab.alert_id], "host": "web2"}, "partly_right", 88),
        ({"alert_ids": [lab.alert_id], "technique": "T1110"}, "partly_right", 88),
        ({"alert_ids": [noise]}, "wrong", None),
        ({"alert_ids": ["made-up"]}, "unknown", None),
        ({"host": "web2"}, "unknown", None),
        ({"note": "Something is odd"}, "unknown", None),
    ]
    for finding, _, _ in expected:
        lab.call(100, FINDING_TOOL, finding, caller="blue-1")
    lab.call(100, FINDING_TOOL, {"host": "web1"}, caller="red-1")
    findings = {one.call_id: (one.verdict, one.seconds_to_respond) for one in lab.report().findings}
    assert [findings[call["call_id"]] for call in lab.calls[5:-1]] == [row[1:] for row in expected]
    assert len(findings) == len(expected)


def test_the_instructor_overrules_a_verdict_and_withdraws_it(lab):
    path = Path("exercise.json")
    write_overrule(path, "call-3", Overrule(verdict="detected", note="I read the script."))
    write_overrule(path, "typo", Overrule(verdict="missed"))
    report = aptl_json(*lab.ARGUMENTS)
    action = report["actions"][2]
    assert (action["verdict"], action["overruled"]["verdict"]) == ("detected", "possible")
    assert report["totals"]["all"]["coverage"] == [2 / 3, 2 / 3]
    assert report["warnings"] == ["These overrules name no action of this exercise: typo."]
    write_overrule(path, "call-3", None)
    assert list(load_exercise(path).overrules) == ["typo"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"strat": 1}, "strat: there is no such key. Did you mean start?"),
        ({"end": "2026-01-12"}, "end: should be a date and time"),
        ({"end": "2026-01-12T08:00Z"}, "end: is before start"),
        ({"red": {"callers": ["r"], "addresses": ["kali"]}}, "red.addresses.0: should be one IP address"),
        ({"hosts": {"a": ["192.0.2.1"], "b": ["192.0.2.1"]}}, "hosts.b: 192.0.2.1 is already listed for a"),
        ({"overrules": {"x": "seen"}}, "overrules.x"),
    ],
)
def test_a_fault_in_the_exercise_file_is_named(lab, change, message):
    saved(lab.exercise | change, "exercise.json")
    assert message in aptl(*lab.ARGUMENTS, code=1).stderr


def test_compare_shows_the_gap_that_a_new_rule_closed(lab):
    lab.run(50, "curl http://web1/never-again")
    lab.run(60, "curl http://web1/still/0a1b2c")
    lab.save()
    saved(aptl(*lab.ARGUMENTS, "--json").stdout.encode("utf-16"), "earlier.json")
    lab.exercise["start"] = lab.calls[0]["time"].replace("09:00", "09:10")
    lab.run(700, "curl http://web2/quiet")
    lab.network(700.1, "/quiet", host=WEB2, rule=7)
    lab.run(710, "curl http://web1/still/3d4e5f")
    lab.run(800, "curl http://web1/a")
    lab.save()
    changes = aptl_json(*lab.ARGUMENTS, "--compare", "earlier.json")["comparison"]["changes"]
    assert [(one["status"], one["new_rules"]) for one in changes] == [
        ("regressed", []),
        ("closed", ["7"]),
        ("not_repeated", []),
        ("open", []),
    ]
    summary = aptl(*lab.ARGUMENTS, "--compare", "earlier.json", "--html", "page.html").stdout
    assert "closed  curl http://web2/quiet  by new rule 7" in summary
    assert "new rule 7" in Path("page.html").read_text()
    assert "is not a debrief" in aptl(*lab.ARGUMENTS, "--compare", "exercise.json", code=1).stderr


class Page(HTMLParser):
    """The tags and the text of a page."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links |= {value for name, value in attributes if name in ("href", "src")}

    def handle_data(self, data):
        self.text += data


def test_commands_and_alerts_stay_text_in_every_output(lab):
    lab.run(100, f"{HOSTILE} web1")
    lab.run(200, "curl http://web1/x")
    lab.network(200.1, "/x", signature=HOSTILE)
    lab.call(300, FINDING_TOOL, {"note": HOSTILE.replace("\ud800", "")}, caller="blue-1")
    lab.save()
    summary = aptl(*lab.ARGUMENTS, "--html", "page.html", "--attire", "attire.json").stdout
    assert not {"\x1b", "\u202e"} & set(summary + Path("page.html").read_text())
    assert "\nforged" not in summary
    page = Page(Path("page.html").read_text())
    assert "script" not in page.tags
    assert page.text.count("</code><script>alert(1)</script>") >= 3
    assert all(link.startswith("#") for link in page.links)
    rows = list(csv.DictReader(aptl(*lab.ARGUMENTS, "--csv").stdout.splitlines()))
    assert (len(rows), rows[4]["command"][:5]) == (6, "'=1+1")
    assert aptl_json(*lab.ARGUMENTS)["actions"][4]["command"] == f"{HOSTILE} web1"
    assert json.loads(Path("attire.json").read_text())["procedures"][0]["steps"][2]["command"].startswith(
        HOSTILE
    )


def test_the_json_is_ascii_with_times_in_milliseconds_whatever_an_action_holds():
    lab = Lab()
    for time, command in enumerate(
        ['echo \'"time": "2026-01-12T09:00:00.123456Z"\'', "echo é", "echo \ud800", "id"]
    ):
        lab.run(time * 1.0456, command)
        lab.network(time * 1.0456)
    report = lab.report()

    text = as_json(report)

    assert text.isascii()
    assert [f"    {to_json(one)}" in text for one in report.actions] == [True] * 4


def test_navigator_and_attire(lab):
    aptl(*lab.ARGUMENTS, "--navigator", "layer.json", "--attire", "attire.json")
    layer, attire = (json.loads(Path(name).read_text()) for name in ("layer.json", "attire.json"))
    assert (layer["domain"], layer["versions"]["layer"]) == ("enterprise-attack", "4.5")
    scores = {one["techniqueID"]: one.get("score") for one in layer["techniques"]}
    assert scores == {"T1595.003": 50, "T1595": None, "T1033": None}
    procedure = attire["procedures"][0]
    assert (procedure["mitre-technique-id"], len(procedure["steps"])) == ("T1595.003", 2)
    times = [procedure["steps"][0][key] for key in ("time-start", "time-stop")]
    assert times == ["2026-01-12T09:00:10.000Z", "2026-01-12T09:00:10.200Z"]


def test_an_exercise_with_no_actions_has_every_output(lab):
    lab.calls.clear()
    lab.save()
    result = aptl(
        *lab.ARGUMENTS, "--html", "page.html", "--navigator", "layer.json", "--attire", "attire.json"
    )
    assert "holds no command by red-*" in result.stderr
    assert "holds no command by red-*" in Page(Path("page.html").read_text()).text


def test_an_output_never_overwrites_an_input(lab):
    assert "given twice" in aptl(*lab.ARGUMENTS, "--navigator", "./exercise.json", code=2).stderr


def verdicts_with(lab, content):
    Path("alerts.json").write_bytes(content)
    return [one["verdict"] for one in aptl_json(*lab.ARGUMENTS)["actions"]]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: gzip.compress(text.encode("utf-16")),
        lambda text: text.rstrip().encode(),
        lambda text: "".join(f'{{"_source": {line}}}\n' for line in reversed(text.splitlines())).encode(),
    ],
)
def test_a_file_as_users_save_it(lab, resave):
    content = resave(Path("alerts.json").read_text())
    assert verdicts_with(lab, content) == ["detected", "logged", "possible", "not_observable"]


@pytest.mark.parametrize(
    "damage", [lambda data: b"{torn\n" + data, lambda data: gzip.compress(data * 999)[:-9]]
)
def test_a_damaged_file_gives_unknown_and_never_missed(lab, damage):
    content = damage(Path("alerts.json").read_bytes())
    assert verdicts_with(lab, content) == ["detected", "unknown", "possible", "not_observable"]


def test_a_file_of_another_kind_is_refused(lab):
    saved([{"kind": "other"}], "alerts.json")
    assert "holds no Wazuh alert or Suricata EVE record" in aptl(*lab.ARGUMENTS, code=1).stderr


@pytest.mark.parametrize(
    "second_page",
    [
        Answer({"error": "broken"}, status=500),
        "<html>",
        {"timed_out": True},
        {"_shards": {"total": 2, "failed": 1}},
        {"hits": {"hits": []}},
        {},
    ],
)
async def test_a_search_that_fails_part_way_gives_unknown_and_never_missed(lab, second_page):
    hit = {"_id": "a", "_source": lab.events[1], "sort": [1, "a"]}
    first = {"_shards": {"total": 2, "failed": 0}, "hits": {"total": {"value": 2}, "hits": [hit]}}
    second = first | second_page if isinstance(second_page, dict) else second_page
    async with https_service(lambda request: second if "search_after" in request.json else first) as service:
        search = {"description": "Search.", "method": "POST", "url": "/alerts-*/_search"}
        source = config_source(load_config(config_with(api=service.api, queries={"search": search})))
        report = await anyio.to_thread.run_sync(lab.report, [source])
    assert [one.verdict for one in report.actions] == ["detected", "unknown", "unknown", "not_observable"]
    assert (report.complete, report.totals.all.coverage) == (False, (1 / 3, 1))


def test_a_server_that_is_no_siem_is_refused():
    with pytest.raises(ConfigError, match="is not a SIEM"):
        config_source(load_config("red"))
