"""Turns the records of Wazuh and Suricata into one kind of event."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from ..entries import technique_id
from ..spellings import decode_url, parse_address
from .events import WAZUH_SENSOR, Event

MIN_ALERT_LEVEL = 3
"""Wazuh only logs an event whose rule has a lower level."""

_MAX_TEXT_LENGTH = 2000
_WRONG_SHAPE = (AttributeError, LookupError, TypeError, OverflowError)
_MANAGER_ID = "000"
_NOTHING: Mapping[str, Any] = {}
_LOGIN_PROGRAMS = ("sshd", "dropbear", "systemd-logind")
_LOGIN_FAILURE = re.compile(r"fail|invalid|denied|illegal", re.IGNORECASE)
_SUDO_COMMAND = re.compile(r"\bCOMMAND=(.+)")
_FALCO_CONNECTION = re.compile(r"(.+):\d+->(.+):(\d+)")


def parse_event(record: Any, fallback_id: str, eve_sensor: str) -> Event:
    """Return the event in a Wazuh alert, an EVE record, or a search hit that holds either.

    Raises:
        ValueError: The record is of neither kind, or has no time.
    """
    try:
        document = record.get("_source", record)
        if "event_type" in document:
            return _from_eve(document, str(record.get("_id", fallback_id)), eve_sensor)
        if "rule" in document or "agent" in document:
            try:
                return _from_wazuh(document, record.get("_id"), fallback_id)
            except (*_WRONG_SHAPE, ValueError):  # `data` has whatever shape the monitored program gave it
                return _from_wazuh(document | {"data": {}}, record.get("_id"), fallback_id)
    except _WRONG_SHAPE as error:
        raise ValueError("A field is missing or has the wrong type.") from error
    raise ValueError("It is neither a Wazuh alert nor an EVE record.")


def _from_eve(eve: Mapping[str, Any], event_id: str, sensor: str, time: float | None = None) -> Event:
    kind, get = eve["event_type"], eve.get
    alert, flow, http = get("alert", _NOTHING), get("flow", _NOTHING), get("http", _NOTHING)
    if kind == "flow" and "start" in flow:  # it is written only once the flow has timed out
        start = _seconds(flow["start"])
        time = start if time is None else time - (_seconds(get("timestamp") or flow["start"]) - start)
    source, destination, port = get("src_ip"), get("dest_ip"), get("dest_port")
    if get("direction") == "to_client":  # the alert is about a response
        source, destination, port = destination, source, flow.get("dest_port")
    name, url = http.get("hostname") or get("tls", _NOTHING).get("sni"), http.get("url")
    return Event(
        id=event_id,
        time=_seconds(eve["timestamp"]) if time is None else time,
        sensor=f"Suricata {eve['host']}" if "host" in eve else sensor,
        is_alert=kind == "alert",
        rule_id=str(alert.get("signature_id", kind)),
        rule_name=str(alert.get("signature") or f"{kind} record"),
        source_ip=_text(source),
        destination_ip=_text(destination),
        destination_port=_port(port),
        host_names=(str(name),) if name else (),
        url=decode_url(url[:_MAX_TEXT_LENGTH]) if url else None,
        techniques=_techniques(alert.get("metadata", _NOTHING).get("mitre_technique_id")),
        is_blocked=alert.get("action") == "blocked",
    )


def _from_wazuh(alert: Mapping[str, Any], index_id: str | None, fallback_id: str) -> Event:
    rule, agent, data = alert.get("rule", _NOTHING), alert.get("agent", _NOTHING), alert.get("data", _NOTHING)
    own_id = _text(alert.get("id"))
    event_id = str(index_id or own_id or fallback_id)
    time = _seconds(alert.get("@timestamp") or alert["timestamp"])
    sensor = f"{WAZUH_SENSOR}{agent.get('name', 'unknown')}"
    techniques = _techniques(rule.get("mitre", _NOTHING).get("id"))
    is_alert = bool(rule) and int(rule.get("level", MIN_ALERT_LEVEL)) >= MIN_ALERT_LEVEL
    if "event_type" in data and "src_ip" in data:
        event = _from_eve(data, event_id, sensor, time)
        if is_alert and "alert" not in data:  # a rule of Wazuh's own, on what Suricata only logged
            event = replace(
                event, is_alert=True, rule_id=str(rule.get("id")), rule_name=str(rule.get("description"))
            )
        return replace(event, sensor=sensor, techniques=event.techniques or techniques, other_id=own_id)

    text = str(alert.get("full_log", ""))[:_MAX_TEXT_LENGTH]
    predecoder, windows = (
        alert.get("predecoder", _NOTHING),
        data.get("win", _NOTHING).get("eventdata", _NOTHING),
    )
    falco = data.get("output_fields", _NOTHING)
    source = data.get("srcip") or data.get("src_ip") or windows.get("ipAddress") or windows.get("sourceIp")
    destination = data.get("dstip") or data.get("dest_ip") or windows.get("destinationIp")
    port = data.get("dstport") or data.get("dest_port") or windows.get("destinationPort")
    if connection := falco and _FALCO_CONNECTION.fullmatch(_falco_field(falco, "fd", "name")[:100]):
        source, destination, port = connection.groups()
    command = _command_in(data, windows, text)
    program = str(predecoder.get("program_name") or alert.get("decoder", _NOTHING).get("name") or "")
    is_sshd = program.startswith(_LOGIN_PROGRAMS) or (command or "").startswith(_LOGIN_PROGRAMS)
    user = str(data.get("dstuser") or data.get("srcuser") or windows.get("targetUserName") or "")
    file = (
        alert.get("syscheck", _NOTHING).get("path")
        or data.get("audit", _NOTHING).get("file", _NOTHING).get("name")
        or windows.get("targetFilename")
    )
    # The manager reports the logs that it is sent, so its own name says nothing about where they are from.
    reporter = () if agent.get("id") == _MANAGER_ID else (agent.get("name"), agent.get("ip"))
    sender = alert.get("location") if parse_address(str(alert.get("location"))) else None
    url = data.get("url")
    return Event(
        id=event_id,
        time=time,
        sensor=sensor,
        is_alert=is_alert,
        rule_id=str(rule.get("id") or program or "log"),
        rule_name=str((falco and data.get("rule")) or rule.get("description") or "log record")[:200],
        message=text,
        source_ip=_address(source),
        destination_ip=_address(destination),
        destination_port=_port(port),
        host_names=tuple(map(str, filter(None, (predecoder.get("hostname"), sender, *reporter)))),
        url=decode_url(url[:_MAX_TEXT_LENGTH]) if url else None,
        process_command_line=command,
        user_name=user.partition("(")[0] or None,
        file_path=_text(file),
        techniques=techniques or (_techniques(data.get("tags")) if falco else ()),
        action="login" if is_sshd and not _LOGIN_FAILURE.search(text) else "",
        other_id=own_id,
    )


def _command_in(data: Mapping[str, Any], windows: Mapping[str, Any], text: str) -> str | None:
    """Return the command line that sudo, auditd, Falco or Sysmon reported."""
    execve = data.get("audit", _NOTHING).get("execve")
    command = (
        (execve and " ".join(str(execve.get(f"a{position}", "")) for position in range(len(execve))))
        or data.get("command")
        or windows.get("commandLine")
        or ("output_fields" in data and _falco_field(data["output_fields"], "proc", "cmdline"))
    )
    if not command and "COMMAND=" in text and "url" not in data and (logged := _SUDO_COMMAND.search(text)):
        command = logged[1]
    return str(command).strip()[:_MAX_TEXT_LENGTH] if command else None


def _falco_field(fields: Mapping[str, Any], group: str, name: str) -> str:
    """Falco writes `proc.name` as one key, which Wazuh may turn into nested ones."""
    return str(fields.get(f"{group}.{name}") or fields.get(group, _NOTHING).get(name) or "")


def _seconds(stamp: str) -> float:
    moment = datetime.fromisoformat(stamp)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _text(value: object) -> str | None:
    return str(value) if value else None


def _address(value: object) -> str | None:
    """Some of Wazuh's decoders leave the port on an address, and Windows writes `-` for none."""
    if not value or value == "-":
        return None
    text = str(value)
    return text.partition(":")[0] if text.count(":") == 1 else text


def _port(value: object) -> int | None:
    if value is None or type(value) is int:
        return value
    return int(text) if (text := str(value)).isdecimal() else None


def _techniques(labels: Any) -> tuple[str, ...]:
    if not labels:
        return ()
    listed = [labels] if isinstance(labels, str) else labels
    return tuple(filter(None, (technique_id(str(label)[:40].replace("_", ".")) for label in listed)))
