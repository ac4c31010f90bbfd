"""Opens files, folders and archives, and gives each document to the reader that it calls for."""

import csv
import gzip
import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple, cast
from xml.etree import ElementTree

from ..errors import ToolError
from .readers.asvs import read_asvs_csv, read_asvs_json
from .readers.attack import read_attack
from .readers.capec import read_capec
from .readers.cve import read_cve
from .readers.cwe import read_cwe
from .readers.kev import read_kev
from .records import Record

MAX_DOCUMENT_BYTES = 128_000_000
MAX_CVE_BYTES = 10_000_000
_MAX_INNER_ZIP_BYTES = 4_000_000_000
_MAX_WRAPPINGS = 3  # the CVE Program's own download is a zip in a zip
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".xml", ".csv", ".gz", ".zip")
_NOT_KNOWN = "it is not CVE JSON 5, KEV, CWE, CAPEC, ATT&CK or ASVS, in a form that their publishers offer"


class Document(NamedTuple):
    """One whole catalogue, or one CVE."""

    name: str
    records: list[Record]


def documents_at(path: Path) -> Iterator[Document]:
    """Raises `ToolError`, with the file and the cause, for anything that cannot be read whole."""
    if not path.is_dir():
        with _blaming(str(path)), path.open("rb") as file:
            yield from documents_in(file, str(path))
        return
    yield from _at_least_one(_in_folder(path), str(path))


def documents_in(file: IO[bytes], name: str) -> Iterator[Document]:
    return _at_least_one(_unwrapped(file, name, 0), name)


def _at_least_one(documents: Iterator[Document], name: str) -> Iterator[Document]:
    if (first := next(documents, None)) is None:
        raise ToolError(f"{name}: {_NOT_KNOWN}.")
    yield first
    yield from documents


