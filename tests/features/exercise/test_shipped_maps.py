"""What the shipped field maps make of each sensor's records."""

import json
import random

import msgspec
import pytest

from aptl_mcp_common.features.exercise.sensors.events import Event
from aptl_mcp_common.features.exercise.sensors.formats import formats_with
from aptl_mcp_common.features.exercise.spellings import WILDCARD
from support.debriefing import RED, WEB1, WEB2
from support.outside import shared_file
from support.sensor_records import (
    ALERT,
    FAILED,
    OTHER_LINES,
    SECONDS,
    SYSLOG_LINES,
    TIME,
    assert_has,
    audit,
    command_line,
    ecs,
    eve,
    execve,
    kind,
    read,
    refused,
    wazuh,
    windows,
)


@pytest.mark.parametrize("header", ["Jan 12 14:30:00 web1 ", "2026-01-12T09:00:00.1+00:00 web1 "])
def test_the_lines_of_syslog(header):
    for line, wanted in SYSLOG_LINES.items():
        event = read(wazuh(header + line))
        assert_has(event, wanted | {"message": header + line})
        assert 0 < SECONDS - event.occurred < 1


@pytest.mark.parametrize(("line", "wanted"), OTHER_LINES.items(), ids=range(len(OTHER_LINES)))
def test_the_lines_of_other_logs(line, wanted):
    event = read(wazuh(line))
    assert_has(event, wanted)
    assert 0 < SECONDS - event.occurred <= 1


def test_a_line_from_the_old_year_is_not_put_a_year_ahead():
    event = read(wazuh("Dec 31 23:59:59 web1 x: y", timestamp="2027-01-01T00:00:01+0000"))
    assert (event.time - event.occurred, event.occurred_within) == (2, 1)


