"""What the shipped field maps make of each sensor's records, and an operator's own maps."""

import json
import random
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest

from aptl_mcp_common.errors import UnusableFileError
from aptl_mcp_common.features.exercise.sensors.compiler import compile_reader
from aptl_mcp_common.features.exercise.sensors.conversions import CONVERSIONS
from aptl_mcp_common.features.exercise.sensors.events import Event
from aptl_mcp_common.features.exercise.sensors.fields import FIELDS, OTHER_FIELDS
from aptl_mcp_common.features.exercise.sensors.formats import direct_reader, formats_with, shipped_maps
from aptl_mcp_common.features.exercise.sensors.map_files import FieldMap, check_maps, load_maps
from aptl_mcp_common.features.exercise.sensors.shapes import Shape
from aptl_mcp_common.features.exercise.spellings import WILDCARD
from support import console
from support.command import aptl, saved
from support.debriefing import RED, WEB1, WEB2, Lab
from support.outside import shared_file
from support.pages import BLOCK, examples, page
from support.shared_lab import IDLE_API

TIME = "2026-01-12T09:00:00.500+0000"
SECONDS = datetime(2026, 1, 12, 9, 0, 0, 500_000, UTC).timestamp()
ALERT = {"signature_id": 7, "signature": "seven"}


def read(document, *maps):
    """Return a document's event, which must be the same if the document is decoded straight from a line."""
    event = formats_with(tuple(map(json.dumps, maps))).read(document, "id", "sensor")
    if not maps and document.keys() & {"event_type", "manager"}:
        decode, read_directly = direct_reader()
        line = json.dumps(document).encode()
        assert read_directly(decode(line), line, "id", "sensor") == event
    return event


def wazuh(log=None, **keys):
    alert = {"timestamp": TIME, "agent": {"id": "001", "name": "web1"}, "manager": {"name": "siem"}}
    alert["rule"] = {"id": "1", "level": 5, "description": "one"}
    return alert | ({"full_log": log} if log else {}) | keys


def eve(kind, source=(RED, 40_000), destination=(WEB1, 80), **keys):
    ends = dict(zip(("src_ip", "src_port", "dest_ip", "dest_port"), (*source, *destination), strict=True))
    return {"timestamp": TIME, "event_type": kind} | ends | keys


def windows(provider, code, **data):
    system = {"providerName": f"Microsoft-Windows-{provider}", "eventID": str(code)}
    return wazuh(data={"win": {"system": system, "eventdata": data}})


def ecs(**keys):
    return {"@timestamp": TIME, "ecs": {"version": "8.11.0"}, "agent": {"name": "beat"}} | keys


def audit(*records):
    return " ".join(f"type={kind} msg=audit({SECONDS - 1:.3f}:9): {body}" for kind, body in records)


def assert_has(event, wanted):
    assert {name: getattr(event, name) for name in wanted} == wanted


def kind(category, action="", **fields):
    return {"category": category, "action": action} | fields


def refused(protocol):
    return kind("authentication", "login_failed", source_ip=RED, user_name="bob", network_protocol=protocol)


def execve(**arguments):
    return wazuh(data={"audit": {"execve": arguments}})


def command_line(line):
    return {"process_command_line": line}


