"""Brings the access file, the handouts and an exercise's teams into line with a roster: all, or none."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aptl_mcp_common import plugins
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.features.authoring.client_config.entries import shared_lab_entry
from aptl_mcp_common.features.authoring.client_config.formats import FORMATS
from aptl_mcp_common.files.writing import make_private_folder, replace_file
from aptl_mcp_common.serving.access.file import editing, insert_caller
from aptl_mcp_common.serving.access.grants import Grant, Pausing, new_token
from aptl_mcp_common.text.cleaning import printable

from .enrolment import Enrolled, Enrolment, handed_token
from .entries import entries_of, seats_of
from .rights import RightsReader
from .roster import Student, read_roster, student_of

_KEPT = ("token_sha256", *Pausing.model_fields)


@dataclass(frozen=True)
class Handouts:
    """Where each new caller gets a folder with its token, and the client entry that goes with it."""

    out: Path
    url: str
    client: str

    def write(self, name: str, student: Student, token: str, enrolment: Enrolment, undo: ExitStack) -> None:
        """Write a folder. One that exists is reused only if its token is one of ours that was revoked."""
        folder, earlier = self.out / name, enrolment.known.get(name)
        entry, _ = shared_lab_entry(self.url, self.client, token)
        files = {"token.txt": token, f"{self.client}{FORMATS[self.client].suffix}": entry}
        if str(student) != name or (folder / "whose.txt").exists():
            files["whose.txt"] = f"The caller {name} is {printable(str(student))}."
        try:
            if not (earlier and handed_token(folder) == earlier.token_sha256):
                make_private_folder(self.out)
                folder.mkdir(mode=0o700)
                undo.callback(shutil.rmtree, folder, ignore_errors=True)
            for file, text in files.items():
                _restore_on_failure(folder / file, undo)
                replace_file(folder / file, f"{text}\n")
        except OSError as error:
            raise ConfigError(f"Cannot write {folder}: {error.strerror}. Choose another --out.") from None


@dataclass
class Outcome:
    """What an import did."""

    added: dict[str, Student] = field(default_factory=dict)
    kept: list[str] = field(default_factory=list)
    changes: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The callers who stay, under each change to their rights."""
    revoked: list[str] = field(default_factory=list)
    left_alone: list[str] = field(default_factory=list)
    """The callers whom other rosters brought in."""
    teams: str = ""
    """What became of the exercise."""

    def lines(self, handouts: Handouts) -> Iterator[str]:
        if self.added:
            yield f"Added {_listed([*self.added])}"
        yield from (f"  {name} is {student}" for name, student in self.added.items() if str(student) != name)
        if self.kept:
            yield f"Kept the tokens of {len(self.kept)}."
        yield from (f"  {change} for {_listed(names)}" for change, names in self.changes.items())
        if self.revoked:
            yield f"Revoked {_listed(self.revoked)}"
        if self.left_alone:
            yield f"Left those of other rosters as they are, {_listed(self.left_alone)}"
        if self.teams:
            yield self.teams
        if self.added:
            yield (
                f"Give each{' newcomer' * bool(self.kept)} its own folder from {handouts.out}. "
                f"It holds the token, and a {handouts.client} entry for {handouts.url}."
            )


def import_roster(
    path: Path, access_file: Path, defaults: Mapping[str, Any], handouts: Handouts, exercise: Path | None
) -> Outcome:
    """Add a roster's newcomers, update those who stay and revoke those who have left.

    `defaults` are the flags of `access add`, for whatever a row leaves empty.
    """
    shared_lab_entry(handouts.url, handouts.client)  # checks the URL before anything is written
    roster, outcome = read_roster(path), Outcome()
    students = [student_of(row.by_key) for row in roster.rows]
    reader = RightsReader(access_file, knows_all_servers=True)
    with ExitStack() as undo:
        with editing(access_file, create=True) as callers:
            enrolment = Enrolment(access_file, callers, handouts.out)
            names, returning = enrolment.names_for(students)
            entries = entries_of(path, roster, names, reader, defaults, has_exercise=bool(exercise))
            staying = set(filter(enrolment.is_enrolled, returning))
            replaced = enrolment.earlier_versions(path.name, staying)
            for name in filter(enrolment.is_enrolled, enrolment.known.keys() - staying):
                # A name such as red-1 that the roster now gives to someone else gets a new token.
                has_left = enrolment.known[name].roster in replaced or name in entries
                (outcome.revoked if has_left else outcome.left_alone).append(name)
            outcome.revoked.sort()
            outcome.left_alone.sort()
            for name in outcome.revoked:
                del callers[name]

            number = max((one.roster for one in enrolment.known.values()), default=0) + 1
            for name, student in zip(names, students, strict=True):
                place = {"roster": number, "file": path.name}
                if name in staying:
                    _update(callers, name, entries[name], outcome)
                    if enrolment.known[name].roster not in replaced:
                        place = enrolment.known[name].model_dump(include={"roster", "file"})
                else:
                    insert_caller(callers, access_file, name, token := new_token(), entries[name])
                    # This comes before the access file is saved, as a token that is not written down is lost.
                    handouts.write(name, student, token, enrolment, undo)
                    outcome.added[name] = student
                token_sha256 = callers[name]["token_sha256"]
                enrolment.known[name] = Enrolled(**student._asdict(), token_sha256=token_sha256, **place)

            if exercise:
                seats, gone = seats_of(path, roster, names, entries), enrolment.known.keys() - callers.keys()
                _restore_on_failure(exercise.resolve(), undo)
                fill_teams = plugins.load("roster_teams", "exercise")
                outcome.teams = fill_teams(exercise, seats, others=callers.keys() - entries.keys(), gone=gone)
            _restore_on_failure(enrolment.path, undo)
            replace_file(enrolment.path, enrolment.as_text())
        undo.pop_all()
    return outcome


def _update(callers: dict[str, Any], name: str, entry: Mapping[str, Any], outcome: Outcome) -> None:
    """Give a caller who stays the roster's rights. It keeps its token, and any pause."""
    before = callers[name]
    callers[name] = {**entry, **{key: before[key] for key in _KEPT if key in before}}
    old, new = _settings(before), _settings(callers[name])
    outcome.kept.append(name)
    for key in {**old, **new}:
        if old.get(key) != new.get(key):
            outcome.changes[f"{key} is now {new[key]}" if key in new else f"{key} is removed"].append(name)


def _settings(entry: Mapping[str, Any]) -> dict[str, str]:
    """Return each right and variable that an entry sets, as a roster's cell would have it."""
    grant = Grant.model_validate(entry)
    lists = {key: ",".join(getattr(grant, key)) for key in ("servers", "tools", "approve")}
    switches = {key: "yes" for key in ("read_only", "instructor") if getattr(grant, key)}
    expires = grant.expires and f"{grant.expires:%Y-%m-%d %H:%M %Z}"
    settings = {**lists, **switches, "expires": expires, "env_file": grant.env_file, **grant.values}
    return {key: text for key, text in settings.items() if text}


def _listed(names: list[str]) -> str:
    return f"{len(names)}: {', '.join(names)}."


def _restore_on_failure(path: Path, undo: ExitStack) -> None:
    """Have `undo` put a file back as it is now."""
    before = path.read_bytes() if path.exists() else None

    def restore() -> None:
        with suppress(OSError):  # the error that led here is the one to report
            if before is None:
                path.unlink()
            elif path.read_bytes() != before:
                replace_file(path, before.decode(errors="surrogateescape"))

    undo.callback(restore)
