"""Finds the documents in files, folders and archives, and parses each with the reader for its format.

The limits here keep a small file from taking all memory or time.
"""

import csv
import gzip
import io
import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Any, NamedTuple, cast
from xml.etree import ElementTree

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.files.lines import numbered_lines
from aptl_mcp_common.text.nesting import MAX_NESTING

from .readers.asvs import read_asvs_csv, read_asvs_json
from .readers.attack import read_attack
from .readers.cve import read_cve, read_kev
from .readers.mitre_xml import read_capec, read_cwe
from .records import Record

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_DOCUMENT_BYTES = 128_000_000
MAX_CVE_BYTES = 10_000_000
_MAX_ARCHIVE_DEPTH = 3  # the CVE Program's own download is a zip in a zip
_GZIP_MEMBER, _ZIP_ENTRY = b"\x1f\x8b\x08", b"PK\x01\x02"
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".xml", ".csv", ".gz", ".zip")
_UNKNOWN_FORMAT = "it is not CVE JSON 5, KEV, CWE, CAPEC, ATT&CK or ASVS, in a published format"

MAX_VALUES = 8_000_000
MAX_XML_PARTS = 2_000_000
MAX_EXPANSION = 100
"""How many times its own size a file may unpack to, through all its archives. Real ones reach about 20."""
_ANY_EXPANSION_BYTES = 16_000_000
_BYTES_PER_MEMBER = 20_000  # opening one takes as long as unpacking this much
_MAX_PADDING_BYTES = 2**18
_BUFFER_BYTES = 2**16


class Document(NamedTuple):
    """The records of one whole catalogue or one CVE, and the name of the file that they came from."""

    name: str
    records: list[Record]


