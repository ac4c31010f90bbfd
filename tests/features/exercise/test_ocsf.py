import json
import subprocess
import sys

import pytest
from jsonschema import Draft202012Validator
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from aptl_mcp_common.features.exercise.ocsf import OCSF_VERSION, ocsf_events
from aptl_mcp_common.record.files import record_folder
from support.command import aptl, saved

CALL = {
    "version": 1,
    "time": "2026-01-12T09:30:00.000000Z",
    "call_id": "a",
    "trace_id": "trace",
    "caller": "red-1",
    "server": "kali-red-team",
    "tool": "kali_run_command",
    "target": "kali@localhost:2023",
    "outcome": "ok",
    "exit_code": 0,
    "duration_ms": 1500.4,
}


def call(command, **keys):
    return CALL | {"arguments": {"command": command}} | keys


def write(*calls):
    record_folder().mkdir(exist_ok=True)
    with (record_folder() / "a.jsonl").open("a") as file:
        file.writelines(json.dumps(one) + "\n" for one in calls)


def exported(*flags):
    return [json.loads(line) for line in aptl("audit", "--ocsf", *flags).stdout.splitlines()]


@pytest.fixture(scope="module")
def schema():
    classes = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=OCSF_VERSION))
    return Draft202012Validator(classes.get_class_schema("process_activity", ["security_control"]))


def test_every_kind_of_event_is_valid_ocsf(schema):
    write(
        call("nmap -p 22,80 192.0.2.0/24 | tee out; curl http://[2001:db8::1]/marker"),
        call("ssh me@web1", call_id="b", outcome="running", exit_code=None, session="s", target="a@[::1]:22"),
        call("echo 'ü \x1b", call_id="c", outcome="failed", exit_code=None, target="My Kali"),
        call("$x", call_id="d", outcome="started", exit_code=None, duration_ms=None, target=None),
    )
    events = exported()

    assert len(events) == 6
    for event in events:
        schema.validate(event)
    assert not schema.is_valid(events[0] | {"aptl": events[0]["unmapped"]["aptl"]})


def test_each_piece_has_aptls_fields_and_only_the_last_has_the_result():
    first, last = ocsf_events([call("sudo nmap -p 22,80 -oN 'a;b' 192.0.2.20 2>&1 && false", exit_code=1)])

    assert first["process"]["cmd_line"] == "sudo nmap -p 22,80 -oN 'a;b' 192.0.2.20 2>&1"
    assert (first["time"], first["duration"]) == (1768210201500, 1500)
    assert first["attacks"] == [{"technique": {"uid": "T1046"}, "tactic": {"name": "Discovery"}}]
    assert first["unmapped"] == {
        "aptl": {
            "activity_type": "port_scan",
            "tool": "nmap",
            "tool_name": "kali_run_command",
            "agent_name": "red-1",
        },
        "call_id": "a",
        "dst_endpoint": {"ip": "192.0.2.20", "port": 22, "ports": [22, 80]},
        "file": {"path": "a;b"},
    }
    results = [(one["status"], one.get("status_code"), one["severity_id"]) for one in (first, last)]
    assert results == [("Unknown", None, 2), ("Failure", "1", 3)]


@pytest.mark.parametrize(
    "command",
    [
        "sshpass -p canary ssh -p 2222 me@web1",
        "bash -c \"sshpass -p'canary' ssh -p 2222 web1\"",
        "hydra -l me -p canary -s 2222 ssh://web1",
        "mysql -P 2222 -u me -pcanary",
        "smbclient -p 2222 -U me%canary //web1/share",
        "curl -u me:canary http://web1:2222/",
        "impacket-psexec lab/me:canary@192.0.2.20 -port 2222",
    ],
)
def test_a_password_that_only_its_program_marks_is_left_out(command):
    text = json.dumps(list(ocsf_events([call(command)])))

    assert "ary" not in text
    assert "2222" in json.loads(text)[0]["process"]["cmd_line"]


def test_only_commands_that_ran_are_exported_and_an_exercise_narrows_them_to_red():
    write(
        call("one"),
        call("refused", call_id="b", outcome="refused"),
        call("no shell", call_id="c", tool="wazuh_active_response"),
        call("blue", call_id="d", caller="blue-1"),
        call("late", call_id="e", time="2026-01-12T12:00:00Z"),
    )
    file = saved({"name": "x", "end": "2026-01-12T11:00Z", "red": {"callers": ["red-*"]}})

    assert sorted(one["process"]["cmd_line"] for one in exported()) == ["blue", "late", "one"]
    assert [one["process"]["cmd_line"] for one in exported("--exercise", file)] == ["one"]


def test_the_device_of_an_exec_is_its_container():
    write(call("id", target="kali@docker://aptl-kali"))
    (event,) = exported()
    assert (event["device"]["hostname"], event["process"]["user"]["name"]) == ("aptl-kali", "kali")


def test_following_gives_each_command_once():
    write(call("one", outcome="running"), call("two", call_id="b", outcome="started"))
    command = [sys.executable, "-m", "aptl_mcp_common", "audit", "--follow", "--ocsf"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
        try:
            events = (json.loads(line)["process"]["cmd_line"] for line in follower.stdout)
            assert next(events) == "one"
            write(call("one"), call("two", call_id="b"), call("z", call_id="c", time="2027-01-01T00:00:00Z"))
            assert [next(events), next(events)] == ["two", "z"]
        finally:
            follower.terminate()
