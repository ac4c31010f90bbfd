"""Turns recorded commands into OCSF Process Activity events, in place of APTL's `ocsf.jsonl`.

An event has APTL's fields where that class allows them. The others are under `unmapped`.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import pairwise
from typing import Any, NamedTuple

from aptl_mcp_common.record.reading import Filter, Line
from aptl_mcp_common.redaction.commands import redact_text
from aptl_mcp_common.version import __version__

from .debrief.commands import Command, parse_command, pieces_of
from .debrief.endpoints import Endpoint
from .debrief.hosts import Hosts
from .model import Exercise, RedTeam
from .recognising import action_of, shell_target
from .spellings import WILDCARD, parse_address

OCSF_VERSION = "1.7.0"
Event = dict[str, Any]

_UNKNOWN, _SUCCESS, _FAILURE = (0, "Unknown"), (1, "Success"), (2, "Failure")
_FAILURE_SEVERITY = 3
_MAX_PORTS_LISTED = 1024
_PROCESS_LAUNCH = {
    "category_uid": 1,
    "category_name": "System Activity",
    "class_uid": 1007,
    "class_name": "Process Activity",
    "activity_id": 1,
    "type_uid": 100701,
}
_NO_HOSTS = Hosts(Exercise(name="none", red=RedTeam(callers=["*"])))


class _Activity(NamedTuple):
    """One of APTL's kinds of activity."""

    type: str
    severity_id: int
    technique: str | None = None
    tactic: str | None = None


_OTHER_ACTIVITY = _Activity("process_execution", 1)
_PROGRAMS = {
    _Activity("port_scan", 2, "T1046", "Discovery"): "masscan nmap rustscan unicornscan",
    _Activity("network_connection", 3, "T1095", "Command and Control"): "nc ncat socat",
    _Activity("credential_brute_force", 4, "T1110", "Credential Access"): "crowbar hydra medusa patator",
    _Activity("ssh_login_attempt", 2, "T1021.004", "Lateral Movement"): "plink ssh",
    _Activity("password_cracking", 3, "T1110.002", "Credential Access"): "hashcat john",
    _Activity("credential_dumping", 4, "T1003", "Credential Access"): (
        "getnpusers getuserspns gosecretsdump lsassy mimikatz pypykatz secretsdump"
    ),
    _Activity("web_attack", 3, "T1190", "Initial Access"): "nikto sqlmap wpscan xsstrike",
    _Activity("web_discovery", 2, "T1595.003", "Reconnaissance"): (
        "dirb dirbuster feroxbuster ffuf gobuster wfuzz"
    ),
    _Activity("host_discovery", 2, "T1018", "Discovery"): (
        "arping bloodhound bloodhound-python cme crackmapexec dig dnsenum dnsrecon enum4linux enum4linux-ng "
        "fierce fping host kerbrute ldapsearch nbtscan nslookup nxc rpcclient sharphound smbclient smbmap "
        "tcpdump tshark wafw00f whatweb"
    ),
    _Activity("remote_execution", 4, "T1021", "Lateral Movement"): (
        "atexec dcomexec evil-winrm psexec smbexec wmiexec"
    ),
    _Activity("network_poisoning", 4, "T1557", "Credential Access"): "inveigh mitm6 ntlmrelayx responder",
    _Activity(
        "exploit_framework", 4, "T1059", "Execution"
    ): "cewl msfconsole msfvenom searchsploit setoolkit",
}
"""How APTL classifies programs. The labels are kept as they are, since rules were written against them."""
_ACTIVITIES = {program: activity for activity, programs in _PROGRAMS.items() for program in programs.split()}

_URL = re.compile(r"\b[a-z][a-z0-9]{1,9}://[^\s'\"]++", re.IGNORECASE)
_USER_FLAGS = ("-l", "-u", "-U", "--user", "--username")
_FILE_FLAGS = ("-w", "--wordlist", "-P", "-L", "-o", "--output", "-oN", "-oX", "-oG", "-oA")


def is_of_red(call: Line, exercise: Exercise) -> bool:
    return exercise.teams_of(call.get("caller")) == ["red"]


def calls_of_red(calls: Iterable[Line], exercise: Exercise) -> Iterator[Line]:
    """Yield the calls of the red team that are dated in the exercise, as they come."""
    during = Filter(since=exercise.start, until=exercise.end)
    for call in calls:
        time = datetime.fromisoformat(call["time"]).astimezone()
        if is_of_red(call, exercise) and during.matches(call, time):
            yield call


def ocsf_events(
    calls: Iterable[Line], *, is_following: bool = False, still_running: set[str] | None = None
) -> Iterator[Event]:
    """Yield the events of each command that was run, once, even if its call is given again when it ends.

    While following, a call that has only started is left until it is answered. A caller that passes the calls
    in several parts keeps `still_running`, the ids of those whose end is still to come.
    """
    still_running = set() if still_running is None else still_running
    for call in calls:
        arguments, outcome = call.get("arguments"), call.get("outcome")
        command = arguments.get("command") if isinstance(arguments, dict) else None
        if not (isinstance(command, str) and action_of(call) == "command"):
            continue
        if outcome == "refused" or (outcome == "started" and is_following):
            continue
        if (call_id := str(call["call_id"])) in still_running:
            still_running.remove(call_id)
            continue
        if outcome == "running":
            still_running.add(call_id)
        pieces = pieces_of(redact_text(command))  # a record of format 1 may hold `sshpass -p PASSWORD`
        for number, piece in enumerate(pieces, 1):
            yield _event(call, piece, number, is_last=number == len(pieces))