class _Unpacking:
    """Counts what all the archives in one file unpack to, since nested ones multiply."""

    def __init__(self, file: IO[bytes]) -> None:
        self._bytes_left = _ANY_EXPANSION_BYTES + MAX_EXPANSION * file.seek(0, io.SEEK_END)
        self._padding_left = _MAX_PADDING_BYTES
        file.seek(0)

    def counted(self, unpacked: io.BufferedIOBase) -> io.BufferedReader:
        """Return a stream of the same bytes, which raises `ValueError` past the limit."""
        return io.BufferedReader(_Counted(unpacked, self), _BUFFER_BYTES)

    def watched(self, archive: IO[bytes], signature: bytes) -> IO[bytes]:
        """Return the same archive, whose members are counted by their signature before they are parsed."""
        return cast(IO[bytes], _Watched(archive, signature, self))

    def count_members(self, number: int) -> None:
        self._bytes_left -= number * _BYTES_PER_MEMBER
        if self._bytes_left < 0:
            raise ValueError("it has too many members for its size. Unpack it first")

    def count_padding(self) -> None:
        self._padding_left -= 1
        if self._padding_left < 0:
            raise ValueError(f"it has more than {_MAX_PADDING_BYTES:,} bytes of padding. Unpack it first")

    def count(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise ValueError(f"it unpacks to more than {MAX_EXPANSION} times its size. Unpack it first")


class _Counted(io.RawIOBase):
    def __init__(self, source: io.BufferedIOBase, unpacking: _Unpacking) -> None:
        self._source = source
        self._unpacking = unpacking

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        self._unpacking.count(size := self._source.readinto(buffer))
        return size


class _Watched(io.BufferedIOBase):
    def __init__(self, source: IO[bytes], signature: bytes, unpacking: _Unpacking) -> None:
        self._source = source
        self._signature = signature
        self._tail = b""
        self._unpacking = unpacking

    def read(self, size: int | None = -1) -> bytes:
        if size == 1:  # gzip reads padding and names a byte at a time
            self._unpacking.count_padding()
        data = self._source.read(-1 if size is None else size)
        joined = self._tail + data  # a signature may lie across two reads
        self._tail = joined[1 - len(self._signature) :]
        self._unpacking.count_members(joined.count(self._signature))
        return data

    def seekable(self) -> bool:
        return self._source.seekable()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._source.seek(offset, whence)


def documents_at(path: Path) -> Iterator[Document]:
    """Yield the documents in a file or folder.

    Raises `ToolError`, naming the file and the cause, for anything that cannot be read completely.
    """
    return _at_least_one(_in_folder(path) if path.is_dir() else _in_file(path), str(path))


def documents_in(file: io.BufferedReader, name: str) -> Iterator[Document]:
    """Yield the documents in an open file. `name` identifies it in errors."""
    return _at_least_one(_unpack(file, name), name)


def _at_least_one(documents: Iterator[Document], name: str) -> Iterator[Document]:
    if (first := next(documents, None)) is None:
        raise ToolError(f"{name}: {_UNKNOWN_FORMAT}.")
    yield first
    yield from documents


def _in_folder(top: Path) -> Iterator[Document]:
    def refuse(error: OSError) -> None:
        raise ToolError(f"{error.filename}: {error.strerror}.")

    for folder, folders, names in os.walk(top, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in filter(_may_hold_data, sorted(names)):
            yield from _in_file(Path(folder, name))


def _in_file(path: Path) -> Iterator[Document]:
    with _file_errors(str(path)), path.open("rb") as file:
        yield from _unpack(file, str(path))


def _may_hold_data(name: str) -> bool:
    file = PurePath(name).name.lower()
    return file.endswith(_SUFFIXES) and not file.startswith((".", "delta.json", "deltalog.json"))


def _unpack(
    file: io.BufferedReader, name: str, depth: int = 0, unpacking: _Unpacking | None = None
) -> Iterator[Document]:
    """Yield the documents in a file, unpacking gzip and zip. `depth` counts the archives around it."""
    with _file_errors(name):
        if depth > _MAX_ARCHIVE_DEPTH:
            raise ValueError(f"it is nested in more than {_MAX_ARCHIVE_DEPTH} archives")
        unpacking = unpacking or _Unpacking(file)
        head = file.peek(4)[:4]
        if head.startswith(b"\x1f\x8b"):
            with gzip.open(unpacking.watched(file, _GZIP_MEMBER)) as inner:
                yield from _unpack(unpacking.counted(inner), name, depth + 1, unpacking)
        elif head == b"PK\x03\x04":
            with _seekable(file) as copy, zipfile.ZipFile(unpacking.watched(copy, _ZIP_ENTRY)) as archive:
                for member in filter(_may_hold_data, archive.namelist()):
                    # The other methods unpack a whole block at once, however large it is.
                    if archive.getinfo(member).compress_type not in _ZIP_METHODS:
                        raise ValueError("it is compressed in another way than deflate. Unpack it first")
                    with archive.open(member) as packed:
                        content = unpacking.counted(cast(io.BufferedIOBase, packed))
                        yield from _unpack(content, f"{name}/{member}", depth + 1, unpacking)
        else:
            yield from _parse(file, name, json.detect_encoding(head))


@contextmanager
def _seekable(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """Copy a nested zip to a temporary file, since a zip is read from its end."""
    if file.seekable():
        yield file
        return
    with TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        yield copy


def _parse(file: IO[bytes], name: str, encoding: str) -> Iterator[Document]:
    with io.TextIOWrapper(file, encoding) as text:
        # The first line may be a whole catalogue.
        number, first = next(numbered_lines(text, MAX_DOCUMENT_BYTES), (0, ""))
        if _is_one_cve(first):
            yield from _json_lines([(number, first)], name)
            rest = numbered_lines(text, MAX_CVE_BYTES, cut_long=True)
            yield from _json_lines(((number + offset, line) for offset, line in rest), name)
            return
        whole = first + text.read(MAX_DOCUMENT_BYTES + 1 - len(first))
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
        if len(whole) > MAX_CVE_BYTES:
            raise ValueError(f"it is larger than {MAX_CVE_BYTES:,} bytes, the limit for ASVS as CSV")
        yield _catalogue(name, read_asvs_csv(whole, PurePath(name).name))


def _is_one_cve(line: str) -> bool:
    if len(line) > MAX_CVE_BYTES:
        return False
    try:
        return line.lstrip().startswith("{") and '"cveMetadata"' in line and bool(json.loads(line))
    except ValueError:
        return False


def _json_lines(lines: Iterable[tuple[int, str]], name: str) -> Iterator[Document]:
    for number, line in lines:
        with _file_errors(name, number):
            if len(line) > MAX_CVE_BYTES:
                raise ValueError(f"it is longer than {MAX_CVE_BYTES:,} bytes")
            yield Document(name, [read_cve(json.loads(line))])


def _from_json(text: str, name: str, blank_lines: int) -> Iterator[Document]:
    check_json(text)
    try:
        # A Python hook lets other threads run during the parse, which can take a second.
        document = json.loads(text, object_hook=lambda parsed: parsed)
    except json.JSONDecodeError as error:
        error.lineno += blank_lines
        raise
    if isinstance(document, list):
        if any(isinstance(item, dict) and "cveMetadata" in item for item in document):
            yield from (Document(name, [read_cve(item)]) for item in document)
    elif "cveMetadata" in document or document.get("dataType") == "CVE_RECORD":
        if len(text) > MAX_CVE_BYTES:
            raise ValueError(f"it is larger than {MAX_CVE_BYTES:,} bytes, the limit for one CVE")
        yield Document(name, [read_cve(document)])
    elif "catalogVersion" in document:
        yield _catalogue(name, read_kev(document))
    elif document.get("type") == "bundle":
        yield _catalogue(name, read_attack(document))
    elif "Requirements" in document:
        yield _catalogue(name, read_asvs_json(document))


def _from_xml(text: str, name: str) -> Iterator[Document]:
    _check_xml(text)
    root: Any = None
    depth = 0
    for event, root in ElementTree.iterparse(io.StringIO(text.lstrip()), ("start", "end")):
        root.tag = root.tag.rpartition("}")[2]
        if (depth := depth + (1 if event == "start" else -1)) > MAX_NESTING:
            raise ValueError(f"it is nested more than {MAX_NESTING} levels deep")
    if read := {"Weakness_Catalog": read_cwe, "Attack_Pattern_Catalog": read_capec}.get(root.tag):
        yield _catalogue(name, read(root))


def _catalogue(name: str, records: Iterable[Record]) -> Document:
    """Build a catalogue's document. An empty one is refused, because it would replace the stored one."""
    by_id: dict[str, Record] = {}
    for record in records:
        if by_id.setdefault(record.id, record) is not record:
            raise ValueError(f"it has {record.id} twice")
    if not by_id:
        raise ValueError("it has no entries")
    return Document(name, list(by_id.values()))


@contextmanager
def _file_errors(name: str, line: int | None = None) -> Iterator[None]:
    """Turn an error from reading or parsing into a `ToolError` that names the file, line and cause."""
    try:
        yield
        return
    except json.JSONDecodeError as error:
        line, cause = line or error.lineno, f"it is not valid JSON: {error.msg.removesuffix(' at')}"
    except ElementTree.ParseError as error:
        cause = f"it is not valid XML: {error}"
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
        cause = f"a value has the wrong type ({error})"
    except (ValueError, OverflowError, RuntimeError, csv.Error) as error:
        cause = str(error)
    raise ToolError(f"{name}{f', line {line}' if line else ''}: {cause[:300]}.")


def check_json(text: str) -> None:
    """Refuse JSON with too many values before it is parsed. Each takes far more memory than its text."""
    if len(text) > MAX_VALUES and sum(map(text.count, ",[{")) > MAX_VALUES:
        raise ValueError(f"it has more than {MAX_VALUES:,} values. Give many CVEs as JSON Lines")


def _check_xml(text: str) -> None:
    """Refuse XML that could expand, or that has too many parts, before it is parsed."""
    if "<!ENTITY" in text or "<!ATTLIST" in text:
        raise ValueError("it declares XML entities or defaults, which no published catalogue does")
    if sum(map(text.count, "<=")) > MAX_XML_PARTS:
        raise ValueError(f"it has more than {MAX_XML_PARTS:,} tags and attributes")
