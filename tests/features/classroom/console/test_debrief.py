"""The Debrief pages: their filters and counts, students, evidence, overrules, rounds, downloads and packs."""

import csv
import html
import io
import json
import re
import zipfile
from pathlib import Path
from urllib.parse import unquote

import pytest

from aptl_mcp_common.features.exercise.console import builds
from aptl_mcp_common.features.exercise.console.views import Filters, Query, view_of
from aptl_mcp_common.features.exercise.file import load_exercise
from aptl_mcp_common.files.writing import state_folder
from support.agent import config_with
from support.catalogues import store_with
from support.classroom import add, outcomes
from support.command import aptl
from support.console import command, console
from support.debrief_pages import MARKUP, options_for, ready, small_class, text_of
from support.debriefing import WEB1, at
from support.packs import Term
from support.shared_lab import IDLE_API

pytestmark = pytest.mark.anyio


def view(report, **filters):
    return view_of(report, Query(Filters(**filters), None, 0, frozenset()))


def test_filters_combine_and_every_count_follows_them():
    report = small_class().report()

    def counts(**filters):
        shown = view(report, **filters)
        blue = [(one.found, one.findable) for one in shown.rows["students"] if hasattr(one, "found")]
        red = [one.actions for one in shown.rows["students"] if hasattr(one, "actions")]
        gaps = [f"{gap.missed} {gap.what} {gap.where}" for gap in shown.rows["gaps"]]
        return shown.total.actions, gaps, blue, red, shown.counts["findings"]

    admin, backup = "requests under /admin/ on", "2 requests under /backup/ on web2"
    assert counts() == (10, [f"5 {admin} web1 and web2", backup], [(2, 3), (1, 3)], [5, 5], 2)
    assert counts(host="web1") == (5, [f"3 {admin} web1"], [(2, 2), (0, 2)], [5, 0], 1)
    assert counts(technique="T1595.003") == counts(host="web1")
    assert counts(caller="red-2", verdict="missed") == (4, [f"2 {admin} web2", backup], [], [4], 0)
    assert counts(gap="request:/admin/", host="web2") == (2, [f"2 {admin} web2"], [(0, 0)] * 2, [0, 2], 0)
    assert counts(caller="blue-2", found="no") == (2, [], [(0, 2)], [], 0)
    assert counts(overruled="yes")[0] == counts(found="no")[0] == 0
    assert view(report, caller="red-1").total.coverage == (0.4, 0.4)


def test_a_gap_keeps_its_last_action_when_that_is_put_with_others():
    lab = small_class()
    lab.run(1500, f"curl http://{WEB1}/single/1")
    lab.exercise["overrules"] = {lab.ids["/backup/1"]: "detected"}

    rows = view(lab.report(), gap="request:/backup/").rows["actions"]

    assert [one.call_id for one in rows] == [lab.ids["/backup/2"]]


async def test_the_page_leads_to_students_grades_and_evidence_from_one_build(monkeypatch):
    monkeypatch.setattr(builds, "MIN_REST_SECONDS", 600)
    lab = small_class()
    add("blue-3")
    async with console(IDLE_API, **options_for(lab)) as (_, client):
        page = await ready(client, "/debrief")
        Path("alerts.json").rename("moved.json")  # so another build would fail
        filtered = await ready(client, "/debrief", caller="red-2", verdict="missed", list="actions")
        own = text_of(await ready(client, "/debrief", caller="blue-1"))
        grades = await client.get("/debrief/download", params={"format": "grades"})
        handout = await client.text("/debrief/download", caller="blue-1")
        handouts = await client.get("/debrief/download", params={"format": "handouts"})
        assert "Cannot read" in await ready(client, "/debrief/action", id=lab.ids["/admin/1"])
        Path("moved.json").rename("alerts.json")
        evidence = text_of(await ready(client, "/debrief/action", id=lab.ids["/admin/1"]))
        for path, query in [("/debrief", {"verdict": "great"}), ("/debrief/action", {"id": "none"})]:
            assert (await client.get(path, params=query)).status_code == 400

    assert re.search(
        "Largest gaps 5 requests under /admin/.* 2 requests .* Students .* blue-3", text_of(page)
    )
    assert html.escape(MARKUP) in page
    assert filtered.count('class="action"') == 4
    assert re.findall(r'href="/console/debrief\?([^"]*)" aria-current="true" title="Remove', filtered) == [
        "verdict=missed&amp;list=actions",
        "caller=red-2&amp;list=actions",
    ]
    assert "Score 0.80 of the whole round Found 2 of 3" in own
    assert "blue-1 is on blue, so that filter selects findings" in own
    assert ["downloads are always of the whole round" in one for one in (page, filtered)] == [False, True]
    assert "is on blue" not in filtered
    assert unquote(grades.headers["content-disposition"]).endswith("''debrief-Übung 第三週.grades.csv")
    scores = {row["caller"]: row["score"] for row in csv.DictReader(io.StringIO(grades.text))}
    assert scores == {"blue-1": "0.8", "blue-2": "0.5", "blue-3": "0.0", "red-1": "", "red-2": ""}
    assert ("blue-1" in handout, "blue-2" in handout, "red-1" in handout) == (True, False, False)
    assert zipfile.ZipFile(io.BytesIO(handouts.content)).namelist() == [f"{name}.html" for name in scores]
    assert "It connects to web1:80/admin/1" in evidence


