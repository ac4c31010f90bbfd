"""The tools that write and test Wazuh's rules. Each may send more than one request.

The manager accepts a file whose rules it ignores. Only its log tester warns of those, so that is asked too.
"""

import re
import secrets
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from aptl_mcp_common.api.client import HandledCall, ServerClient
from aptl_mcp_common.api.replies import apply_error_rules, with_warning
from aptl_mcp_common.config.expressions import Evaluator
from aptl_mcp_common.config.queries import Query
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.http.responses import Response, shortened
from aptl_mcp_common.tool import CallContext, Reply, Tool
from aptl_mcp_common.validation.schemas import PATTERN_HINT

MAX_MESSAGES = 50
"""The manager keeps only this many of the latest messages from loading its rules."""

_CUSTOM_FOLDER = "etc/rules"
_ABOUT_RULE = re.compile(r"\b[Rr]ule (?:ID )?'?([0-9]{1,9})\b")
_IGNORED = re.compile(r"Rule '[0-9]+' will be ignored")
_DUPLICATED = "(7612)"

_FILE_EXISTS = 1905
_MAX_WARNINGS_SHOWN = 10
_MAX_SESSIONS = 64  # the manager keeps no more than this

_WRITE_ARGUMENTS = {
    "properties": {
        "xml": {
            "type": "string",
            "description": 'Required. <group name="local,"><rule id="100100" level="7">...</rule></group>, '
            "with unused ids from 100000 to 120000.",
        },
        "filename": {
            "type": "string",
            "pattern": r"^[\w-]+\.xml$",
            PATTERN_HINT: "a file name with no folder, such as local_rules.xml",
        },
        "overwrite": {"type": "boolean", "description": "Replace the file and all its rules."},
        "params": {"type": "object", "description": "Raw; rarely needed."},
        "body": {"type": "string", "description": "Alias of xml."},
    }
}
_TEST_ARGUMENTS: dict[str, Any] = {
    "properties": {
        "event": {"type": "string", "description": "The log line."},
        "log_format": {"type": "string", "default": "syslog"},
        "location": {"type": "string", "description": "The line's log source.", "default": "/var/log/syslog"},
        "token": {
            "type": "string",
            "description": "From the last reply, to test rules that count events. Ignores later rule edits.",
        },
    },
    "required": ["event"],
}
_TEST_RESULT = (
    "data.{alert: alert, rule: output.rule.{id: id, level: level, description: description, groups: groups},"
    " decoder: output.decoder.name, fields: output.data, messages: messages, token: token}"
)
_UPLOAD_RULES = Query(url="/rules/files", expect="data.affected_items[0]")
_TEST_RULES = Query(
    url="/logtest", read_only=True, error="data.codemsg == `-1` && [data.messages]", expect="data.output"
)


def create_rule(client: ServerClient) -> list[Tool]:
    """Return the rule writer under the name that the `indexer` server uses."""
    return [_rule_writer("create_rule", "Then call test_log, and restart_manager to load them.", client)]


def create_detection_rule(client: ServerClient) -> list[Tool]:
    """Return the rule writer under the name that the `wazuh` server uses."""
    next_step = "The indexer server tests them (indexer_test_log) and loads them (indexer_restart_manager)."
    return [_rule_writer("create_detection_rule", next_step, client)]


def test_log(client: ServerClient) -> list[Tool]:
    """Return the tool that runs a log line through the manager's rules."""
    description = "Show how the rule files decode and match one log line. Needs no restart; raises no alert."
    return [
        Tool(
            "test_log",
            description,
            _LogTester(client).run,
            arguments=_TEST_ARGUMENTS,
            read_only=True,
            sends=["PUT manager:/logtest"],
        )
    ]


async def validate_configuration(call: HandledCall) -> Reply:
    """Validate the configuration, and warn of rules that the manager ignores without calling it invalid."""
    reply = await call.send()
    try:
        warnings, _ = await loading_warnings(call.client)
    except ToolError as error:
        return with_warning(reply, f"Whether the manager ignores any rule is not known. {error}")
    # The warnings about custom rules come last, as those load last.
    said = call.redact(" ".join(warnings[-_MAX_WARNINGS_SHOWN:]))
    summary = f"Loading the rules gives {len(warnings)} warning(s), so some may not be in force."
    return with_warning(reply, f"{summary} {said}") if warnings else reply


