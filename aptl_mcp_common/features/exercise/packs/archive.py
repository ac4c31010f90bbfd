"""Writes a folder as a zip file, and unpacks one that may be damaged or hostile."""

import hashlib
import io
import os
import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from aptl_mcp_common.files.lines import MAX_EXPANSION
from aptl_mcp_common.files.writing import create_private

from .manifest import PackError

MAX_MEMBERS = 50_000
MAX_BYTES = 16 * 2**30
"""The most that a pack may hold once it is unpacked."""
MEMBER_NAME = re.compile(r"(?:\w[\w.@%+-]{0,199}/){0,3}\w[\w.@%+-]{0,199}", re.ASCII)

_ANY_EXPANSION_BYTES = 2**24
_MAX_DIRECTORY_BYTES = 2**23
_BLOCK_BYTES = 2**20
_ENCRYPTED = 0x41
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # zipfile expands the others with no bound on memory
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError)


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_archive(path: Path, folder: Path, names: Iterable[str]) -> None:
    """Write these files of a folder to a new zip file that only its owner can read."""
    os.close(create_private(path))
    # At this level nothing shrinks by `MAX_EXPANSION`, so no pack of ours is taken for a bomb.
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name in names:
            archive.write(folder / name, name)


class Archive:
    """An open zip file, whose members are plain files with safe names, within the limits."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self._path = path
        self._archive = archive
        self._members: dict[str, zipfile.ZipInfo] = {}
        members = archive.infolist()
        if len(members) > MAX_MEMBERS:
            raise _too_many(path)
        for member in members:
            if fault := self._fault_of(member):
                raise PackError(path, f"its member {member.orig_filename[:100]!r} {fault}")
            if not member.is_dir():  # a program that zips a folder adds these
                self._members[member.filename] = member
        # zipfile gives no more of a member than its stated size, so the stated sizes are a bound.
        self.size = sum(member.file_size for member in members)
        if self.size > MAX_BYTES:
            raise PackError(path, f"it holds more than the limit of {MAX_BYTES:,} bytes")
        if self.size > _ANY_EXPANSION_BYTES + MAX_EXPANSION * path.stat().st_size:
            raise PackError(path, f"it expands to more than {MAX_EXPANSION} times its size")

    @property
    def names(self) -> set[str]:
        return set(self._members)

    def extract(self, name: str, folder: Path) -> str:
        """Write a member into a folder, and return its SHA-256."""
        if name not in self._members:
            raise PackError(self._path, f"it lacks {name[:100]}")
        digest = hashlib.sha256()
        try:
            with os.fdopen(create_private(folder / name), "wb") as file:
                for block in self._blocks(name):
                    digest.update(block)
                    file.write(block)
        except (FileExistsError, NotADirectoryError):
            raise PackError(self._path, f"its member {name} has the place of another") from None
        except OSError as error:
            raise self._no_room(folder, error.strerror) from None
        return digest.hexdigest()

    def require_room(self, folder: Path) -> None:
        if shutil.disk_usage(folder).free < self.size:
            raise self._no_room(folder, f"It needs {self.size:,} bytes")

    def _no_room(self, folder: Path, reason: str | None) -> PackError:
        advice = "Set TMPDIR to a folder with more room"
        return PackError(self._path, f"it cannot be unpacked in {folder.parent}. {reason}. {advice}")

    def _blocks(self, name: str) -> Iterator[bytes]:
        try:
            with self._archive.open(self._members[name]) as member:
                while block := member.read(_BLOCK_BYTES):
                    yield block
        except (*_DAMAGE, OSError):
            raise PackError(self._path, f"its member {name} is damaged. Copy the pack again") from None

    def _fault_of(self, member: zipfile.ZipInfo) -> str | None:
        if not MEMBER_NAME.fullmatch(member.orig_filename.removesuffix("/")):
            return "has a name that no pack uses, and that could lead out of its folder"
        if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
            return "is a link or a device, not a plain file"
        if member.filename in self._members:
            return "is in it twice"
        if member.flag_bits & _ENCRYPTED:
            return "is encrypted"
        return None if member.compress_type in _METHODS else "is compressed by a method other than deflate"


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """Open a zip file, or raise `PackError`."""
    try:
        file = _BoundedFile(path)
    except OSError as error:
        raise PackError(path, str(error.strerror)) from None
    with file:
        try:
            archive = zipfile.ZipFile(file)
        except (*_DAMAGE, OSError):
            raise PackError(path, "it is not a zip file, or is cut short or damaged") from None
        with archive:
            yield Archive(path, archive)


class _BoundedFile(io.FileIO):
    """A zip file that refuses to give a long list of members, which zipfile would parse whole."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > _MAX_DIRECTORY_BYTES:
            raise _too_many(Path(str(self.name)))
        return super().read(size)


def _too_many(path: Path) -> PackError:
    return PackError(path, f"its list of members is past the limit of {MAX_MEMBERS:,}")