async def test_an_overrule_is_safe_to_repeat_and_fails_openly_on_an_invalid_file():
    lab, file = small_class(), Path("exercise.json")
    form = {"call_id": lab.ids["/admin/1"], "verdict": "detected", "note": "Seen on the host"}
    async with console(IDLE_API, **options_for(lab)) as (_, client):
        answers = [(await client.submit("/debrief/overrule", **form)).json()["message"] for _ in range(2)]
        page = await ready(client, "/debrief", list="overrules")
        report = json.loads(await client.text("/debrief/download", format="json"))
        assert (await client.submit("/debrief/overrule", **form | {"verdict": "great"})).status_code == 400

        good = file.read_text()
        file.write_text(typo := good.replace('"hosts"', '"hsots"'))
        assert (await client.submit("/debrief/overrule", **form | {"verdict": "logged"})).status_code == 400
        assert file.read_text() == typo
        for path in "/debrief", "/timeline":
            assert re.search("The exercise file is invalid.*hsots", text_of(await ready(client, path)))
        file.write_text(good)
        assert "is invalid" not in await ready(client, "/debrief")

    assert answers == ["The verdict is now detected.", "The verdict is already detected."]
    assert "Overruled by teacher from missed: Seen on the host" in page
    assert 'name="note" value="Seen on the host"' in page
    assert report["actions"][2]["overruled"] == {"verdict": "missed", "note": form["note"], "by": "teacher"}
    assert outcomes("debrief.overrule") == [("teacher", "ok"), ("teacher", "ok"), ("teacher", "failed")]


async def test_an_earlier_round_can_be_chosen_and_its_overrule_withdrawn():
    lab = small_class()
    first = {key: lab.exercise[key] for key in ("start", "red", "blue", "hosts")}
    lab.exercise["rounds"] = [first | {"end": at(550), "overrules": {lab.ids["/admin/1"]: "detected"}}]
    lab.exercise["start"] = at(560)
    async with console(IDLE_API, **options_for(lab)) as (_, client):
        latest, earlier = [text_of(await ready(client, "/debrief", **query)) for query in ({}, {"round": 1})]
        await client.submit("/debrief/overrule", call_id=lab.ids["/admin/1"], withdraw="yes")
        withdrawn = text_of(await ready(client, "/debrief", round=1))
        assert (await client.get("/debrief", params={"round": 3})).status_code == 400

    assert ["1 of 5 observable" in latest, "3 of 5 observable" in earlier] == [True, True]
    assert "2 of 5 observable" in withdrawn
    assert not load_exercise(Path("exercise.json")).rounds[0].overrules


async def test_a_technique_leads_to_its_entry_only_if_the_store_has_one():
    lab = small_class()
    lab.call(6, "exercise_set_step", {"technique": "T1190"}, caller="red-2", target=None)
    technique = {
        "type": "attack-pattern",
        "id": "attack-pattern--1",
        "name": "Made Up",
        "kill_chain_phases": [{"kill_chain_name": "mitre-attack", "phase_name": "impact"}],
        "external_references": [{"source_name": "mitre-attack", "external_id": "T1190"}],
    }
    store = store_with({"type": "bundle", "objects": [technique]})
    async with console(config_with(knowledge={"store": str(store)}), **options_for(lab)) as (_, client):
        page = await ready(client, "/debrief", list="techniques")
        links = dict(re.findall(r'<a href="/console([^"]+)">(T\d[^<]+)<', page))
        assert [(await client.get(html.unescape(link))).status_code for link in links] == [200, 200]

    assert links == {
        "/knowledge/entry?id=T1190": "T1190 Exploit Public-Facing Application",
        "/debrief?list=actions&amp;technique=T1595.003": "T1595.003 Wordlist Scanning",
    }


async def test_an_incomplete_debrief_says_so_before_anything_else():
    lab = small_class()
    lab.events.insert(2, {"timestamp": at(305), "of": "no known format"})
    async with console(IDLE_API, **options_for(lab)) as (_, client):
        assert re.search(
            "This debrief is incomplete.* Largest gaps", text_of(await ready(client, "/debrief"))
        )


async def test_a_pack_opens_with_no_lab_and_offers_nothing_that_cannot_work(monkeypatch, tmp_path):
    term = Term()
    term.find(200, "blue-1", term.attack(100, "/seen"))
    term.attack(300, "/unseen", is_seen=False)
    pack = term.pack(term.stop("week-3", 0)).absolute()
    for folder in "elsewhere", "temporary":
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setenv("APTL_STATE_DIR", str(tmp_path / "new-state"))
    assert not state_folder().exists()

    async with command("console", str(pack)) as client:
        page = await ready(client, "/debrief")
        call_id = re.search('class="action" id="action-([^"]+)"', page)[1]
        assert "/unseen" in await client.text("/timeline")
        assert "It connects to" in text_of(await ready(client, "/debrief/action", id=call_id))
        refusal = await client.submit("/debrief/overrule", call_id=call_id, verdict="detected")
        assert (await client.submit("/exercise/start")).status_code == 405

    assert re.search("You are reading week-3.zip.* 1 of 2 observable", text_of(page))
    assert re.findall('<form method="post" action="([^"]+)"', page) == ["/console/logout"]
    assert not {"Approvals", "Replay"} & set(text_of(page).split())
    assert "A pack cannot be changed" in refusal.text
    assert not list((tmp_path / "temporary").iterdir())
    assert "leave out --alerts" in aptl("console", pack, "--alerts", pack, code=2).stderr
    assert "does not exist" in aptl("console", "week-4.zip", code=2).stderr