def _rule_writer(name: str, next_step: str, client: ServerClient) -> Tool:
    async def run(arguments: Mapping[str, Any], context: CallContext) -> Reply:
        given = {arguments[key] for key in ("xml", "body") if arguments.get(key, "").strip()}
        if len(given) != 1:
            raise ToolError("Invalid arguments. Give the rules once, as xml.")
        named = {key: arguments[key] for key in ("filename", "overwrite") if key in arguments}
        params = {"filename": _new_filename(), **arguments.get("params", {}), **named}
        response = await _upload(client, params, given.pop())
        reply = {
            "endpoint": f"/rules/files/{params['filename']}",
            "method": "PUT",
            **apply_error_rules([_UPLOAD_RULES], {}, response, is_shaped=True),
            "filename": params["filename"],
            "data": response.data,
        }
        return await _with_verdict(client, reply, params.get("relative_dirname"))

    description = (
        "Write detection rules, to a new file unless filename is given. To change a rule, overwrite its "
        f"file: a second file does not replace it. {next_step}"
    )
    return Tool(
        name, description, run, arguments=_WRITE_ARGUMENTS, sends=["PUT manager:/rules/files/{filename}"]
    )


async def _with_verdict(client: ServerClient, reply: Reply, folder: str | None) -> Reply:
    """Add what the manager makes of the file's rules to the reply, or fail if it ignores them all."""
    filename = reply["filename"]
    try:
        verdict = await verdict_on(client, filename, folder)
    except ToolError as error:
        return with_warning(reply, f"The file was written, but whether its rules load is not known. {error}")
    if verdict.is_all_ignored:
        raise ToolError(
            f"The file was written, but Wazuh ignores it. {verdict.problems} To correct it, write again with "
            f"filename={filename} and overwrite=true.",
            status=reply["status"],
            filename=filename,
            ignored_rules=verdict.ignored,
        )
    ignored = {"ignored_rules": verdict.ignored} if verdict.ignored else {}
    return with_warning({**reply, **ignored}, verdict.problems) if verdict.problems else reply


async def _upload(client: ServerClient, params: dict[str, Any], xml: str) -> Response:
    """Upload a rule file, and send `overwrite` only once the manager has said that the file exists.

    With `overwrite`, the manager keeps a new file whose rules do not load, and every later upload fails.
    """
    put = partial(client.request, "PUT", "/rules/files/{filename}", endpoint="manager", body=xml)
    try:
        return await put(params={**params, "overwrite": None})
    except ToolError as error:
        failure = Evaluator(error.details.get("data"), {}, {}).value_of("data.failed_items[0].error.code")
        if failure != _FILE_EXISTS:
            raise
        if str(params.get("overwrite")).lower() != "true":
            advice = "Set overwrite to replace it, or leave out filename to write a new file."
            raise ToolError(f"{error} {advice}", **error.details) from None
    return await put(params=params)


def _new_filename() -> str:
    """Return a name that sorts last. Files load in name order, and a rule must load after its parents."""
    return f"zzz_rules_{datetime.now(UTC):%Y%m%d_%H%M%S_%f}_{secrets.token_hex(2)}.xml"


class _LogTester:
    """Tests log lines, and closes a caller's earlier sessions when that caller starts a new one.

    Each session holds a copy of the whole ruleset, which the manager would keep for 15 minutes.
    """

    def __init__(self, client: ServerClient) -> None:
        self._client = client
        self._request = partial(client.request, endpoint="manager")
        self._tokens_of: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=_MAX_SESSIONS))

    async def run(self, arguments: Mapping[str, Any], context: CallContext) -> Reply:
        defaults = {name: one.get("default") for name, one in _TEST_ARGUMENTS["properties"].items()}
        body = {
            name: value for name, default in defaults.items() if (value := arguments.get(name) or default)
        }
        if "event" not in body:
            raise ToolError("Invalid arguments. event is required.")
        tokens = self._tokens_of[context.caller]
        if "token" not in body:
            await self._close(tokens)
        response = await self._request("PUT", "/logtest", body=body, read_only=True)
        result = Evaluator(response.data, {}, {})
        # The manager also opens a session if the given token has expired.
        if (token := result.value_of("data.token")) and token != body.get("token"):
            tokens.append(token)
        return {
            "endpoint": f"{self._client.base_url('manager')}/logtest",
            "method": "PUT",
            **apply_error_rules([_TEST_RULES], {}, response, is_shaped=True),
            "data": result.value_of(_TEST_RESULT),
        }

    async def _close(self, tokens: deque[str]) -> None:
        earlier = list(tokens)
        tokens.clear()
        for token in earlier:
            with suppress(ToolError):  # the session then expires by itself
                await self._request("DELETE", "/logtest/sessions/{token}", params={"token": token})


class _Definition(NamedTuple):
    """One place where a rule is defined. Files load in the order of their names, whatever their folder."""

    filename: str
    folder: str
    id: int
    overwrites: bool


