"""The hash chain that links all the lines of one process, across its files.

A line ends with the fields `chain`, `seq` and `hash`. The hash is the SHA-256 of the previous line's hash,
followed by this line up to the comma before `"hash"`. So a line can be checked without being parsed.
"""

import json
import re
import secrets
from binascii import hexlify
from collections.abc import Callable
from hashlib import sha256
from typing import NamedTuple

_LAST_FIELDS = re.compile(
    rb',"chain":"([0-9a-f]{16})","seq":([1-9][0-9]{0,17}),"hash":"([0-9a-f]{64})"}\s*\Z'
)
_MAX_LAST_FIELDS_BYTES = 140
_HASH_FIELD_BYTES = len(b',"hash":""}\n') + 64
_LINE_START = b'{"version":'
_EMPTY_HASH = sha256()  # a copy costs less than a new one, for which OpenSSL looks up the algorithm


class Link(NamedTuple):
    """The place of one line in its chain."""

    chain: str
    seq: int
    """The line's number in the chain, from 1."""
    hash: str

    @classmethod
    def start_of(cls, chain: str) -> "Link":
        """Return the link that a chain's first line follows."""
        return cls(chain, 0, "")


class Chain:
    """The end of a chain that is being written."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name or secrets.token_hex(8)
        self._fields = b',"chain":"%b","seq":' % self.name.encode()
        self._seq = 1
        self._last_hash = b""

    def write(self, line: bytes, output: Callable[[bytes], object]) -> None:
        """Give `output` a line of JSON with the fields that link it. If that raises, the line is no link."""
        covered = b"%b%b%d" % (line[: -len(b"}\n")], self._fields, self._seq)
        digest = _digest(self._last_hash, covered)
        output(b'%b,"hash":"%b"}\n' % (covered, digest))
        self._seq += 1
        self._last_hash = digest


def link_of(line: bytes) -> Link | None:
    """Return the link that a line states, or `None` if it is not chained."""
    found = _LAST_FIELDS.search(line, len(line) - _MAX_LAST_FIELDS_BYTES)
    return Link(found[1].decode(), int(found[2]), found[3].decode()) if found else None


def is_cut_short(line: bytes) -> bool:
    """Tell whether the last line of a file is only the start of one, as a crash can leave it.

    After a power failure, the file may also end in NUL bytes where its last data should be.
    """
    if line.endswith(b"\n") or not _LINE_START.startswith(line.rstrip(b"\0")[: len(_LINE_START)]):
        return False
    try:
        json.loads(line)  # its end proves nothing, since a call's arguments can imitate the last fields
    except (ValueError, RecursionError):
        return True
    return False


def link_after(previous: Link, line: bytes) -> Link | None:
    """Return a line's link if it is the intact successor of `previous`. Most lines need no more."""
    chain, seq, digest = previous
    new = _digest(digest.encode(), line[:-_HASH_FIELD_BYTES])
    is_next = line.endswith(b',"chain":"%b","seq":%d,"hash":"%b"}\n' % (chain.encode(), seq + 1, new))
    return Link(chain, seq + 1, new.decode()) if is_next else None


def has_right_hash(line: bytes, link: Link, previous: Link) -> bool:
    """Tell whether a chained line has the hash that its text and the previous line's hash give."""
    return _digest(previous.hash.encode(), line[: line.rindex(b',"hash":"')]) == link.hash.encode()


def _digest(previous_hash: bytes, covered: bytes) -> bytes:
    digest = _EMPTY_HASH.copy()
    digest.update(previous_hash + covered)
    return hexlify(digest.digest())