FAILED = refused("ssh")
PROBE = kind("network", source_ip=RED, network_protocol="ssh")
SYSLOG_LINES = {
    f"sshd-session[7]: Accepted publickey for bob from {RED} port 5 ssh2": kind(
        "authentication", "login", process_name="sshd", process_pid=7, user_name="bob", source_port=5
    ),
    f"dropbear[7]: Password auth succeeded for 'bob' from {RED}:5": kind(
        "authentication", "login", source_ip=RED
    ),
    f"sshd[7]: Failed password for invalid user bob from {RED} port 5 ssh2": FAILED,
    f"sshd[7]: message repeated 2 times: [ Failed password for bob from {RED} port 5 ssh2]": FAILED,
    f"sshd[7]: pam_unix(sshd:auth): authentication failure; logname= uid=0 euid=0 tty=ssh ruser= "
    f"rhost={RED}  user=bob": FAILED,
    f"sshd[7]: Invalid user x from {WEB2} port 1 from {RED} port 5": {"source_ip": RED},
    f"sshd[7]: Bad protocol version identification 'Accepted x for y from {WEB2}' from {RED} port 5": PROBE,
    f"sshd[7]: Did not receive identification string from {RED} port 5": PROBE,
    f"sshd[7]: banner exchange: Connection from {RED} port 5: invalid format": PROBE,
    f"sshd[7]: Connection reset by {RED} port 5 [preauth]": PROBE,
    f"sshd[7]: Received disconnect from {RED} port 5:11: Bye Bye [preauth]": PROBE,
    "sshd[7]: Unable to negotiate with 2001:db8::1 port 5: no matching": {"source_ip": "2001:db8::1"},
    f"sshd[7]: Disconnected from user bob {RED} port 5": kind("authentication", "logout", user_name="bob"),
    "sudo:   bob : TTY=pts/0 ; PWD=/a b ; USER=root ; COMMAND=/opt/my#040tool 'x ; COMMAND=y'": kind(
        "process",
        "elevation",
        process_command_line="/opt/my tool 'x ; COMMAND=y'",
        process_working_directory="/a b",
        user_name="bob",
        user_target_name="root",
    ),
    "sudo: bob : a password is required ; PWD=/ ; USER=root ; COMMAND=/bin/id": {
        "action": "elevation_failed"
    },
    "sudo: pam_unix(sudo:session): session opened for user root(uid=0) by bob(uid=1000)": kind(
        "authentication", "session_opened", user_name="bob", user_id="1000", user_target_name="root"
    ),
    "su[7]: pam_unix(su-l:session): session closed for user ann": kind(
        "authentication", "session_closed", process_name="su", user_name=None, user_target_name="ann"
    ),
    "su: pam_unix(su:auth): authentication failure; logname= uid=5 ruser=bob rhost=  user=ann": kind(
        "authentication", "elevation_failed", user_name="bob", user_target_name="ann", source_ip=None
    ),
    "su[7]: (to ann) bob on pts/0": kind(
        "authentication", "elevation", user_name="bob", user_target_name="ann"
    ),
    "useradd[7]: new user: name=ann, UID=5": kind("iam", "created", user_target_name="ann"),
    "usermod[7]: add 'ann' to group 'staff'": kind(
        "iam", "changed", user_target_name="ann", group_name="staff"
    ),
    "groupdel[7]: group 'staff' removed": kind("iam", "deleted", group_name="staff"),
    "chpasswd[7]: pam_unix(chpasswd:chauthtok): password changed for ann": kind(
        "iam", "changed", user_target_name="ann"
    ),
    "crontab[7]: (bob) REPLACE (ann)": kind("iam", "changed", user_name="bob", user_target_name="ann"),
    "CRON[7]: (bob) CMD (date > /tmp/(x))": kind("process", process_command_line="date > /tmp/(x)"),
    f"kernel: [1.5] [UFW BLOCK] IN=eth0 OUT= MAC=0 SRC={RED} DST={WEB1} LEN=60 PROTO=TCP SPT=5 DPT=23": kind(
        "network", source_ip=RED, destination_ip=WEB1, destination_port=23, is_blocked=True
    ),
    'sysmon: <Event><System><Provider Name="Linux-Sysmon" Guid="x"/><EventID>1</EventID></System><EventData>'
    '<Data Name="Image">/bin/ls</Data><Data Name="CommandLine">ls &gt; x</Data></EventData></Event>': kind(
        "process", process_name="ls", process_command_line="ls > x"
    ),
    f"vsftpd[7]: pam_unix(vsftpd:auth): authentication failure; logname= uid=0 euid=0 tty=ftp ruser=bob "
    f"rhost={RED} user=bob": refused("ftp"),
    f'vsftpd[7]: [bob] FAIL LOGIN: Client "::ffff:{RED}"': refused("ftp"),
    f"proftpd[7]: web1 (kali[{RED}]) - USER bob (Login failed): Incorrect password": refused("ftp"),
    f"pure-ftpd: (?@{RED}) [WARNING] Authentication failed for user [bob]": refused("ftp"),
    f"xrdp-sesman[7]: pam_unix(xrdp-sesman:auth): authentication failure; logname= uid=0 euid=0 tty=x ruser= "
    f"rhost={RED}  user=bob": refused("rdp"),
    f"mariadbd[7]: 8 [Warning] Access denied for user 'bob'@'{RED}' (using password: YES)": refused("mysql"),
    f"postfix/smtpd[7]: warning: unknown[{RED}]: SASL LOGIN authentication failed: x": refused("smtp")
    | {"user_name": None},
    f"dovecot: imap-login: Disconnected (auth failed, 1 attempts in 2 secs): user=<bob>, method=PLAIN, "
    f"rip={RED}, lip={WEB1}": refused("imap"),
    f"kernel: IN=eth0 OUT=eth1 SRC={RED} DST={WEB2} LEN=60 PROTO=UDP SPT=5 DPT=23": kind(
        "network", destination_ip=WEB2, source_port=5, network_transport="udp", host_names=()
    ),
    "backup[7]: copied /srv/x": kind("", process_name="backup", process_pid=7),
}
REQUEST = kind("web", source_ip=RED, url="/a b?c=1", http_request_method="GET")
OPENED = "arch=c000003e syscall=257 a2={} pid=7 uid=5"
OTHER_LINES = {
    f'{RED} - - [12/Jan/2026:10:00:00 +0100] "GET /a%20b?c=1 HTTP/1.1" 404 1 "-" "curl"': REQUEST,
    f'web1:8080 {RED} - bob [12/Jan/2026:09:00:00 +0000] "GET /\\x22a\\" HTTP/1.1" 404 1': kind(
        "web", url='/"a"', url_domain="web1", destination_port=8080, user_name="bob"
    ),
    f'{WEB2} - - [12/Jan/2026:09:00:00 +0000] "GET / HTTP/1.1" 404 1 "-" "curl" "{RED}, {WEB1}"': kind(
        "web", source_ip=WEB2, forwarded_ips=(RED, WEB1)
    ),
    f"2026/01/12 04:00:00 [error] 7#7: *2 access forbidden by rule, client: {RED}, server: , "
    'request: "GET /a%20b?c=1 HTTP/1.1", host: "web1:81"': REQUEST | {"url_domain": "web1"},
    f"[Mon Jan 12 09:00:00.1 2026] [authz_core:error] [pid 7:tid 8] [client {RED}:5] AH01630: "
    "client denied by server configuration: /var/www/x": kind(
        "web", source_ip=RED, file_path="/var/www/x", process_pid=7, url=None
    ),
    f"[Mon Jan 12 09:00:00.1 2026] [core:info] [pid 7] [client {RED}:5] AH00128: "
    "File does not exist: /var/www/html/a/b, referer: x": kind("web", url="/a/b", source_port=5),
    f"2026-01-12 09:00:00 {WEB1} GET /a%20b c=1 80 - {RED} curl - 404 0 2 0": REQUEST
    | {"host_names": ("web1",)},
    f"01/12/2026-09:00:00.1  [**] [1:7:1] x [**] [Priority: 3] {{TCP}} {WEB1}:21 -> {RED}:40000": kind(
        "network", source_ip=RED, destination_ip=WEB1, destination_port=21, host_names=()
    ),
    audit(
        ("SYSCALL", 'syscall=59 pid=7 exe="/bin/grep"'),
        ("EXECVE", f'argc=3 a0="grep" a1={b"a b".hex()} a2_len=4 a2[0]={b"c".hex()} a2[1]={b"d".hex()}'),
        ("PATH", 'name="/bin/grep" nametype=NORMAL'),
    ): kind("process", process_command_line="grep 'a b' cd", file_path=None, process_pid=7),
    audit(
        ("SYSCALL", OPENED.format(241)),
        ("CWD", 'cwd="/srv"'),
        ("PATH", 'name="../etc/" nametype=PARENT'),
        ("PATH", 'name="../etc/x" nametype=NORMAL'),
        ("PROCTITLE", "proctitle=" + b"tee\0../etc/x".hex()),
    ): kind("file", "changed", file_path="/etc/x", process_command_line="tee ../etc/x"),
    audit(("SYSCALL", OPENED.format(80000)), ("PATH", 'name="/etc/x" nametype=NORMAL')): kind("file", "read"),
    audit(("SYSCALL", "syscall=1"), ("PROCTITLE", f"proctitle={'61' * 128}")): {"process_command_line": None},
    audit(("SYSCALL", "syscall=42"), ("SOCKADDR", "saddr=02000016C0000215")): kind(
        "network", destination_ip=WEB2, destination_port=22
    ),
    audit(("USER_CMD", f"pid=7 uid=5 msg='cwd=\"/\" cmd={b'id -u'.hex()} res=failed'")): kind(
        "process", "elevation_failed", process_command_line="id -u"
    ),
}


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


