"""An alert of Suricata counts once, by however many ways it comes."""

from pathlib import Path

import pytest

from aptl_mcp_common.features.exercise.entries import FINDING_TOOL
from aptl_mcp_common.features.exercise.sensors.sources import file_source
from support.debriefing import RED, USER, WEB1, WEB2, Lab, at, write_lines


@pytest.fixture
def lab():
    return Lab()


def both_ways(lab, time, *, delay=1, **alert):
    """Add an alert of Suricata, and Wazuh's on it. Return their ids."""
    direct = lab.network(time, **alert)
    return direct, lab.host(time + delay, agent="sensor", **lab.events[-1])


def test_it_counts_once_for_its_action_in_the_accounts_and_for_blue(lab):
    lab.run(10, "curl http://web1/a")
    lab.run(20, "check web1 23")
    request, probe = both_ways(lab, 10.1, url="/a"), both_ways(lab, 20.1, port=23)
    noise = both_ways(lab, 30, url="/shop", source=USER)
    cited = {"direct": [request[0], noise[0]], "relayed": [request[1], noise[1]], "both": [*request, *noise]}
    for caller, ids in cited.items():
        lab.call(100, FINDING_TOOL, {"alert_ids": ids}, caller=f"blue-{caller}")
    report = lab.report()
    assert [[alert.id for alert in one.alerts] for one in report.actions] == [[request[1]], [probe[1]]]
    assert report.alert_origins == {"action": 2, "other": 1}
    assert [one.score for one in report.students if one.caller.startswith("blue")] == [0.5] * 3


def test_alerts_that_only_look_alike_are_all_counted(lab):
    lab.run(10, "nmap -p 23 web1 web2")
    both_ways(lab, 10.1, port=23)
    lab.network(10.1, port=23)
    lab.network(10.15, port=23)
    both_ways(lab, 10.15, port=23, host=WEB2)
    del lab.events[-2]
    assert lab.report().alert_origins == {"action": 4}


def test_suricatas_own_is_kept_if_wazuh_was_far_behind(lab):
    lab.run(10, "check web1 23")
    direct, _ = both_ways(lab, 10.1, port=23, delay=200)
    report = lab.report()
    assert ([one.id for one in report.actions[0].alerts], report.alert_origins) == ([direct], {"action": 1})


def test_a_shippers_copy_in_another_source(lab):
    lab.run(10, "check web1 23")
    lab.network(10.123456, port=23)
    copy = {"@timestamp": at(10.123), "event.kind": "alert", "event.module": "suricata", "rule.id": "1"}
    write_lines("beat.json", [copy | {"source.ip": RED, "destination.ip": WEB1, "destination.port": 23}])
    report = lab.report([file_source(Path(name)) for name in ("alerts.json", "beat.json")])
    assert [one.id for one in report.actions[0].alerts] == ["beat.json:1"]
