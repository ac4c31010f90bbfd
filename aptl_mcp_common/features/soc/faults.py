"""Finds the faults that OpenSearch, Wazuh's manager, MISP and Shuffle report inside a 2xx response.

Each service is known by the keys of its response, so that a lab's own config needs no rule for them.

A pattern leaves OpenSearch's closed indices out of a search without a word. A search that asks for them too
costs no more, and is refused if there is one. Only then is it sent again.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

from aptl_mcp_common.errors import ToolError

_NO_RESTART = (
    "The manager was not restarted, and waiting will not help: wazuh-execd takes no commands, as active "
    "response is disabled in the manager's ossec.conf or that daemon has stopped. The operator restarts it "
    "with `/var/ossec/bin/wazuh-control restart`, and sets <disabled>no</disabled> in <active-response>."
)
_KEYS_OF_SHUFFLES_REFUSAL = {"reason", "details"}
_MANAGER_ADVICE = {
    1017: "If the manager is restarting, which takes up to 90 seconds, try again after that. If this lasts, "
    "the operator should read /var/ossec/logs/ossec.log.",
    1901: _NO_RESTART,
    1902: _NO_RESTART,
    3021: "The manager gave up waiting, but the work may still finish. Check that before you repeat it.",
}

WITH_CLOSED = {"expand_wildcards": "open,closed"}
ONLY_OPEN = {"expand_wildcards": "open"}

_DAY = re.compile(r"\d{4}\.\d\d\.\d\d\Z")


def shuffle_failure(data: Any) -> list[Any]:
    match data:
        # With any other key, this could be a record of something else that failed, such as a job.
        case {"success": False, **others} if others.keys() <= _KEYS_OF_SHUFFLES_REFUSAL:
            return [others.get("reason")]
    return []


def misp_failure(data: Any) -> list[Any]:
    match data:
        case {"saved": False, "errors": errors}:
            return [data.get("message"), errors]
    return []


def misp_gaps(data: Any) -> list[Any]:
    match data:
        case {"Attribute": dict() | list(), "errors": errors} if errors:
            return ["MISP did not save some of the attributes:", errors]
    return []


def gaps_in_search(data: Any) -> Iterator[str]:
    """Yield the reasons why OpenSearch's answer to a search or a count does not cover all its records."""
    if not isinstance(data, dict):
        return
    if "took" in data and isinstance(answers := data.get("responses"), list):
        for answer in answers:
            yield from gaps_in_search(answer)
    # The answer to a write also has `_shards`, where one that is missing is only a replica.
    if not (isinstance(data.get("hits"), dict) or ("count" in data and "_shards" in data)):
        return
    if data.get("timed_out") is True or data.get("terminated_early") is True:
        yield "The search timed out or was cut short, so results are missing. Narrow it and try again"
    match data.get("_shards"):
        case {"failed": int(failed), **others} if failed:
            yield "Some shards failed, so results are missing:"
            match others.get("failures"):
                case [{"reason": {"reason": str(reason)}}, *_]:
                    yield reason
        # A shard that no node holds, as after a restart, is counted as neither successful nor failed.
        case {"total": int(total), "successful": int(answered)} if answered < total:
            yield (
                f"Only {answered} of {total} shards answered, so results are missing. After a restart of the "
                "indexer, try again in a minute. If this lasts, the operator should check /_cluster/health"
            )
    match data.get("_clusters"):
        case {"skipped": int(skipped)} if skipped:
            yield "A remote cluster did not answer, so results are missing"


def _manager_reasons(data: Any, outcome: int) -> list[Any]:
    match data:
        case {"error": int(code), "data": {"affected_items": list(), "failed_items": list(failed)}}:
            errors = (one["error"] for one in failed if isinstance(one, dict) and "error" in one)
            reasons = [
                [one.get("message"), one.get("remediation")] for one in errors if isinstance(one, dict)
            ]
            return [data.get("message"), *reasons] if code == outcome else []
    return []


manager_failure = partial(_manager_reasons, outcome=1)
manager_gaps = partial(_manager_reasons, outcome=2)


def manager_advice(status: int, data: Any) -> str:
    """Return the next step after an error 500 of Wazuh's manager, if its cause is known."""
    match status, data:
        case 500, {"title": str(), "error": int(code)}:
            return _MANAGER_ADVICE.get(code, "")
    return ""


def without_closed(params: dict[str, Any], error: ToolError) -> tuple[dict[str, Any], str] | None:
    """Return the parameters to search again with, and a warning, if a closed index is why a search failed."""
    if WITH_CLOSED.items() <= params.items() and (closed := closed_index_in(error)):
        return params | ONLY_OPEN, closed_index_warning(closed)
    return None


def closed_index_in(error: ToolError) -> str | None:
    """Return the name of the closed index for which a search was refused, if that was the reason."""
    match error.details.get("data"):
        case {"error": {"type": "index_closed_exception", "index": str(name)}}:
            return name
    return None


def closed_index_warning(name: str) -> str:
    return (
        f"The index {name[:255]} is closed, and others may be, so results from there are missing. "
        "The operator opens one with POST /INDEX/_open."
    )


def closed_during(resolved: Any, since: float, until: float) -> Iterator[str]:
    """Yield the closed indices, in an answer of `/_resolve/index`, that may have records of a period.

    One that is named after a day has the records from that day until the next index begins.
    """
    first, last = (f"{datetime.fromtimestamp(moment, UTC):%Y.%m.%d}" for moment in (since, until))
    dated = [(one, _DAY.search(one["name"])) for one in resolved["indices"]]
    for index, day in dated:
        if "closed" not in index["attributes"]:
            continue
        series = _DAY.sub("", index["name"])
        days = (other[0] for _, other in dated if other and other.string[: other.start()] == series)
        if not day or (day[0] <= last and not any(day[0] < other <= first for other in days)):
            yield index["name"]
