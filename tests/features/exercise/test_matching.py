"""Which alert is given to which action, and the verdict that follows."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aptl_mcp_common.features.exercise.debrief.commands import parse_command
from aptl_mcp_common.features.exercise.debrief.hosts import Hosts
from aptl_mcp_common.features.exercise.file import validate_exercise
from support.debriefing import RED, USER, WEB1, WEB2, Lab, at, probe

HOSTS = Hosts(validate_exercise("test", Lab().exercise))


@pytest.fixture
def lab():
    return Lab()


@pytest.mark.parametrize(
    ("command", "alert", "verdict"),
    [
        ("curl -s http://web1/a/b", {"url": "/a/b"}, "detected"),
        ("curl 'http://WEB1.lab.example/a?q=x y'", {"url": "/a?q=x%20y"}, "detected"),
        ("sudo -u bob timeout 5 wget -qO- web1/a", {"url": "/a"}, "detected"),
        ("bash -lc 'curl http://$T:80/a/b'", {"url": "/a/b"}, "detected"),
        ("T=web2; curl http://$T/a", {"url": "/a"}, "missed"),
        ("for i in 1 2; do curl web1/p/$i; done", {"url": "/p/2"}, "detected"),
        ("for i in $(seq 9); do curl web1/p/$i; done", {"url": "/p/7"}, "detected"),
        ("curl 'http://web1/in?password=[hidden]&a=1'", {"url": "/in?password=x&a=1"}, "detected"),
        ("curl -H 'Referer: http://web1/a' http://web2/b", {"url": "/a"}, "missed"),
        ("curl http://web1/a", {"url": "/b"}, "missed"),
        ("curl -sL http://web1/a", {"url": "/b"}, "possible"),
        ("curl http://web1/a?q=1", {"url": "/a?q=2"}, "missed"),
        ("curl http://web1/a", {"url": "/a", "source": USER}, "missed"),
        ("curl http://web1/a", {"url": "/a", "host": WEB2}, "missed"),
        ("curl http://web1:8080/a", {"url": "/a"}, "missed"),
        ("curl http://web1/a", {"url": "/a", "rule": None}, "logged"),
        ("scanner -u http://web1/", {"url": "/any/probe"}, "detected"),
        (f"portcheck {WEB1} 8023", {"port": 8023}, "detected"),
        (f"portcheck {WEB1} 8024", {"port": 8023}, "missed"),
        ("nmap -p22,8000-8100 192.0.2.0/24", {"port": 8023}, "detected"),
        ("nmap -p 22 192.0.2.0/24", {"port": 8023}, "missed"),
        ("nmap 192.0.2.21-30", {"port": 8023}, "missed"),
        ("echo > /dev/tcp/web1/8023", {"port": 8023}, "detected"),
        ("ping -c 1 web1", {"port": 8023}, "missed"),
        ("ping -c 1 web1", {"port": None}, "detected"),
        (f"connect-back {RED} 4444", {"source": WEB1, "host": RED, "port": 4444}, "detected"),
        ("./job.sh", {"url": "/a"}, "possible"),
        ("./job.sh", {"url": "/a", "source": USER}, "missed"),
        ("echo http://web1/a # curl web1/a", {"url": "/a"}, "not_observable"),
        ("cat > job.sh <<EOF\ncurl http://web1/a\nEOF", {"url": "/a"}, "not_observable"),
        ("sleep 2; ls", {"url": "/a"}, "not_observable"),
        ("curl localhost:8000", {"url": "/a"}, "not_observable"),
    ],
)
def test_one_command_and_one_event_at_the_same_time(lab, command, alert, verdict):
    lab.run(10, command)
    lab.network(10.1, **alert)
    assert lab.verdicts() == [verdict]


def test_a_detection_names_its_alert_rule_evidence_and_delay(lab):
    lab.run(10, "curl http://web1/a")
    alert_id = lab.network(35, "/a", action="blocked")
    (action,) = lab.report().actions
    assert (action.seconds_to_detect, action.blocked, action.hosts) == (25, True, ["web1"])
    assert [(rule.id, rule.title, rule.count) for rule in action.rules] == [("1", "rule 1", 1)]
    assert [(one.id, one.evidence) for one in action.alerts] == [(alert_id, "It holds the command's URL")]


@pytest.mark.parametrize(
    ("delay", "settle", "verdict"),
    [(-300, 60, "missed"), (-20, 60, "possible"), (300, 60, "possible"), (300, 400, "detected")],
)
def test_an_alert_at_an_unlikely_time(lab, delay, settle, verdict):
    lab.exercise["settle_seconds"] = settle
    lab.run(400, "curl http://web1/a")
    lab.network(400 + delay, "/a")
    assert lab.verdicts() == [verdict]


def test_a_repeat_gets_the_alert_of_a_new_rule_and_the_first_try_stays_missed(lab):
    lab.run(10, "curl http://web1/a")
    lab.run(11, "curl http://web1/a")
    lab.network(11.1, "/a")
    assert lab.verdicts() == ["missed", "detected"]


@pytest.mark.parametrize(
    ("other", "alerts", "verdict"),
    [("check web1 23", 2, "detected"), ("check web1 23", 1, "possible"), ("nmap web1 -p 23", 2, "possible")],
)
def test_two_agents_at_once(lab, other, alerts, verdict):
    lab.run(10, "check web1 23")
    lab.run(10.05, other, caller="red-2")
    for number in range(alerts):
        lab.network(10.1 + number / 100, port=23)
    assert lab.verdicts() == [verdict, verdict]


def test_a_background_job_keeps_its_alert_from_a_later_command(lab):
    lab.run(10, "(sleep 600; curl http://web1/late) >/dev/null 2>&1 &")
    lab.run(610, "curl http://web1/quiet")
    lab.network(610.1, "/late")
    assert lab.verdicts() == ["detected", "missed"]


def test_a_kind_of_alert_from_before_the_start_counts_only_with_part_of_the_command(lab):
    for time in range(-20, 40, 10):
        lab.network(time + 0.1, "/health")
    lab.run(10, "scanner web1")
    lab.run(20, "curl http://web1/health")
    report = lab.report()
    assert [(one.verdict, one.alerts_at_the_time) for one in report.actions] == [
        ("missed", 1),
        ("detected", 0),
    ]
    assert report.alert_origins == {"baseline": 3, "action": 1}
    assert not report.unmatched_alerts


def test_reds_own_rehearsal_is_not_noise(lab):
    for time in (-100, 10):
        lab.run(time, "check web1 23")
        lab.network(time + 0.1, port=23)
    assert lab.verdicts() == ["detected"]


@pytest.mark.parametrize("is_first", [True, False])
def test_a_round_is_not_credited_with_the_alerts_of_the_next_nor_are_those_its_noise(lab, is_first):
    lab.exercise |= {"start": at(0 if is_first else 20), "end": at(19 if is_first else 40)}
    lab.exercise["red"]["callers"] = ["first" if is_first else "second"]
    lab.run(10, "curl http://web1/a", caller="first")
    lab.run(12, "check web1 23", caller="first")
    lab.network(12.1, port=23)
    lab.run(30, "curl http://web1/a", caller="second")
    lab.run(32, "check web1 23", caller="second")
    lab.network(30.1, "/a")
    lab.network(32.1, port=23)
    assert lab.verdicts() == ["missed" if is_first else "detected", "detected"]


def test_a_monitor_at_reds_address_does_not_hide_a_scan_that_raises_the_same_rule(lab):
    for time in range(-60, 60, 10):
        lab.network(time + 0.1, "/health")
    lab.run(10, "scanner -u http://web1/", duration_ms=15_000)
    probes = [lab.network(11 + number, f"/{number}") for number in range(3)]
    assert [one.id for one in lab.report().actions[0].alerts] == probes


def test_an_alert_that_nothing_tells_from_a_routine_one_is_possible(lab):
    lab.network(-60, port=23)
    lab.network(-60, port=24)
    for time, port in ((10, 23), (20, 25)):
        lab.run(time, f"check web1 {port}")
        lab.network(time + 0.1, port=port)
    assert lab.verdicts() == ["possible", "detected"]


def test_students_with_addresses_of_their_own_each_get_their_own_alert(lab):
    lab.exercise["red"]["addresses"] = {"red-1": [RED], "red-2": ["192.0.2.11"], "red-3": ["192.0.2.12"]}
    for caller in ("red-1", "red-2", "red-3"):
        lab.run(10, "curl http://web1/a", caller=caller)
    second, first = (lab.network(10.1, "/a", source=source) for source in ("192.0.2.11", RED))
    found = {one.caller: (one.verdict, [alert.id for alert in one.alerts]) for one in lab.report().actions}
    assert found == {"red-1": ("detected", [first]), "red-2": ("detected", [second]), "red-3": ("missed", [])}


@pytest.mark.parametrize(
    ("command", "source", "client", "verdict"),
    [
        ("curl http://web1/a", USER, RED, "detected"),
        ("curl http://web1/a", WEB2, USER, "missed"),
        ("curl http://web2/a", WEB2, RED, "detected"),
        ("curl http://web2/a", WEB2, None, "detected"),
        ("curl -x web2:3128 http://web1/a", WEB2, None, "detected"),
        ("curl http://web1/a", WEB2, None, "missed"),
        ("curl -H 'X-Forwarded-For: 192.0.2.50' http://web1/a", RED, USER, "detected"),
        ("curl http://web1/a", "box.example", None, "detected"),
        ("scanner web1", "box.example", None, "possible"),
    ],
)
def test_a_source_that_is_a_proxy_or_a_name(lab, command, source, client, verdict):
    lab.run(10, command)
    lab.network(10.1, "/a", source=source)
    lab.events[-1]["http"] |= {"xff": client} if client else {}
    assert lab.verdicts() == [verdict]


def test_reds_alert_with_no_action_is_listed_and_time_alone_does_not_count(lab):
    lab.run(10, "curl http://web1/a")
    lab.network(10.1, "/b", host=WEB2)
    report = lab.report()
    assert [(one.verdict, one.alerts_at_the_time) for one in report.actions] == [("missed", 1)]
    assert [(one.rule, one.host, one.count) for one in report.unmatched_alerts] == [("1", "web2", 1)]


@pytest.mark.parametrize(
    ("starts", "verdict"),
    [
        ([10, 100, 400], "detected"),
        ([10, 400], "possible"),
        pytest.param([10, 310, 610, 910], "possible", id="in step with a scheduled job"),
        pytest.param([10, 15, 30], "possible", id="during a burst of noise"),
    ],
)
def test_a_script_is_detected_only_if_chance_cannot_explain_that_its_alert_recurs(lab, starts, verdict):
    for start in starts:
        lab.run(start, "./job.sh")
        lab.network(start + 0.1, "/hidden")
    assert lab.verdicts() == [verdict] * len(starts)


def test_periodic_noise_from_red_is_not_credited_to_a_script_that_runs_most_of_the_time(lab):
    for start in (10, 75, 170):
        lab.run(start, "./job.sh", duration_ms=60_000)
    for time in range(12, 230, 20):
        lab.network(time, "/health")
    assert lab.verdicts() == ["possible"] * 3


@pytest.mark.parametrize("other", ["a stray alert", "an alert during a scan", "another rule"])
def test_a_script_is_not_detected_unless_one_rule_fires_with_it_and_never_else(lab, other):
    for start in (10, 100, 400):
        lab.run(start, "./job.sh")
        lab.network(start + 0.1, "/health", rule=start if other == "another rule" else 1)
    if other == "an alert during a scan":
        lab.run(500, "nmap web1", duration_ms=60_000)
    lab.network(510, "/health")
    assert lab.verdicts()[:3] == ["possible"] * 3


@pytest.mark.parametrize(
    ("command", "alert", "verdict"),
    [
        ("ssh web1 sudo cat /etc/motd", {"command": "/usr/bin/cat /etc/motd"}, "detected"),
        ("ssh web1 sudo cat /etc/motd", {"command": "/usr/bin/cat /etc/hosts"}, "missed"),
        ("ssh web1 grep 'a b' ~/notes", {"command": "grep a b /home/bob/notes"}, "detected"),
        ("ssh web1 touch /srv/flag", {"log": "New file /srv/flag", "audit": "odd"}, "detected"),
        ("cat /etc/hosts", {"log": "File '/etc/hosts' modified"}, "not_observable"),
        ("curl http://web1/", {"event_type": "http", "src_ip": RED, "dest_ip": WEB1}, "detected"),
        ("ssh web1 id", {"audit": {"execve": {"a0": "id"}}}, "detected"),
        ("ssh web2 id", {"audit": {"execve": {"a0": "id"}}}, "missed"),
        ("id", {"command": "id"}, "not_observable"),
        ("nmap -sn web2", {"output_fields": {"proc.cmdline": "nmap --privileged -sn web2"}}, "detected"),
        ("nmap -sV web2", {"output_fields": {"proc.cmdline": "nmap --privileged -sn web2"}}, "missed"),
        ("ssh web1 touch /srv/flag", {"log": "File '/srv/flag' added."}, "detected"),
        ("ssh web1 'ls docs'", {"log": "bash: ran ls docs"}, "detected"),
        ("ssh nosuch@web1", {"log": "Invalid user nosuch", "program": "sshd", "srcip": RED}, "detected"),
        ("ssh root@web1", {"log": "sshd[1]: Accepted key", "program": "sshd", "srcip": RED}, "detected"),
        ("curl http://web1/", {"log": "sshd[1]: Failed password", "program": "sshd", "srcip": RED}, "missed"),
        ("scanner web1", {"log": "Disk is nearly full"}, "possible"),
    ],
)
def test_host_alerts(lab, command, alert, verdict):
    lab.run(10, command)
    lab.host(10.1, **alert)
    assert lab.verdicts() == [verdict]


def test_our_own_login_is_not_a_detection(lab):
    lab.run(10, "id", target=f"student@{WEB1}:22")
    lab.host(10.1, "sshd[1]: Accepted publickey for student", program="sshd", srcip=RED, dstuser="student")
    lab.host(10.1, "sshd[1]: session opened for user student", program="sshd", dstuser="student(uid=1000)")
    report = lab.report()
    assert (report.actions[0].verdict, report.alert_origins) == ("missed", {"login": 2})


@pytest.mark.parametrize("target", ["root@docker://web1", "(default)@kubectl://web1.class/nginx"])
def test_a_command_sent_through_exec_runs_on_its_container_and_explains_no_login(lab, target):
    lab.run(10, "ls docs", target=target)
    lab.host(10.1, "bash: ran ls docs")
    lab.host(10.1, "sshd[1]: session opened for user root", program="sshd", dstuser="root(uid=0)")
    report = lab.report()
    assert report.actions[0].verdict == "detected"
    assert "login" not in report.alert_origins


def test_lines_typed_into_a_nested_shell_run_on_its_host(lab):
    lab.call(
        10, "kali_session_command", {"command": "ssh web1"}, session="s", duration_ms=90_000, exit_code=0
    )
    lab.call(15, "kali_session_input", {"text": "[hidden]", "secret": True}, session="s")
    lab.type(20, "whoami")
    lab.host(20.1, command="whoami")
    lab.type(30, "curl http://web2/a")
    lab.network(30.1, "/a", source=WEB1, host=WEB2)
    lab.type(40, "check web2 23")
    lab.network(40.1, source=WEB1, host=WEB2, port=23)
    lab.type(50, "uname -a")
    lab.type(99, "exit")
    lab.call(110, "kali_session_command", {"command": "uname -a"}, session="s", exit_code=0)
    assert lab.verdicts()[2:] == ["detected", "detected", "detected", "missed", *["not_observable"] * 2]


def test_only_reds_calls_that_ran_during_the_exercise_are_graded(lab):
    lab.exercise["blue"]["callers"].append("red-both")
    for fields in ({"caller": "blue-1"}, {"caller": "guest"}, {"caller": "red-both"}, {"outcome": "refused"}):
        lab.run(10, "curl web1", **fields)
    lab.run(-10, "curl web1")
    lab.run(4000, "curl web1")
    lab.run(20, "curl web1", outcome="failed", exit_code=None, error="Connection refused")
    report = lab.report()
    assert [one.verdict for one in report.actions] == ["unknown"]
    assert [one.rpartition(": ")[2] for one in report.warnings] == ["guest.", "red-both."]


@pytest.mark.parametrize(
    ("tool", "fields", "verdict"),
    [
        ("run_command", {"outcome": "failed", "timed_out": True}, "missed"),
        ("run_command", {"outcome": "failed", "error": "it timed out after 9 ms, waiting"}, "unknown"),
        ("run_command", {"outcome": "cancelled"}, "unknown"),
        ("session_input", {"outcome": "failed", "exit_code": 0}, "unknown"),
    ],
)
def test_only_a_command_that_is_known_to_have_run_is_missed(lab, tool, fields, verdict):
    lab.call(10, f"kali_{tool}", {"command": "curl web1", "text": "curl web1"}, **fields)
    assert lab.verdicts() == [verdict]


def test_the_last_step_of_an_earlier_exercise_labels_nothing(lab):
    lab.call(-600, "exercise_set_step", {"technique": "T1110", "note": "Last lesson"})
    lab.run(10, "curl web1")
    assert lab.report().actions[0].step is None


def test_without_reds_addresses_only_content_counts(lab):
    del lab.exercise["red"]["addresses"]
    probe(lab, 0, times=[10])
    assert lab.verdicts() == ["detected", "possible"]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(
        st.sampled_from([*" '\"\\$(){}`;&|<>\n=:/@-*[]", "ssh", "curl", "sh -c", "web1", "http://", "1"])
    )
)
def test_any_text_can_be_read_as_a_command(parts):
    command = parse_command("".join(parts), HOSTS)
    assert all(one.url.startswith("/") for one in command.endpoints if one.url)
