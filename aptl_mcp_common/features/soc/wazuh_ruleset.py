"""Finds the rules that Wazuh's manager ignores. It accepts their file, and only its log tester warns."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

from aptl_mcp_common.api.client import ServerClient
from aptl_mcp_common.config.expressions import Evaluator
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.http.responses import shortened

MAX_MESSAGES = 50
"""The manager keeps only this many of the latest messages from loading its rules."""

_CUSTOM_FOLDER = "etc/rules"
_ABOUT_RULE = re.compile(r"\b[Rr]ule (?:ID )?'?([0-9]{1,9})\b")
_IGNORED = re.compile(r"Rule '[0-9]+' will be ignored")
_DUPLICATED = "(7612)"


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
