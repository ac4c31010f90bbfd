"""Writes a record and alerts by hand, and debriefs them. Times are seconds from the exercise's start."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from aptl_mcp_common.features.exercise.debrief.build import build_report
from aptl_mcp_common.features.exercise.file import load_exercise
from aptl_mcp_common.features.exercise.sensors.sources import file_source

START = datetime(2026, 1, 12, 9, tzinfo=UTC)
RED, WEB1, WEB2, USER = "192.0.2.10", "192.0.2.20", "192.0.2.21", "192.0.2.50"


def at(seconds):
    return (START + timedelta(seconds=seconds)).isoformat()


def write_lines(path, lines):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(json.dumps(line) + "\n" for line in lines))


class Lab:
    """An exercise in the working folder. Its alerts end with a routine one, so that nothing is pending."""

    ARGUMENTS = ("debrief", "exercise.json", "--record", "record", "--alerts", "alerts.json")

    def __init__(self):
        self.exercise = {
            "name": "week-3",
            "start": at(0),
            "end": at(3600),
            "red": {"callers": ["red-*"], "addresses": [RED]},
            "blue": {"callers": ["blue-*"]},
            "hosts": {"web1": [WEB1], "web2": [WEB2]},
        }
        self.calls, self.events = [], []
        self.network(20_000, source=USER, rule=99)

    def call(self, time, tool, arguments, **fields):
        call = {"version": 1, "time": at(time), "call_id": f"call-{len(self.calls)}", "caller": "red-1"}
        call |= {"tool": tool, "target": "kali@127.0.0.1:2222", "outcome": "ok", "duration_ms": 200}
        self.calls.append(call | {"arguments": arguments} | fields)
        return call["call_id"]

    def run(self, time, command, **fields):
        return self.call(time, "kali_run_command", {"command": command}, **{"exit_code": 0} | fields)

    def type(self, time, text):
        return self.call(time, "kali_session_input", {"text": text}, session="s")

    def network(self, time, url=None, *, source=RED, host=WEB1, port=80, rule=1, **alert):
        """Add an alert of Suricata, or only a log record if `rule` is None. Return its id."""
        event = {"timestamp": at(time), "event_type": "alert" if rule else "http", "src_ip": source}
        event |= {"dest_ip": host, "dest_port": port} | ({"http": {"url": url}} if url else {})
        if rule:
            event["alert"] = {"signature_id": rule, "signature": f"rule {rule}", **alert}
        self.events.append(event)
        return f"alerts.json:{len(self.events)}"

    def host(self, time, log="", *, agent="web1", rule=5000, program=None, **data):
        """Add an alert of Wazuh, and return its id."""
        event = {"@timestamp": at(time), "id": f"id-{len(self.events)}", "agent": {"name": agent}}
        event |= {"rule": {"id": str(rule), "level": 5, "description": f"rule {rule}"}, "full_log": log}
        self.events.append(event | {"data": data, "predecoder": {"program_name": program}})
        return event["id"]

    def syslog(self, time, line, *, delay=1, rule=None, whole_seconds=False, **data):
        """Add Wazuh's alert on a line of web1's syslog, such as `sshd[7]: ...`, and return its id."""
        stamp = f"{START + timedelta(seconds=time):%b %d %H:%M:%S}" if whole_seconds else at(time)
        program, _, text = line.partition(": ")
        rule = rule or " ".join(text.split()[:3])
        return self.host(
            time + delay, f"{stamp} web1 {line}", rule=rule, program=program.partition("[")[0], **data
        )

    def login(self, time, user, *, pid, source=RED, seconds=0.1, **how):
        """Add the three alerts of an SSH session on web1, and return their ids."""
        pam = f"sshd[{pid}]: pam_unix(sshd:session): session"
        accepted = f"sshd[{pid}]: Accepted publickey for {user} from {source} port 50000 ssh2"
        return [
            self.syslog(time, accepted, srcip=source, dstuser=user, **how),
            self.syslog(time + 0.003, f"{pam} opened for user {user}(uid=1000) by (uid=0)", **how),
            self.syslog(time + seconds, f"{pam} closed for user {user}", **how),
        ]

    def sudo(self, time, user, command, *, uid=1000, **how):
        """Add the three alerts of a run of sudo on web1, and return their ids."""
        pam = "sudo: pam_unix(sudo:session): session"
        line = f"sudo: {user} : PWD=/home/{user} ; USER=root ; COMMAND={command}"
        return [
            self.syslog(time, line, **{"rule": "sudo"} | how),
            self.syslog(time + 0.001, f"{pam} opened for user root(uid=0) by (uid={uid})", **how),
            self.syslog(time + 0.005, f"{pam} closed for user root", **how),
        ]

    def file(self, time, path, change="modified"):
        """Add an alert of web1's file integrity monitor, and return its id."""
        alert_id = self.host(time, f"File '{path}' {change}", rule=change)
        self.events[-1] |= {"syscheck": {"path": path, "event": change}, "location": "syscheck"}
        return alert_id

    def save(self):
        Path("exercise.json").write_text(json.dumps(self.exercise))
        write_lines("record/calls.jsonl", self.calls)
        write_lines("alerts.json", self.events)

    def report(self, sources=None, **options):
        self.save()
        sources = sources or [file_source(Path("alerts.json"))]
        return build_report(load_exercise(Path("exercise.json")), Path("record"), sources, **options)

    def verdicts(self, sources=None, **options):
        return [action.verdict for action in self.report(sources, **options).actions]


def probe(lab, offset, times=(10, 47, 95, 300)):
    """Add requests and a port probe, with their alerts from a sensor whose clock is off by `offset`."""
    for time in times:
        lab.run(time, f"curl http://web1/{time}")
        lab.network(time + offset + 0.1, f"/{time}")
    lab.run(200, "check web1 23")
    lab.network(200.1 + offset, port=23)