ROUTE = {"source_ip": RED, "destination_ip": WEB1, "destination_port": 80}
BACK = {"source": (WEB1, 80), "destination": (RED, 40_000)}
MANAGER = {"id": "000", "name": "siem"}
CHANGE = {"path": "/etc/x", "event": "modified"}
FALCO = {"rule": "Shell", "time": TIME, "hostname": "web1", "tags": ["host", "T1059"]}
FALCO["output_fields"] = {
    "proc.cmdline": "sh -i",
    "proc.name": "sh",
    "user.name": "<NA>",
    "evt.type": "execve",
}
SHELL = kind(
    "process", process_command_line="sh -i", user_name=None, rule_name="Shell", techniques=("T1059",)
)
HIGH = {"source": (WEB1, 8080), "destination": (RED, 20_000)}
ANSWERED = {"source_ip": RED, "source_port": 20_000, "destination_port": 8080, "is_direction_guessed": False}
EARLIER = "2026-01-12T08:59:00.500+0000"
FLOW = {"source": {"ip": RED}, "destination": {"ip": WEB1}, "host": {"name": "web2"}}
HEADERS = {"X-Real-IP": WEB2, "forwarded": 'for="[2001:db8::1]:5";by=x, for=_hidden', "Host": WEB1}
RELAYED = "Jan 12 09:00:00 db x: y"
ZEEK = {"ts": 1768208340.5, "uid": "C1", "id.orig_h": RED, "id.resp_h": WEB1, "id.resp_p": 80}
DOCUMENTS = [
    (wazuh(json.dumps(ZEEK), data=ZEEK), ROUTE),
    (
        ecs(event={"dataset": "netflow.log", "start": EARLIER}, **FLOW),
        {"host_names": (), "time": SECONDS - 60, "is_direction_guessed": True},
    ),
    (ecs(data_stream={"dataset": "panw.panos"}, **FLOW), {"host_names": (), "is_direction_guessed": False}),
    (ecs(event={"dataset": "endpoint.events.network"}, **FLOW), {"host_names": ("web2",)}),
    (
        ecs(event={"kind": "alert", "start": EARLIER}, suricata={"eve": {"event_type": "alert"}}, **FLOW),
        {"time": SECONDS, "occurred": None},
    ),
    (
        eve("alert", alert=ALERT, pkt_src="stream (flow timeout)", flow={"start": EARLIER}),
        {"time": SECONDS, "occurred": SECONDS - 60},
    ),
    (wazuh(RELAYED, location="/var/log/remote/db.log"), {"host_names": ("db",)}),
    (wazuh(RELAYED, location="/var/log/syslog"), {"host_names": ("db", "web1")}),
    (
        wazuh("Jan 12 09:00:00 WEB1.test x: y", location="/var/log/remote/all.log"),
        {"host_names": ("WEB1.test", "web1")},
    ),
    (
        ecs(message=RELAYED, host={"name": "beat"}, log={"source": {"address": f"{WEB2}:514"}}),
        {"host_names": ("db",)},
    ),
    (eve("dns", dns={"answers": [{"rrname": "a"}]}), kind("dns", dns_names=("a",))),
    (ecs(dns={"answers": [{"name": "a"}]}), kind("dns", dns_names=("a",))),
    (ecs(event={"category": "file", "action": ["updated"]}, file={"path": "/x"}), kind("file", "changed")),
    (ecs(event={"action": "added"}, file={"path": "/x"}), kind("file", "created")),
    (ecs(event={"action": "opened-file"}, file={"path": "/x"}), kind("file")),
    (
        ecs(event={"action": "deleted"}, registry={"hive": "HKLM", "key": "a", "value": "b"}),
        kind("registry", "deleted", registry_path="HKLM\\a\\b"),
    ),
    (
        ecs(registry={"path": "HKLM\\a\\b", "value": "b"}),
        kind("registry", "changed", registry_path="HKLM\\a\\b"),
    ),
    (
        eve("http", http={"request_headers": [{"name": key, "value": one} for key, one in HEADERS.items()]}),
        {"forwarded_ips": (WEB2, "2001:db8::1")},
    ),
    (eve("http", http={"x_real_ip": WEB2}), {"forwarded_ips": (WEB2,)}),
    (eve("http", http={"url": "/caf\\xC3\\xA9\\x41"}), {"url": "/café\\x41"}),
    (eve("http", http={"url": "/café".encode().decode("latin-1")}), {"url": "/café"}),
    (eve("http", http={"url": "/café"}), {"url": "/café"}),
    (execve(a3="/x y", a0="grep", a1="-r"), {"summary": "grep -r … '/x y'"}),
    (execve(a0="echo", a1=b"a b".hex().upper(), a2="4000"), command_line(f"echo {WILDCARD} 4000")),
    (execve(**{f"a{one}": "x" for one in range(8)}), command_line("x " * 8 + WILDCARD)),
    (execve(argc="2", a0="echo"), command_line(f"echo {WILDCARD}")),
    (wazuh(audit(("PATH", 'name="/bin/cat" nametype=NORMAL'))), kind("", file_path=None)),
    (ecs(process={"name": "cat", "args": ["/x"]}), command_line("cat /x")),
    (ecs(process={"name": "dash", "args": ["/bin/sh", "x"]}), command_line("/bin/sh x")),
    (ecs(process={"name": "x.py", "args": ["python", "./x.py"]}), command_line("python ./x.py")),
    (windows("Security-Auditing", 4625, logonType="10", targetUserName="bob", ipAddress=RED), refused("rdp")),
    (wazuh(f'Mon Jan 12 09:00:00 2026 [pid 7] [bob] FAIL LOGIN: Client "{RED}"'), refused("ftp")),
    (
        wazuh(
            data={"ts": "1768208340.5", "id": {"orig_h": RED, "resp_h": WEB1, "resp_p": "80"}, "uri": "/a"}
        ),
        ROUTE | {"url": "/a", "host_names": (), "occurred": SECONDS - 60},
    ),
    (
        wazuh(data={"command": "add", "parameters": {"alert": {"data": {"srcip": RED, "url": "/a"}}}}),
        kind("web", source_ip=RED, process_command_line=None),
    ),
    (eve("alert", alert=ALERT, http={"hostname": WEB1}, **HIGH), ANSWERED),
    (eve("alert", alert=ALERT, http={"hostname": "x", "http_port": 8080}, **HIGH), ANSWERED),
    (eve("alert", alert=ALERT, flow={"dest_port": 8080}, **HIGH), ANSWERED),
    (eve("alert", alert=ALERT, **HIGH), {"source_ip": WEB1, "is_direction_guessed": True}),
    (eve("alert", alert=ALERT, http={"hostname": RED}), ROUTE | {"is_direction_guessed": True}),
    (
        eve("alert", alert=ALERT, proto="IPv6-ICMP", icmp_type=128),
        {"network_transport": "icmp", "is_direction_guessed": False},
    ),
    (
        eve("http", proto="TCP", http={"http_method": "post"}),
        {"network_transport": "tcp", "http_request_method": "POST", "source_port": 40_000},
    ),
    (
        wazuh(data={"src_ip": RED, "src_port": "5", "dst_ip": WEB1, "dst_port": "80", "protocol": "17"}),
        ROUTE | {"source_port": 5, "network_transport": "udp"},
    ),
    (eve("alert", alert=ALERT | {"action": "blocked"}), ROUTE | {"rule_id": "7", "is_blocked": True}),
    (eve("alert", alert=ALERT, direction="to_client", **BACK), ROUTE),
    (eve("alert", alert=ALERT, **BACK), ROUTE),
    (eve("fileinfo", (WEB1, 9000), (RED, 2000), http={"http_port": 9000}), {"source_ip": RED}),
    (eve("alert", (RED, 53), (WEB1, 8080), alert=ALERT, flow={"pkts_toclient": 0}), {"source_ip": RED}),
    (
        eve("http", http={"url": "/a", "hostname": "x", "xff": f"{WEB2}, ::1"}),
        {"forwarded_ips": (WEB2, "::1")},
    ),
    (eve("alert", alert=ALERT | {"xff": WEB2}), {"forwarded_ips": (WEB2,)}),
    (
        eve("dns", dns={"queries": [{"rrname": "A.test."}, {"rrname": "b"}]}),
        kind("dns", dns_names=("a.test", "b")),
    ),
    (eve("dns", dns={"type": "answer", "rrname": "a"}, **BACK), ROUTE | {"dns_names": ("a",)}),
    (eve("tls", tls={"sni": "x"}), kind("network", url_domain="x", network_protocol="tls", is_alert=False)),
    (
        eve("flow", flow={"start": "2026-01-12T08:59:00.500+0000"}, app_proto="failed"),
        {"time": SECONDS - 60, "network_protocol": None},
    ),
    (
        wazuh(
            data=eve(
                "alert",
                (RED, "5"),
                (WEB1, "80"),
                alert={"signature_id": "7"},
                timestamp="2026-01-12T08:00:00.500Z",
            )
        ),
        ROUTE | {"rule_id": "7", "sensor": "Wazuh agent web1", "host_names": (), "time": SECONDS},
    ),
    (wazuh(data=eve("http", http={"url": "/a"})), {"rule_id": "1", "is_alert": True, "url": "/a"}),
    (wazuh("x", rule={"id": "1", "level": 2}), {"is_alert": False}),
    (
        wazuh(agent=MANAGER, syscheck=CHANGE),
        kind("file", "changed", file_path="/etc/x", host_names=("siem",)),
    ),
    (wazuh("Jan 12 09:00:00 db x: y", agent=MANAGER, location=WEB2), {"host_names": ("db", WEB2)}),
    (wazuh("y", agent=MANAGER, location=WEB2), {"host_names": (WEB2,)}),
    (
        wazuh(
            syscheck=CHANGE | {"audit": {"process": {"id": "7", "name": "/bin/tee"}, "user": {"name": "bob"}}}
        ),
        {"process_name": "tee", "process_pid": 7, "user_name": "bob"},
    ),
    (
        wazuh(syscheck={"path": "[x64] HKEY_USERS\\a", "value_name": "b"}),
        {"registry_path": "HKEY_USERS\\a\\b"},
    ),
    (wazuh(previous_output=f"Jan 12 09:00:00 web1 sshd[7]: Invalid user bob from {RED}\nmore"), FAILED),
    (wazuh(data={"aws": {"who": ["ann", 5]}, "payload": "x"}), kind("", other_text="ann 5 x")),
    (wazuh(data=FALCO), SHELL),
    (FALCO, SHELL | {"is_alert": True, "host_names": ("web1",), "sensor": "Falco web1"}),
    (
        windows(
            "Sysmon",
            1,
            commandLine='\\"C:\\\\a.exe\\" \\\\\\\\b 2&gt;&amp;1',
            utcTime="2026-01-12 08:00:00.500",
            user="W\\\\bob",
        ),
        kind(
            "process", process_command_line='"C:\\a.exe" \\\\b 2>&1', user_name="bob", occurred=SECONDS - 3600
        ),
    ),
    (windows("Sysmon", 1, commandLine="dir \\\\b\\share"), {"process_command_line": "dir \\\\b\\share"}),
    (windows("Sysmon", 13, targetObject="HKLM\\\\a"), kind("registry", "changed", registry_path="HKLM\\a")),
    (windows("Sysmon", 22, queryName="a.test"), kind("dns", dns_names=("a.test",))),
    (windows("Sysmon", 3, sourceIp=RED, destinationIp=WEB1, destinationPort="80"), ROUTE),
    (windows("Sysmon", 10, targetImage="lsass.exe"), kind("", other_text="lsass.exe")),
    (
        windows("Security-Auditing", 4688, newProcessId="0x10", commandLine="a"),
        kind("process", process_pid=16),
    ),
    (
        windows("Security-Auditing", 4625, targetUserName="bob", ipAddress="-"),
        kind("authentication", "login_failed", source_ip=None),
    ),
    (windows("Security-Auditing", 4624, logonType="3", ipAddress=RED), kind("authentication", "login")),
    (
        windows("Security-Auditing", 4720, targetUserName="ann"),
        kind("iam", "created", user_target_name="ann"),
    ),
    (
        ecs(process={"args": ["ls", "a b"]}, host={"name": "x", "ip": [WEB1]}),
        {"process_command_line": "ls 'a b'", "host_names": ("x", WEB1)},
    ),
    (
        ecs(**{"event.category": ["file"], "event.type": ["deletion"], "file.path": "/x"}),
        kind("file", "deleted"),
    ),
    (ecs(message=f"Invalid user bob from {RED}", process={"name": "sshd"}), FAILED),
    (
        ecs(system={"auth": {"sudo": {"command": "/bin/id"}}}),
        kind("process", "elevation", process_command_line="/bin/id"),
    ),
    (ecs(message=json.dumps(eve("alert", alert=ALERT))), ROUTE | {"is_alert": True, "rule_id": "7"}),
    (
        ecs(
            winlog={
                "provider_name": "Microsoft-Windows-Sysmon",
                "event_id": 1,
                "event_data": {"CommandLine": "a"},
            }
        ),
        kind("process", process_command_line="a"),
    ),
    (
        ecs(**{"kibana.alert.rule.name": "Odd", "kibana.alert.original_time": "2026-01-12T08:55:00.500Z"}),
        {"is_alert": True, "rule_name": "Odd", "occurred": SECONDS - 300},
    ),
    (
        {"@timestamp": TIME, "wazuh": {"agent": {"name": "x"}}, "event": {"kind": "alert"}},
        {"is_alert": False},
    ),
    (
        {
            "_id": "hit",
            "_index": "i",
            "fields": {"timestamp": [TIME], "id": ["own"], "rule.level": [5], "data.srcip": [RED]},
        },
        {"id": "hit", "other_id": "own", "source_ip": RED, "is_alert": True},
    ),
]