def _event(call: Line, piece: str, number: int, *, is_last: bool) -> Event:
    """Return the event for one piece of a command line. Only the last piece has the call's result."""
    command = parse_command(piece, _NO_HOSTS)
    program = command.invocations[0].program if command.invocations else ""
    activity = _ACTIVITIES.get(program.removeprefix("impacket-").removesuffix(".py"), _OTHER_ACTIVITY)
    exit_code = call.get("exit_code") if is_last else None
    status_id, status = _status(call) if is_last else _UNKNOWN
    start = round(datetime.fromisoformat(call["time"]).timestamp() * 1000)
    duration = round(call.get("duration_ms") or 0)
    user, host, _ = shell_target(call.get("target")) or ("", str(call.get("target")), False)
    uid = f"{call['call_id']}-{number}"
    attack = {"technique": {"uid": activity.technique}, "tactic": {"name": activity.tactic}}
    aptl = {
        "activity_type": activity.type,
        "tool": program if activity.technique else None,
        "tool_name": call["tool"],
        "agent_name": call.get("caller"),
        "session_id": call.get("session"),
        "exit_code": exit_code,
    }
    return _without_empty_fields(
        {
            "time": start + duration,
            "start_time": start,
            "duration": duration,
            **_PROCESS_LAUNCH,
            "severity_id": max(activity.severity_id, _FAILURE_SEVERITY * ((status_id, status) == _FAILURE)),
            "status_id": status_id,
            "status": status,
            "status_code": None if exit_code is None else str(exit_code),
            "metadata": {
                "version": OCSF_VERSION,
                "product": {"name": "aptl-mcp", "vendor_name": "aptl-mcp", "version": __version__},
                "profiles": ["security_control"],
                "uid": uid,
                "correlation_uid": call.get("trace_id"),
            },
            "actor": {"user": {"name": call.get("caller") or "unknown"}},
            "device": {"type_id": 0, "name": call.get("server"), **_host_fields(host)},
            "process": {"uid": uid, "cmd_line": piece, "user": {"name": user or None}},
            "attacks": [attack] if activity.technique else None,
            "unmapped": {
                "aptl": aptl,
                "call_id": call["call_id"],
                **_target_fields(piece, command, activity),
            },
        }
    )


def _status(call: Line) -> tuple[int, str]:
    if call.get("outcome") in ("failed", "cancelled") or call.get("exit_code"):
        return _FAILURE
    return _SUCCESS if call.get("exit_code") == 0 else _UNKNOWN


def _target_fields(piece: str, command: Command, activity: _Activity) -> Event:
    """Return what the command is aimed at. As in APTL, that is only its first target."""
    arguments = command.invocations[0].arguments if command.invocations and activity.technique else ()
    url = _URL.search(piece)
    fields: Event = {"file": {"path": _value_of(_FILE_FLAGS, arguments)}}
    if endpoint := next((one for one in command.endpoints if one.host), None):
        logins = (one.partition("@")[0] for one in arguments if "@" in one and "://" not in one)
        user = next(logins, None) or _value_of(_USER_FLAGS, arguments) or ""
        is_ssh = activity.type == "ssh_login_attempt"
        protocol = url[0].partition(":")[0].lower() if url else "ssh" if is_ssh else None
        fields |= {
            "dst_endpoint": _endpoint_fields(endpoint),
            "connection_info": {"protocol_name": protocol},
            "http_request": {"url": url[0] if url and protocol in ("http", "https") else None},
            "target_user": None if "://" in user else re.split(f"[:%{WILDCARD}]", user)[0] or None,
        }
    return fields


def _endpoint_fields(endpoint: Endpoint) -> Event:
    fields = {"cidr": endpoint.host} if endpoint.network else _host_fields(endpoint.host or "")
    ranges = endpoint.ports or ()
    if sum(map(len, ranges)) > _MAX_PORTS_LISTED:
        return fields | {"port_range": ",".join(f"{one[0]}-{one[-1]}" for one in ranges if one)}
    ports = [port for one in ranges for port in one]
    return fields | {"port": ports[0] if ports else None, "ports": ports if len(ports) > 1 else None}


def _host_fields(host: str) -> Event:
    return {"ip": str(address)} if (address := parse_address(host)) else {"hostname": host}


def _value_of(flags: tuple[str, ...], arguments: tuple[str, ...]) -> str | None:
    return next((value for flag, value in pairwise(arguments) if flag in flags), None)


def _without_empty_fields(fields: Event) -> Event:
    cleaned = {
        key: _without_empty_fields(one) if isinstance(one, dict) else one for key, one in fields.items()
    }
    return {key: one for key, one in cleaned.items() if one is not None and one != {}}