def _in_folder(top: Path) -> Iterator[Document]:
    def refuse(error: OSError) -> None:
        raise ToolError(f"{error.filename}: {error.strerror}.")

    for folder, folders, names in os.walk(top, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in filter(_may_hold_data, sorted(names)):
            with _blaming(str(path := Path(folder, name))), path.open("rb") as file:
                yield from _unwrapped(file, str(path), 0)


def _may_hold_data(name: str) -> bool:
    file = PurePath(name).name.lower()
    return file.endswith(_SUFFIXES) and not file.startswith((".", "delta.json", "deltalog.json"))


def _unwrapped(file: IO[bytes], name: str, wrappings: int) -> Iterator[Document]:
    with _blaming(name):
        if wrappings > _MAX_WRAPPINGS:
            raise ValueError(f"it is packed more than {_MAX_WRAPPINGS} times over")
        head = file.read(4)
        file.seek(0)
        if head.startswith(b"\x1f\x8b"):
            with gzip.open(file) as inner:
                yield from _unwrapped(cast(IO[bytes], inner), name, wrappings + 1)
        elif head == b"PK\x03\x04":
            with _seeking_quickly(file, wrappings) as copy, zipfile.ZipFile(copy) as archive:
                for member in filter(_may_hold_data, archive.namelist()):
                    with archive.open(member) as packed:
                        yield from _unwrapped(packed, f"{name}/{member}", wrappings + 1)
        else:
            yield from _parsed(file, name, json.detect_encoding(head))


@contextmanager
def _seeking_quickly(file: IO[bytes], wrappings: int) -> Iterator[IO[bytes]]:
    """Each step back in a packed stream would unpack it again from its start."""
    if not wrappings:
        yield file
        return
    with TemporaryFile() as copy:
        while chunk := file.read(1 << 20):
            copy.write(chunk)
            if copy.tell() > _MAX_INNER_ZIP_BYTES:
                raise ValueError(f"it unpacks to more than {_MAX_INNER_ZIP_BYTES:,} bytes")
        yield copy


def _parsed(file: IO[bytes], name: str, encoding: str) -> Iterator[Document]:
    with io.TextIOWrapper(file, encoding) as text:
        lines = enumerate(iter(lambda: text.readline(MAX_CVE_BYTES), ""), 1)
        number, first = next(((number, line) for number, line in lines if line.strip()), (0, ""))
        if _is_one_cve(first):
            yield from _json_lines([(number, first)], name)
            yield from _json_lines(lines, name)
            return
        whole = first + text.read(MAX_DOCUMENT_BYTES)
    if len(whole) > MAX_DOCUMENT_BYTES:
        raise ValueError(f"it is larger than {MAX_DOCUMENT_BYTES:,} bytes. Give many CVEs as JSON Lines")
    start = first.lstrip()[:200]
    if start.startswith(("{", "[")):
        yield from _from_json(whole, name, number - 1)
    elif PurePath(name).name.upper().startswith("CVE-") and name.endswith(".json"):
        raise ValueError("it is not JSON" if start else "it is empty")
    elif start.startswith("<"):
        yield from _from_xml(whole, name)
    elif "req_id" in start.lower():
        yield _catalogue(name, read_asvs_csv(whole, PurePath(name).name))


def _is_one_cve(line: str) -> bool:
    try:
        return line.lstrip().startswith("{") and '"cveMetadata"' in line and bool(json.loads(line))
    except ValueError:
        return False


def _json_lines(lines: Iterable[tuple[int, str]], name: str) -> Iterator[Document]:
    for number, line in lines:
        if line.strip():
            with _blaming(name, number):
                if len(line) >= MAX_CVE_BYTES:
                    raise ValueError(f"it is longer than {MAX_CVE_BYTES:,} bytes")
                yield Document(name, [read_cve(json.loads(line))])


def _from_json(text: str, name: str, blank_lines: int) -> Iterator[Document]:
    try:
        # A hook in Python gives other threads their turns during a parse that takes a second.
        document = json.loads(text, object_hook=lambda parsed: parsed)
    except json.JSONDecodeError as error:
        error.lineno += blank_lines
        raise
    if isinstance(document, list):
        if any(isinstance(one, dict) and "cveMetadata" in one for one in document):
            yield from (Document(name, [read_cve(one)]) for one in document)
    elif "cveMetadata" in document or document.get("dataType") == "CVE_RECORD":
        yield Document(name, [read_cve(document)])
    elif "catalogVersion" in document:
        yield _catalogue(name, read_kev(document))
    elif document.get("type") == "bundle":
        yield _catalogue(name, read_attack(document))
    elif "Requirements" in document:
        yield _catalogue(name, read_asvs_json(document))


def _from_xml(text: str, name: str) -> Iterator[Document]:
    root: Any = None
    for _, root in ElementTree.iterparse(io.StringIO(text.lstrip())):
        root.tag = root.tag.rpartition("}")[2]
    if read := {"Weakness_Catalog": read_cwe, "Attack_Pattern_Catalog": read_capec}.get(root.tag):
        yield _catalogue(name, read(root))


def _catalogue(name: str, records: Iterable[Record]) -> Document:
    """It takes the place of the stored one, so an empty one must not pass."""
    by_id: dict[str, Record] = {}
    for record in records:
        if by_id.setdefault(record.id, record) is not record:
            raise ValueError(f"it has {record.id} twice")
    if not by_id:
        raise ValueError("it has no entries")
    return Document(name, list(by_id.values()))


@contextmanager
def _blaming(name: str, line: int | None = None) -> Iterator[None]:
    """The one place where a fault in a file becomes a message."""
    try:
        yield
        return
    except json.JSONDecodeError as error:
        line, cause = line or error.lineno, f"it is not whole JSON: {error.msg.removesuffix(' at')}"
    except ElementTree.ParseError as error:
        cause = f"it is not whole XML: {error}"
    except UnicodeDecodeError:
        cause = "it is not UTF-8 or UTF-16 text"
    except (EOFError, zlib.error, zipfile.BadZipFile, gzip.BadGzipFile) as error:
        cause = f"the archive is damaged: {error}"
    except OSError as error:
        cause = error.strerror or str(error)
    except KeyError as error:
        cause = f"an entry lacks {error}"
    except RecursionError:
        cause = "it is nested too deeply"
    except (TypeError, AttributeError) as error:
        cause = f"a value is not of the type that the format calls for ({error})"
    except (ValueError, OverflowError, RuntimeError, csv.Error) as error:
        cause = str(error)
    raise ToolError(f"{name}{f', line {line}' if line else ''}: {cause[:300]}.")
