"""The conversions that a placeholder may apply to an argument, as in `{until|end_of_day|iso}`."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from ...util.times import iso
from . import addresses, general, misp, opensearch, times, wazuh

Conversion = Callable[[Any, datetime], Any]
"""Takes a value and the time of the call. Its `ValueError` says what the caller should give instead."""


def _of_value(convert: Callable[[Any], Any]) -> Conversion:
    return lambda value, now: convert(value)


def _of_each_item(convert: Callable[[Any], Any]) -> Conversion:
    return lambda value, now: list(map(convert, value)) if isinstance(value, list) else convert(value)


TIME_CONVERSIONS: dict[str, Conversion] = {
    "iso": lambda value, now: iso(times.start_of(value, now)),
    "date": lambda value, now: times.start_of(value, now).date().isoformat(),
    "epoch_s": lambda value, now: int(times.start_of(value, now).timestamp()),
    "epoch_ms": lambda value, now: round(times.start_of(value, now).timestamp() * 1000),
    "end_of_day": times.end_of,
}
CONVERSIONS: dict[str, Conversion] = {
    "text": _of_each_item(general.text),
    "json": _of_value(general.text),
    "commas": _of_value(general.commas),
    "pad3": _of_each_item(general.pad3),
    "bit": _of_value(general.bit),
    "contains": _of_value(general.contains),
    "starred": _of_value(general.starred),
    "before_port": _of_value(general.before_port),
    "tilde": _of_value(general.tilde),
    "or_uuid": _of_value(general.or_uuid),
    "number_range": _of_value(general.number_range),
    "technique": _of_value(general.technique),
    "misp_first": _of_value(misp.with_first_halves),
    "misp_second": _of_value(misp.with_second_halves),
    "misp_value1": _of_value(misp.value1),
    "misp_title": _of_value(misp.title),
    "misp_tags": _of_value(misp.tags),
    "address_query": _of_value(addresses.address_query),
    "clauses": _of_value(opensearch.clauses),
    "field_counts": _of_value(opensearch.field_counts),
    "wazuh_clauses": _of_value(wazuh.clauses),
    "wazuh_field": _of_value(wazuh.counted_field),
    "wazuh_script": _of_value(wazuh.counting_script),
    "wazuh_without": _of_value(wazuh.uncounted),
    "direction": _of_value(opensearch.direction),
    "signature_id": _of_value(opensearch.signature_id),
    **TIME_CONVERSIONS,
}
