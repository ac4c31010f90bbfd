"""The JMESPath functions that make short rows of OpenSearch's hits and buckets."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from os.path import commonprefix
from typing import Any

from jmespath.functions import signature

from aptl_mcp_common.payloads.replies import to_json
from aptl_mcp_common.redaction.secrets import redact

from .conversions.wazuh import FIELDS_OF, SEVERAL

Row = dict[str, Any]

EXCERPT_LENGTH = 120

_TIMESTAMP = re.compile(r"\w{3} [ \d]\d \d\d:\d\d:\d\d +|[\d/-]{10}[T -]\d\d:\d\d:\d\d\S* +")


@signature({"types": ["object"]})
def bucket_value(bucket: dict[str, Any]) -> Any:
    """Return the value that a bucket of a `terms` aggregation counts, or a list for several fields."""
    key = bucket.get("key_as_string", bucket.get("key"))
    if isinstance(key, str) and key.startswith(SEVERAL):
        with suppress(ValueError, RecursionError):  # a log's own text may start in the same way
            return json.loads(key[1:], strict=False)
    return key


@signature({"types": ["array"]}, {"types": ["expref"]}, {"types": ["expref"]}, {"types": ["array", "null"]})
def rows(hits: list[Any], row_of: Any, log_of: Any, fields: list[str] | None) -> list[Row]:
    """Return a row for each hit: the columns in `fields`, or else all, with excerpts where they are needed.

    Raises:
        ValueError: A hit has no `_source`.
    """
    if not all(isinstance(hit, dict) and isinstance(hit.get("_source"), dict) for hit in hits):
        raise ValueError("a hit has no _source")
    sources = [hit["_source"] for hit in hits]
    rows: list[Row] = [row_of.visit(row_of.expression, source) for source in sources]
    logs = [log_of.visit(log_of.expression, source) for source in sources]
    if fields:
        rows = [
            _chosen(fields, {"_index": hit.get("_index"), "log": log, **row}, hit["_source"])
            for row, log, hit in zip(rows, logs, hits, strict=True)
        ]
    else:
        _add_excerpts(rows, logs)
    return [{"_id": hit.get("_id"), **row} for hit, row in zip(hits, rows, strict=True)]


def _chosen(fields: list[str], row: Row, source: Row) -> Row:
    """Return the named columns. A name that is not a column is looked up in the whole record."""
    values = {name: _looked_up(name, source) if row.get(name) is None else row[name] for name in fields}
    return {name: value for name, value in values.items() if value is not None}


def _looked_up(name: str, source: Row) -> Any:
    values = (_value_at(field.split("."), source) for field in (name, *FIELDS_OF.get(name, ())))
    return next((value for value in values if value is not None), None)


def _value_at(steps: list[str], value: Any) -> Any:
    if not steps:
        return value
    if isinstance(value, list):
        return [found for item in value if (found := _value_at(steps, item)) is not None] or None
    if not isinstance(value, dict):
        return None
    whole = ".".join(steps)  # a decoder may leave the dots in a key
    return value[whole] if whole in value else _value_at(steps[1:], value.get(steps[0]))


def _add_excerpts(rows: list[Row], logs: list[Any]) -> None:
    """Add `log` to each row that differs from another in its time alone."""
    alike = defaultdict(list)
    for row, log in zip(rows, logs, strict=True):
        alike[to_json({**row, "time": None})].append((row, log))
    for group in alike.values():
        if len(group) > 1:
            # Redacted before it is cut, as half a secret would not be recognised.
            lines = [
                (row, _without_timestamp(redact(log))) for row, log in group if log and isinstance(log, str)
            ]
            start = _start_of_excerpts([line for _, line in lines])
            for row, line in lines:
                end = start + EXCERPT_LENGTH
                row["log"] = "…" * (start > 0) + line[start:end] + "…" * (end < len(line))


def _without_timestamp(line: str) -> str:
    stamp = _TIMESTAMP.match(line)
    return line[stamp.end() :] if stamp else line


def _start_of_excerpts(lines: list[str]) -> int:
    """Return 0, unless the lines first differ so late that an excerpt from there would not show it."""
    shared = len(commonprefix(lines))  # noqa: RUF071 - these are not paths
    if len(set(lines)) < 2 or shared <= EXCERPT_LENGTH * 2 // 3:
        return 0
    return max(0, min(shared - EXCERPT_LENGTH // 3, max(map(len, lines)) - EXCERPT_LENGTH))
