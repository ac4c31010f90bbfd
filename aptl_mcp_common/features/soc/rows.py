"""The JMESPath functions that make short rows of OpenSearch's hits and buckets."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from os.path import commonprefix
from typing import Any

from jmespath.functions import signature

from aptl_mcp_common.payloads.replies import reply_json
from aptl_mcp_common.redaction.secrets import redact

from .conversions.wazuh import SEVERAL
from .versions import version_of_record

Row = dict[str, Any]

EXCERPT_LENGTH = 120

_FEW_RECORDS = 8  # for fewer, to set up the columns costs more than it saves
_TIMESTAMP = re.compile(r"\w{3} [ \d]\d \d\d:\d\d:\d\d +|[\d/-]{10}[T -]\d\d:\d\d:\d\d\S* +")


@signature({"types": ["object"]})
def bucket_value(bucket: dict[str, Any]) -> Any:
    """Return the value that a bucket of a `terms` aggregation counts, or a list for several fields."""
    key = bucket.get("key_as_string", bucket.get("key"))
    if isinstance(key, str) and key.startswith(SEVERAL):
        with suppress(ValueError, RecursionError):  # a log's own text may start in the same way
            return json.loads(key[1:], strict=False)
    return key


@signature({"types": []})
def parse_json(line: Any) -> Any:
    """Return the value of a log line that is JSON, or `None` for anything else."""
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(line, parse_constant=str)
    return None


@signature({"types": ["array"]}, {"types": ["expref"]}, {"types": ["expref"]}, {"types": ["array", "null"]})
def rows(hits: list[Any], row_of: Any, log_of: Any, fields: list[str] | None) -> list[Row]:
    """Return a row for each hit: the columns in `fields`, or else all, with excerpts where they are needed.

    Raises:
        ValueError: A hit has no `_source`.
    """
    if not all(isinstance(hit, dict) and isinstance(hit.get("_source"), dict) for hit in hits):
        raise ValueError("a hit has no _source")
    columns = _Columns([hit["_source"] for hit in hits], row_of.visit)
    rows, logs = columns.of(row_of.expression), columns.of(log_of.expression)
    if fields:
        rows = [
            _chosen(fields, {"_index": hit.get("_index"), "log": log, **row}, hit["_source"])
            for row, log, hit in zip(rows, logs, hits, strict=True)
        ]
    elif len(rows) > 1:
        _add_excerpts(rows, logs)
    return [{"_id": hit.get("_id"), **row} for hit, row in zip(hits, rows, strict=True)]


class _Columns:
    """Evaluates an expression on all records at once.

    A row looks for each value in the fields of many decoders, which a page mostly lacks. This way, a field
    such as `data.win` is looked up once for each record, and nothing below it if no record has it.
    """

    def __init__(self, records: list[Row], visit: Callable[[Any, Any], Any]) -> None:
        self._records = records
        self._visit = visit
        self._absent = [None] * len(records)
        self._by_path: dict[tuple[str, ...], list[Any]] = {(): records}

    def of(self, node: Any) -> list[Any]:
        """Return the value of a node of an expression for each record."""
        kind, children = node["type"], node["children"]
        if len(self._records) >= _FEW_RECORDS:
            if node["path"]:
                return self._at(node["path"])
            if kind == "or_expression":
                return self._either(self.of(children[0]), children[1])
            if kind == "multi_select_dict":
                return self._objects(children)
        return [self._visit(node, record) for record in self._records]

    def _objects(self, pairs: list[Any]) -> list[Row]:
        objects: list[Row] = [{} for _ in self._records]
        for pair in pairs:
            name, column = pair["value"], self.of(pair["children"][0])
            for one, value in zip(objects, column, strict=True):
                if value is not None:
                    one[name] = value
        return objects

    def _either(self, firsts: list[Any], second: Any) -> list[Any]:
        if firsts is self._absent:
            return self.of(second)
        return [
            # JMESPath takes 0 for true.
            first if first or (first == 0 and first is not False) else self._visit(second, record)
            for first, record in zip(firsts, self._records, strict=True)
        ]

    def _at(self, path: tuple[str, ...]) -> list[Any]:
        if path not in self._by_path:
            name, column = path[-1], self._at(path[:-1])
            if column is not self._absent:
                column = [one.get(name) if isinstance(one, dict) else None for one in column]
            self._by_path[path] = self._absent if column == self._absent else column
        return self._by_path[path]


def _chosen(fields: list[str], row: Row, source: Row) -> Row:
    """Return the named columns. A name that is not a column is looked up in the whole record."""
    values = {name: _looked_up(name, source) if row.get(name) is None else row[name] for name in fields}
    return {name: value for name, value in values.items() if value is not None}


def _looked_up(name: str, source: Row) -> Any:
    fields = version_of_record(source).fields.get(name, ())
    values = (_value_at(field.split("."), source) for field in (name, *fields))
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
        alike[reply_json({**row, "time": None})].append((row, log))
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