@pytest.mark.parametrize("name", shipped_maps())
def test_our_maps_are_in_the_operators_language(name):
    FieldMap.model_validate(shipped_maps()[name])
    assert callable(compile_reader(shipped_maps()[name], shipped_maps(), Shape()))


def own(**keys):
    return (
        {"name": "mine", "when": {"at": True}}
        | keys
        | {"fields": {"@timestamp": "at"} | keys.get("fields", {})}
    )


@pytest.mark.parametrize(
    ("pattern", "line", "user"),
    [
        ("for %{user.name} from", "for a from b from c", "a"),
        ("for %{user.name:last} from", "for a from b from c", "a from b"),
        ("%{user.name:word}%( port %{:number}|)", "a port 5", "a"),
        ("%{user.name} %{:ip}", "a 1 b 192.0.2.1", "a 1 b"),
        ('"%{user.name:quoted}"', '"a\\"b" c"', 'a\\"b'),
        ("%(x|(y))%% %{user.name}", "(y)% a.*", "a.*"),
        ("a.c %{user.name}", "abc d", None),
    ],
)
def test_patterns(pattern, line, user):
    assert read({"at": 1768208400, "line": line}, own(then=[{"match": {"line": pattern}}])).user_name == user


def test_a_map_can_read_one_format_inside_another():
    inner = own(fields={"user.name": ["who.nick", "who.name | lower"], "host.name": ["hosts.name", "=x"]})
    outer = {"name": "outer", "at": "body | json", "use": "mine", "fields": {"rule.id": "=by %{$user.name}"}}
    body = {"at": 1768208400500, "who.name": "BOB", "hosts": [{"name": "a"}, {"name": "b"}]}

    event = read({"body": json.dumps(body)}, inner, outer)

    assert_has(event, {"time": SECONDS, "rule_id": "by bob", "host_names": ("a", "b", "x")})
    assert read(body, inner).sensor == "mine"


