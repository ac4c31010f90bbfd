"""How a sensor's clock is measured, and how long its alerts are waited for."""

import pytest

from support.debriefing import START, USER, Lab, at, probe


@pytest.fixture
def lab():
    return Lab()


@pytest.mark.parametrize(
    ("offset", "is_wrong"), [(-5400, True), (-8, True), (30, False), (240, False), (18_000, True)]
)
def test_a_sensors_offset_is_found_and_only_a_wrong_clock_is_taken_off_the_delay(lab, offset, is_wrong):
    probe(lab, offset)
    report = lab.report()
    (sensor,) = report.sensors
    assert (sensor.offset_seconds, sensor.clock_is_wrong) == (pytest.approx(offset, abs=0.2), is_wrong)
    assert {one.verdict for one in report.actions} == {"detected"}
    assert report.totals.all.median_seconds_to_detect == pytest.approx(0 if is_wrong else offset, abs=0.2)


def test_an_earlier_run_of_the_same_commands_is_not_taken_for_a_wrong_clock(lab):
    for time in (10, 47, 95, 300):
        lab.run(time - 7200, f"curl http://web1/{time}")
        lab.network(time - 7199.9, f"/{time}")
        lab.run(time, f"curl http://web1/{time}")
    assert lab.verdicts() == ["missed"] * 4


@pytest.mark.parametrize(
    ("offset", "times", "verdict"),
    [
        (-800, (10, 20, 30, 40), "possible"),
        (-800, (10, 300), "possible"),
        (-800, (10, 47, 95, 300), "detected"),
        (-800, (10, 410, 810, 1210), "detected"),
        (-3600, (10, 20, 30, 40), "detected"),
        (-90, (10, 20, 30, 40), "detected"),
    ],
)
def test_a_clock_is_not_surely_wrong_if_an_unrecorded_rehearsal_explains_its_alerts(
    lab, offset, times, verdict
):
    probe(lab, offset, times)
    assert set(lab.verdicts()) == {verdict}


def test_a_delay_that_only_two_actions_show_does_not_rule_out_a_prompt_alert(lab):
    probe(lab, 20, (10, 100))
    lab.run(400, "check web1 24")
    for time in (300, 400.1, 500):
        lab.network(time, port=24)
    report = lab.report()
    assert [one.verdict for one in report.actions] == [*["detected"] * 3, "possible"]
    assert len(report.actions[-1].alerts) == 1


def test_an_action_is_pending_until_it_has_settled_and_the_source_has_caught_up(lab):
    lab.run(10, "curl http://web1/a")
    assert lab.verdicts(now=START.timestamp() + 30) == ["pending"]
    assert lab.verdicts(now=START.timestamp() + 80) == ["missed"]
    lab.events.clear()
    assert lab.verdicts() == ["unknown"]
    lab.network(5, source=USER)
    assert lab.verdicts() == ["pending"]


@pytest.mark.parametrize(
    ("fields", "given", "wait"),
    [
        ({"wazuh": {"rule": {"id": "a"}}}, {}, 180),
        ({"wazuh": {"agent": {"name": "web2"}}}, {}, 180),
        ({"kibana.alert.rule.name": "a"}, {}, 360),
        ({"wazuh": {"rule": {"id": "a"}}}, {"settle_seconds": 60}, 60),
    ],
)
def test_rules_that_run_on_a_schedule_are_waited_for_unless_the_exercise_says_otherwise(
    lab, fields, given, wait
):
    lab.exercise |= given
    lab.run(10, "curl http://web1/a")
    lab.events.append({"@timestamp": at(20), **fields})
    assert lab.verdicts(now=START.timestamp() + 10 + wait - 1) == ["pending"]
    assert lab.verdicts(now=START.timestamp() + 10 + wait + 1) == ["missed"]
