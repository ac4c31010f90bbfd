"""What `debrief --explain` says about the events near an action."""

import json
from pathlib import Path

import pytest

from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.features.exercise.debrief.explain import explain
from aptl_mcp_common.features.exercise.file import load_exercise
from aptl_mcp_common.features.exercise.sensors.sources import file_source
from support.debriefing import USER, WEB2, Lab


def explained(lab, call_id, **options):
    lab.save()
    exercise, sources = load_exercise(Path("exercise.json")), [file_source(Path("alerts.json"))]
    return explain(exercise, Path("record"), sources, call_id, **options)


def test_each_event_near_an_action_has_its_reason():
    lab = Lab()
    call_id, repeat = lab.run(10, "curl http://web1/a"), lab.run(20, "curl http://web1/a")
    expected = {
        lab.network(10.1, "/a"): ("taken", "It holds the command's URL."),
        lab.network(10.2, "/a", source=USER): ("ruled_out", "It is from another source."),
        lab.network(10.3, "/a", host=WEB2): ("ruled_out", "It is about another host."),
        lab.network(10.4, "/b", rule=None): ("ruled_out", "It is about another URL."),
        lab.network(10.5, port=23): ("ruled_out", "It is about another port or protocol."),
        lab.network(15, port=80): (
            "ruled_out",
            "It is from red's address to the command's host and port, but its time does not fit.",
        ),
        lab.network(20.1, "/a"): (
            "ruled_out",
            "It holds the command's URL, but another action fits better or is nearer in time. "
            f"It went to {repeat}.",
        ),
    }
    lab.network(200, "/c")
    facts = json.loads(explained(lab, call_id, as_json=True))
    assert (facts["verdict"], facts["events_near"]) == ("detected", len(expected))
    assert "connects to web1:80/a" in facts["read_as"]
    assert {one["id"]: (one["outcome"], one["reason"]) for one in facts["events"]} == expected


def test_a_flood_is_cut_short_and_its_text_stays_text():
    lab = Lab()
    call_id = lab.run(10, "curl http://web1/a")
    for number in range(300):
        lab.network(10 + number / 1000, "/b%1b[2J%0aTaken")
    text = explained(lab, call_id)
    assert text.endswith("100 more events came while it ran or settled.")
    assert "\x1b" not in text
    assert "Taken" not in text.splitlines()


def test_an_unknown_call_is_refused():
    lab = Lab()
    lab.run(10, "id")
    with pytest.raises(ConfigError, match="call-9 is not the call_id of an action"):
        explained(lab, "call-9")