def test_the_texts_of_a_map_are_never_run():
    code = "'\"\n\\)+__import__('os').abort()#{}"
    field_map = own(
        fields={"user.name": f"={code}", "group.name": code.replace(".", "")}, when={"at": [code, 1768208400]}
    )

    assert read({"at": 1768208400}, field_map).user_name == code


@pytest.mark.parametrize(
    ("field_map", "said"),
    [
        (
            own(fields={"source.ipp": "a"}),
            "fields.source.ipp: there is no field source.ipp. Did you mean source.ip?",
        ),
        (own(fields={"x=1;y": "a"}), "A name of your own begins with _"),
        (own(fields={"message": "$os.system"}), "there is no field os.system"),
        (
            own(then=[{"fields": {"message": "a | rot13"}}]),
            "then.0.fields.message: there is no conversion rot13",
        ),
        (own(fields={"event.kind": "=alarm"}), "should be one of =alert, =event, =metric"),
        (own(feilds={}), "Did you mean fields"),
        (own(use="mine"), "use: should be one of "),
        (own(match={"a": "%{message}%{user.name}"}), "has a placeholder that nothing ends"),
        (own(match={"a": "%(a|b"}), "has a %( without its )"),
        (own(match={"a": "%{message:regex}"}), "should end in one of :ip"),
        (own(name="ecs"), "another map has this name"),
        ({"name": "mine", "fields": {"@timestamp": "at"}}, "when: is missing"),
        ({"name": "mine", "when": {"at": True}}, "sets no @timestamp"),
        ([], "map.json"),
    ],
)
def test_a_faulty_map_is_refused_by_its_key(field_map, said):
    with pytest.raises(UnusableFileError) as raised:
        load_maps([saved(field_map, "map.json")])
    assert said in str(raised.value)