@pytest.mark.parametrize(("document", "wanted"), DOCUMENTS, ids=range(len(DOCUMENTS)))
def test_the_documents_of_each_sensor(document, wanted):
    assert_has(read(document), wanted)


def test_statistics_are_recognised_and_are_no_event():
    assert read({"timestamp": TIME, "event_type": "stats", "stats": {}}) is None
    assert read(ecs(data_stream={"type": "metrics"}, process={"command_line": "a"})) is None


@pytest.mark.parametrize(
    "document", [{}, {"time": TIME, "rule": "x"}, {"event_type": "alert"}, wazuh(timestamp="x")]
)
def test_nothing_else_is_guessed_at(document):
    with pytest.raises(ValueError, match=r"No map|no time"):
        read(document)


def test_every_alert_of_a_real_wazuh_is_understood():
    lines = shared_file("data/exercise/wazuh-lab/alerts.json").read_text().splitlines()
    events = [read(json.loads(line)) for line in lines]

    assert all(one.category and not one.other_text and one.host_names == ("web1",) for one in events)
    assert all(0 < one.time - one.occurred < 3.1 for one in events if one.category != "file")


def test_an_event_fits_its_types_whatever_a_document_holds():
    chance, formats = random.Random(1), formats_with(())
    odd = [
        None,
        True,
        -1,
        2**70,
        1e300,
        "",
        "-",
        "x" * 5000,
        [],
        [[1]],
        [None, {}],
        {},
        {"": {"a.b": 1}},
        "9" * 19,
    ]

    def spoilt(value):
        if chance.random() < 0.08:
            return chance.choice(odd)
        if isinstance(value, str) and chance.random() < 0.1:
            return value[: chance.randrange(len(value) + 1)] + value[chance.randrange(len(value) + 1) :]
        return {key: spoilt(one) for key, one in value.items()} if isinstance(value, dict) else value

    documents = [one for one, _ in DOCUMENTS] + [wazuh(line) for line in [*SYSLOG_LINES, *OTHER_LINES]]
    events = []
    for document in documents * 30:
        try:
            events += filter(None, [formats.read(spoilt(document), "id", "sensor")])
        except ValueError:
            continue

    assert len(events) > 1500
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(events), type=list[Event]) == events
    assert (
        max(len(one) for event in events for one in msgspec.structs.astuple(event) if type(one) is str)
        == 4000
    )
