"""Opens a pack for a debrief."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from aptl_mcp_common.errors import UnusableFileError
from aptl_mcp_common.record.parts import Part

from ..file import load_exercise
from ..material import Material
from ..model import Exercise
from ..sensors.map_files import check_maps
from .archive import open_archive
from .manifest import (
    EXERCISE,
    FORMAT_VERSION,
    MANIFEST,
    RECORD,
    RECORD_PART,
    Manifest,
    PackError,
    Versioned,
    read_member,
)
from .sources import Shelf, packed_source

_ZIP_MAGIC = b"PK"


def is_pack(path: Path) -> bool:
    """Tell whether a file is meant as a pack, by its name or by how it begins."""
    if path.suffix.lower() == ".zip":
        return True
    with suppress(OSError):
        if path.is_file():  # a look into a pipe would use up its start
            with path.open("rb") as file:
                return file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC
    return False


@contextmanager
def open_pack(path: Path) -> Iterator[Material]:
    """Unpack a pack into a private temporary folder, which lasts for the `with` block.

    Raises:
        ConfigError: It is no pack, or is damaged, changed or past a limit.
    """
    with unpacked(path) as (folder, manifest, changed):
        if changed:
            raise PackError(path, f"its member {changed[0]} was changed after the pack was made")
        yield material_in(path, folder, manifest)


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[Path, Manifest, list[str]]]:
    """Yield a folder with a pack's members, its manifest, and the members that are not as that says."""
    with tempfile.TemporaryDirectory(prefix="aptl-pack-") as temporary:
        folder = Path(temporary)
        with open_archive(path) as archive:
            names = archive.names
            if MANIFEST not in names:
                raise PackError(path, f"it has no {MANIFEST}, so aptl-mcp exercise pack did not make it")
            archive.require_room(folder)
            archive.extract(MANIFEST, folder)
            manifest = read_manifest(path, folder)
            if added := names - manifest.files.keys() - {MANIFEST}:
                raise PackError(path, f"its member {min(added)} was added after the pack was made")
            changed = [
                name for name, digest in manifest.files.items() if archive.extract(name, folder) != digest
            ]
        yield folder, manifest, changed


def read_manifest(pack: Path, folder: Path) -> Manifest:
    if (version := read_member(pack, folder, MANIFEST, Versioned).version) > FORMAT_VERSION:
        raise PackError(pack, f"it has format version {version}, which needs a later aptl-mcp")
    return read_member(pack, folder, MANIFEST, Manifest)


def material_in(pack: Path, folder: Path, manifest: Manifest) -> Material:
    sources = []
    for number, described in enumerate(manifest.sources, 1):
        check_maps(f"{pack}, the maps of {described.name}", described.maps)
        (shelf := Shelf(pack, folder, number)).check()
        sources.append(packed_source(described, shelf))
    return Material(
        exercise=exercise_in(pack, folder),
        round=manifest.round,
        record=folder / RECORD,
        sources=sources,
        roster=manifest.roster,
        now=manifest.made.timestamp(),
        pack=pack,
    )


def exercise_in(pack: Path, folder: Path) -> Exercise:
    try:
        exercise = load_exercise(folder / EXERCISE)
    except UnusableFileError as error:
        problem = str(replace(error.problems[0], file=EXERCISE)).rstrip(".")
        raise PackError(pack, f"its exercise cannot be used. {problem}") from None
    return exercise.with_record_part(read_member(pack, folder, RECORD_PART, Part))
