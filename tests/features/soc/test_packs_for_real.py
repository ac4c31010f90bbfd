"""A pack that is made from real OpenSearch outlasts its indices."""

import json

import pytest

from support.command import aptl, aptl_json
from support.debriefing import RED, WEB1, Lab, at
from support.opensearch import PASSWORD
from support.packs import all_bytes, members_of

pytestmark = pytest.mark.xdist_group("opensearch")

ALERTS, ARCHIVES = "wazuh-alerts-4.x-2026.01.12", "wazuh-archives-4.x-2026.01.12"


def request(seconds, url, **more):
    data = {"srcip": RED, "url": url}
    return {"@timestamp": at(seconds), "agent": {"id": "001", "name": "web1"}, "data": data, **more}


def test_the_debrief_of_a_pack_stays_once_the_indices_are_gone(indexer):
    lab, rule = Lab(), {"id": "31101", "level": 5, "description": "Web server 400 error code."}
    for number in (1, 2, 3):
        lab.run(100 * number, f"curl http://{WEB1}/admin/marker-{number}")
    lab.call(150, "exercise_file_finding", {"alert_ids": ["hit"]}, caller="blue-1")
    lab.save()
    alerts = {"noise": request(-7200, "/", rule=rule), "hit": request(100.1, "/admin/marker-1", rule=rule)}
    flags = ("exercise.json", "--record", "record", "--siem", "wazuh")
    try:
        indexer.add(ALERTS, alerts)
        indexer.add(ARCHIVES, {"line": request(200.1, "/admin/marker-2"), "old": request(-7200, "/")})
        expected = aptl_json("debrief", *flags)
        aptl("exercise", "pack", *flags)
    finally:
        indexer.admin.delete(f"/{ALERTS},{ARCHIVES}?ignore_unavailable=true")

    report, members = aptl_json("debrief", "exercise.zip"), members_of("exercise.zip")
    assert report | {"generated": None} == expected | {"generated": None}
    assert [one["verdict"] for one in report["actions"]] == ["detected", "logged", "missed"]
    assert report["findings"][0]["verdict"] == "right"
    hits = [json.loads(line)["document"] for line in members["sources/1-alerts.jsonl"].splitlines()]
    assert {one["_id"]: (one["_index"], one["_source"]) for one in hits} == {
        key: (ALERTS, one) for key, one in alerts.items()
    }
    assert len(members["sources/1-archives.jsonl"].splitlines()) == 1
    assert not [
        one
        for one in (PASSWORD, indexer.url, str(indexer.ca_file))
        if one.encode() in all_bytes("exercise.zip")
    ]
