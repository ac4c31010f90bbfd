"""Reads OWASP's Application Security Verification Standard (ASVS) from CSV or JSON."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from typing import Any

from aptl_mcp_common.text.cleaning import clean_text

from ..records import Record

_DEFAULT_EDITION = "5.0.0"  # the first edition that has these columns
_COLUMNS = ("chapter_name", "section_name", "req_id", "req_description", "l")


def read_asvs_csv(text: str, file_name: str) -> Iterator[Record]:
    """Yield the requirements in a CSV file. The CSV states no edition, so that is taken from `file_name`."""
    in_name = re.search(r"(?<![\d.])\d\.\d\.\d(?!\d)", file_name)
    edition = in_name[0] if in_name else _DEFAULT_EDITION
    rows = csv.reader(io.StringIO(text.strip(), newline=""), skipinitialspace=True, strict=True)
    header = [name.strip().lower() for name in next(rows)]
    if missing := [name for name in _COLUMNS if name not in header]:
        raise ValueError(
            f"its first line lacks the column {missing[0]}, or the columns are not separated by commas"
        )
    for row in rows:
        if not "".join(row).strip():
            continue
        if len(row) != len(header):
            raise ValueError(f"line {rows.line_num} does not have one field for each column")
        yield _requirement(edition, *(row[header.index(name)] for name in _COLUMNS))


def read_asvs_json(document: Mapping[str, Any]) -> Iterator[Record]:
    """Yield the requirements in a JSON document."""
    edition = clean_text(document["Version"])
    for chapter in document["Requirements"]:
        for section in chapter["Items"]:
            for item in section["Items"]:
                yield _requirement(
                    edition,
                    chapter["Name"],
                    section["Name"],
                    item["Shortcode"],
                    item["Description"],
                    item["L"],
                )


def _requirement(edition: str, chapter: str, section: str, code: str, text: str, level: str) -> Record:
    if not re.fullmatch(r"V\d+\.\d+\.\d+", code := clean_text(code).upper()):
        raise ValueError(f"{code[:40]!r} is not the id of a requirement")
    if not clean_text(text) or (level := str(level).strip()) not in ("1", "2", "3"):
        raise ValueError(f"{code} needs a description, and a level of 1, 2 or 3")
    return Record(
        source="asvs",
        id=f"ASVS-v{edition}-{code.removeprefix('V')}",
        name=clean_text(section),
        description=clean_text(text),
        url=f"https://github.com/OWASP/ASVS/tree/v{edition}_release",
        version=edition,
        details={"chapter": clean_text(chapter), "level": int(level)},
    )