class Verdict(NamedTuple):
    """What became of the rules in one file."""

    problems: str
    """What the caller should know, or nothing if every rule loads as it was written."""
    ignored: list[int]
    is_all_ignored: bool


async def loading_warnings(client: ServerClient) -> tuple[list[str], bool]:
    """Load the ruleset in a new test session. Return its warnings, and whether those are all."""
    body = {"event": "aptl-mcp", "log_format": "syslog", "location": "aptl-mcp"}
    response = await client.request("PUT", "/logtest", endpoint="manager", body=body, read_only=True)
    result = Evaluator(response.data, {}, {})
    messages = [str(one) for one in result.value_of("data.messages[*]") or ()]
    if not (token := result.value_of("data.token")):
        raise ToolError(f"The manager opened no test session. {shortened(' '.join(messages))}".rstrip())
    with suppress(ToolError):  # the session then expires by itself
        await client.request(
            "DELETE", "/logtest/sessions/{token}", endpoint="manager", params={"token": token}
        )
    warnings = [one.removeprefix("WARNING: ") for one in messages if one.startswith("WARNING")]
    return warnings, len(messages) < MAX_MESSAGES


async def verdict_on(client: ServerClient, filename: str, folder: str | None) -> Verdict:
    """Tell which rules of a file that was just written will not be in force."""
    warnings, are_all = await loading_warnings(client)
    about: defaultdict[int, list[str]] = defaultdict(list)
    for warning in warnings:
        if found := _ABOUT_RULE.search(warning):
            about[int(found[1])].append(warning)
    problems, ignored, own = [], [], []
    if warnings:
        own = await _definitions(client, filename=filename, relative_dirname=folder or _CUSTOM_FOLDER)
    if doubtful := {one.id: one for one in own if one.id in about}:
        everywhere = await _definitions(client, rule_ids=",".join(map(str, doubtful)))
        for number, rule in doubtful.items():
            rivals = [one for one in everywhere if one.id == number]
            is_ignored, problem = _fate_of(rule, rivals, about[number])
            ignored += [number] * is_ignored
            problems.append(problem)
    if not are_all:
        problems.append(
            f"The manager reports only its last {MAX_MESSAGES} warnings, so more rules may be ignored."
        )
    is_all_ignored = bool(ignored) and len(ignored) == len({one.id for one in own})
    return Verdict(" ".join(filter(None, problems)), ignored, is_all_ignored)


def _fate_of(rule: _Definition, definitions: list[_Definition], warnings: list[str]) -> tuple[bool, str]:
    """Return whether the manager ignores a rule, and what to tell of it.

    A warning names an id but no file. Of the definitions of an id, the first that is valid is loaded,
    so the number of warnings that one was ignored gives its place.
    """
    invalid = [one for one in warnings if _IGNORED.search(one)]
    reasons = shortened(" ".join(dict.fromkeys(one for one in warnings if _DUPLICATED not in one)))
    if rule.overwrites:  # it is no rival of what it replaces
        definitions = [one for one in definitions if one.overwrites]
    else:
        definitions = [one for one in definitions if not one.overwrites]
    ordered = sorted(definitions if rule in definitions else [*definitions, rule])
    places = [place for place, one in enumerate(ordered) if one == rule]
    loaded, later = ordered[len(invalid) :][:1], ordered[len(invalid) + 1 :]
    if places[-1] < len(invalid):
        return True, f"Rule {rule.id} is not in force: {reasons}"
    if not rule.overwrites and loaded != [rule]:
        return True, (
            f"Rule {rule.id} is not in force, as {loaded[0].filename} already has that id. Give it an unused "
            'id, or add overwrite="yes" to the rule to replace that one.'
        )
    if later and not rule.overwrites:
        files = ", ".join(dict.fromkeys(one.filename for one in later))
        return False, f"Only the first rule {rule.id} loads, so the later one in {files} is not in force."
    # Warnings beside those of an invalid definition are most likely that one's too.
    return False, f"Rule {rule.id} loads, but not as written: {reasons}" if reasons and not invalid else ""


async def _definitions(client: ServerClient, **filters: Any) -> list[_Definition]:
    params = {**filters, "status": "enabled", "limit": 100_000}
    response = await client.request("GET", "/rules", endpoint="manager", params=params, read_only=True)
    picks = "data.affected_items[*].[filename, relative_dirname, id, details.overwrite == 'yes']"
    match Evaluator(response.data, {}, {}).value_of(picks):
        case list(rows):
            return [_Definition(str(name), str(folder), *rest) for name, folder, *rest in rows]
    raise ToolError("The manager's list of rules lacks the expected result.")
