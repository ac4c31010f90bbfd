"""Records and lines of logs as sensors write them, and the events that are expected of the lines."""

import json
from datetime import UTC, datetime

from aptl_mcp_common.features.exercise.sensors.formats import direct_reader, formats_with
from support.debriefing import RED, WEB1, WEB2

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
