"""Makes a pack, and checks that it gives the same debrief as the lab."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.record.parts import Part
from aptl_mcp_common.record.reading import Line
from aptl_mcp_common.text.wording import counted

from ..debrief.analysis import analyse
from ..debrief.calls import Call, read_calls, write_calls
from ..debrief.report import Report
from ..material import Material
from ..recognising import action_of
from . import outside
from .archive import MEMBER_NAME, digest_of, open_archive, write_archive
from .manifest import (
    CASTS,
    EXERCISE,
    FORMAT_VERSION,
    MANIFEST,
    RECORD,
    RECORD_PART,
    SOURCES,
    Manifest,
    PackError,
    cannot_write,
    write_member,
)
from .opening import material_in, read_manifest
from .scrubbing import Scrubber, without_folders
from .sources import Shelf, describe, packed_source


@dataclass(frozen=True)
class Packed:
    """What a new pack holds."""

    report: Report
    recordings: int
    sha256: str
    warnings: list[str]
    """Those of its debrief, and those about the pack itself."""


def make_pack(lab: Material, path: Path, *, with_recordings: bool = False) -> Packed:
    """Write a pack that only its owner can read. The file appears whole, or stays as it was."""
    target = path.resolve()
    try:
        tempfile.TemporaryFile(dir=target.parent).close()  # a wrong path fails before the alerts are read
        with tempfile.TemporaryDirectory(prefix="aptl-pack-") as temporary:
            draft, folder = Path(temporary, "draft.zip"), Path(temporary, "members")
            (folder / SOURCES).mkdir(parents=True)
            packed = _Packer(lab, path, folder).write(draft, with_recordings=with_recordings)
            _require_no_loss(path, read_manifest(path, folder), Path(temporary))
            _move_whole(draft, target)
    except OSError as error:
        raise cannot_write(path, error) from None
    return packed


def _move_whole(draft: Path, target: Path) -> None:
    """Move a file, which may be on another disk, so that it appears whole and lasts a power failure."""
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".pack-") as temporary:
        near = Path(shutil.move(draft, temporary))
        with near.open("r+b") as file:
            os.fsync(file.fileno())
        near.replace(target)


def _require_no_loss(path: Path, new: Manifest, scratch: Path) -> None:
    """The pack that is there may be all that is left of alerts which the SIEM has since dropped."""
    try:
        with open_archive(path) as archive:
            archive.extract(MANIFEST, scratch)
        old = read_manifest(path, scratch)
    except PackError:
        return
    if (old.exercise, old.start) == (new.exercise, new.start) and old.events > new.events:
        raise ConfigError(
            f"{path} was not replaced, as it has {counted(old.events, 'event')} of this round, and the "
            f"sources now give only {new.events:,}. To pack even so, remove it or choose another name."
        )


class _Packer:
    """Fills a folder with the members of a pack, and zips it."""

    def __init__(self, lab: Material, path: Path, folder: Path) -> None:
        self._lab = lab
        self._path = path
        self._folder = folder
        self._made = datetime.now(UTC)
        self._warnings: list[str] = []

    def write(self, draft: Path, *, with_recordings: bool) -> Packed:
        lab, folder = self._lab, self._folder
        # The lab is read once, so that it does not matter if it goes on. Outside calls stay in memory.
        part = write_calls(
            lab.exercise,
            lab.record,
            folder / RECORD,
            is_whole=lambda call: outside.is_own(lab.exercise, call),
            cut=lambda call: call.line,
        )
        part = part.model_copy(update={"problems": list(map(without_folders, part.problems))})
        whole = self._material(part)
        calls = read_calls(whole.exercise, whole.record).calls
        own = [one for one in calls if outside.is_own(lab.exercise, one)]
        report = whole.report()
        write_member(folder, RECORD_PART, self._least(part, calls, report))
        self._write_exercise(own)
        recordings = self._copy_recordings(own) if with_recordings else 0
        self._zip(draft, report)
        if pending := report.totals.all.verdicts["pending"]:
            self._warnings.append(
                f"{counted(pending, 'action')} will stay pending in this pack. Pack again once the exercise "
                "has stopped and its last alerts have come."
            )
        return Packed(report, recordings, digest_of(draft), [*report.warnings, *self._warnings])

    def _material(self, part: Part) -> Material:
        """Return what the pack holds so far. Its sources copy from the lab's whatever they are asked for."""
        scrubber, sources = Scrubber(self._lab.sources), []
        for number, source in enumerate(self._lab.sources, 1):
            shelf = Shelf(self._path, self._folder, number)
            sources.append(packed_source(describe(source), shelf, partial(shelf.fill, source, scrubber)))
        return replace(
            self._lab,
            exercise=self._lab.exercise.with_record_part(part),
            record=self._folder / RECORD,
            sources=sources,
            now=self._made.timestamp(),
            pack=self._path,
        )

    def _least(self, whole: Part, calls: Sequence[Call], report: Report) -> Part:
        """Return the part with the least of the outside calls that still gives this debrief."""
        tried, has_actions = None, any(map(action_of, whole.cut.values()))
        for cut in outside.choices(self._lab.exercise, calls, lambda: self._seen_by_sensors(whole)):
            part = _with_cut(whole, cut)
            if cut != tried and (not has_actions or self._material(part).report() == report):
                return part
            tried = cut
        self._warnings.append("Its debrief differs from the lab's, as it has less of the calls around it.")
        return part

    def _seen_by_sensors(self, whole: Part) -> set[str]:
        material = self._material(whole)
        found = analyse(material.exercise, material.record, material.sources, self._made.timestamp()).matches
        return {
            action.call_id for tallies in (found.sure, found.possible, found.logged) for action in tallies
        }

    def _write_exercise(self, own: Iterable[Call]) -> None:
        # A file that was copied from last week's still has that week's overrules, with their notes.
        exercise, call_ids = self._lab.exercise, {one.line["call_id"] for one in own}
        overrules = {key: one for key, one in exercise.overrules.items() if key in call_ids}
        document = exercise.model_copy(update={"overrules": overrules}).model_dump_json(exclude_defaults=True)
        (self._folder / EXERCISE).write_text(f"{document}\n", encoding="utf-8")

    def _copy_recordings(self, own: Iterable[Call]) -> int:
        recordings = (one.line.get("recording") for one in own)
        names = {str(one.get("file")) for one in recordings if isinstance(one, dict)}
        state, copied = self._lab.record.resolve().parent, 0
        for name in names:
            # The record is input too, so neither a name nor a link may lead to another file.
            path, is_cast = state / name, name.startswith(f"{CASTS}/") and name.endswith(".cast")
            if is_cast and MEMBER_NAME.fullmatch(name) and path.is_file() and not path.is_symlink():
                (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, self._folder / name)
                copied += 1
        if not names:
            self._warnings.append("The exercise has no recordings. serve --record-sessions makes them.")
        elif missing := len(names) - copied:
            self._warnings.append(f"It lacks {counted(missing, 'recording')}, not found in {state / CASTS}.")
        return copied

    def _zip(self, draft: Path, report: Report) -> None:
        folder, lab = self._folder, self._lab
        names = sorted(one.relative_to(folder).as_posix() for one in folder.rglob("*") if one.is_file())
        manifest = Manifest(
            version=FORMAT_VERSION,
            made=self._made,
            exercise=report.exercise,
            round=lab.round,
            start=report.start,
            events=sum(source.events for source in report.sources),
            roster=[name for name in lab.roster if lab.exercise.teams_of(name)],
            sources=list(map(describe, lab.sources)),
            files={name: digest_of(folder / name) for name in names},
        )
        write_member(folder, MANIFEST, manifest)
        write_archive(draft, folder, [MANIFEST, *names])
        # A pack that is past a limit must fail now, while the lab is still there.
        with open_archive(draft):
            material_in(self._path, folder, read_manifest(self._path, folder))


def _with_cut(whole: Part, cut: dict[str, Line]) -> Part:
    dropped = whole.cut.keys() - cut.keys()
    return whole.model_copy(
        update={
            "cut": cut,
            "order": [one for one in whole.order if one not in dropped],
            "inside": [one for one in whole.inside if one not in dropped],
        }
    )