def test_maps_that_multiply_each_other_are_refused():
    maps = [own(name="m0")] + [own(name=f"m{one + 1}", then=[{"use": f"m{one}"}] * 40) for one in range(9)]

    with pytest.raises(UnusableFileError, match="too many parts"):
        check_maps("pack", map(json.dumps, maps))


@pytest.fixture
def zeek():
    """The files of the example in the docs, and an exercise for them."""
    lab = Lab()
    lab.run(100, "curl http://web1/docs")
    lab.run(400, f"ssh bob@{WEB2} true")
    lab.save()
    for _, title, text, _ in BLOCK.findall(page("sensors.md")):
        if title:
            Path(title).write_text(text)


def test_the_example_of_the_docs(zeek):
    (example,) = examples("sensors.md", "console")
    command, _, output = example.removeprefix("$ aptl-mcp ").partition("\n")

    assert output.strip(".\n") in aptl(*command.split()).stdout
    assert "give a field map with --map" in aptl(*command.split()[:-2], code=1).stderr


def test_a_configs_block_names_its_maps(zeek):
    alerts = {"type": "file", "path": "../zeek.json", "maps": ["../zeek-map.json"]}
    Path("configs").mkdir()
    config = saved({"server": {"name": "a", "toolPrefix": "a"}, "alerts": alerts}, "configs/a.json")

    report = json.loads(
        aptl("debrief", "exercise.json", "--record", "record", "--siem", config, "--json").stdout
    )

    assert [one["verdict"] for one in report["actions"]] == ["logged", "detected"]


@pytest.mark.parametrize("command", [("console", "red"), ("serve", "red", "--http", "0", "--console")])
def test_a_server_checks_its_maps_before_it_starts(command):
    assert "map.json: name: " in aptl(*command, "--map", saved({}, "map.json"), code=1).stderr


@pytest.mark.anyio
async def test_the_console_reads_by_a_map(zeek):
    flags = "--state . --exercise exercise.json --alerts zeek.json --map zeek-map.json"
    async with console.command("console", *flags.split()) as client:
        report = json.loads(await client.text("/debrief/download", format="json"))

    assert [one["verdict"] for one in report["actions"]] == ["logged", "detected"]


@pytest.mark.anyio
async def test_the_instructors_tool_reads_by_a_map_with_no_console(zeek, monkeypatch):
    monkeypatch.setenv("APTL_STATE_DIR", str(Path.cwd()))
    token, given = console.add_instructor(), {}
    monkeypatch.setattr("aptl_mcp_common.serving.running.run_server", lambda _, **keys: given.update(keys))
    flags = "--access-file access.json --exercise exercise.json --alerts zeek.json --map zeek-map.json"
    aptl("serve", "red", "--http", "0", *flags.split())
    async with console.served_console(IDLE_API, exercise=given["exercise"]) as served:
        teacher = served.front_end.gate.authenticator.identify(token.encode())
        reply = await served.front_end.runtime.dispatcher.call(
            "instructor_debrief", {"part": "actions"}, teacher
        )

    assert [one["verdict"] for one in json.loads(reply.text)["actions"]] == ["logged", "detected"]


def test_the_docs_list_every_field_and_conversion():
    assert [
        one for one in [*FIELDS, *OTHER_FIELDS, *CONVERSIONS] if f"`{one}`" not in page("sensors.md")
    ] == []
