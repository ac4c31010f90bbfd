"""Checks a record against the heads of every round of an exercise, and checks the record in a pack."""

from pathlib import Path

from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.record.heads import Heads
from aptl_mcp_common.record.verification import Verification, verify_record

from .file import load_exercise
from .packs.archive import digest_of
from .packs.manifest import EXERCISE, MANIFEST, RECORD
from .packs.opening import exercise_in, is_pack, read_manifest, unpacked


def verify(record: Path, exercise_file: Path | None) -> Verification:
    """Check a record's folder or a pack. With an exercise file, its heads must hold as well."""
    exercise = load_exercise(exercise_file) if exercise_file else None
    heads = [one.record_heads for one in exercise.all_rounds if one.record_heads] if exercise else []
    if exercise and not heads:
        raise ConfigError(f"{exercise_file} has no record_heads. aptl-mcp exercise stop stores them.")
    if record.is_file():
        if not is_pack(record):
            raise ConfigError(f"{record} is a file, and not a pack. Give the folder that holds it.")
        with unpacked(record) as (folder, _, changed):
            return _verify_pack(record, folder, changed, heads)
    # Whoever can change a record can also put a manifest beside it, so none is trusted over given heads.
    unzipped = _pack_around(record)
    if unzipped and (not exercise_file or exercise_file.resolve() == (unzipped / EXERCISE).resolve()):
        manifest = read_manifest(unzipped, unzipped)
        files = {one.relative_to(unzipped).as_posix(): one for one in unzipped.rglob("*") if one.is_file()}
        found = {name: digest_of(files[name]) for name in manifest.files if name in files}
        changed = [name for name, digest in manifest.files.items() if found.get(name) != digest]
        changed += sorted(name for name in files.keys() - found.keys() if name.startswith(f"{RECORD}/"))
        return _verify_pack(unzipped, unzipped, changed, heads)
    return verify_record(record, *heads)


def _pack_around(record: Path) -> Path | None:
    """Return the folder of an unzipped pack, if this is that folder or its record."""
    folder = record.resolve().parent if record.resolve().name == RECORD else record
    return folder if (folder / MANIFEST).is_file() else None


def _verify_pack(pack: Path, folder: Path, changed: list[str], given: list[Heads]) -> Verification:
    exercise = exercise_in(pack, folder)
    part = exercise.record_part
    assert part
    result = verify_record(folder / RECORD, exercise.record_heads, withheld=part.withheld)
    problems = [
        *(f"{name}: it was changed after the pack was made." for name in changed),
        *(f"Before it was packed: {problem}" for problem in part.problems),
    ]
    if given and exercise.record_heads not in given:
        problems.append(f"{pack}: its heads are not those of any round in the exercise file.")
    inside = [one.replace(str(folder / RECORD), str(pack)) for one in result.problems]
    result.problems, result.problem_count = [*inside, *problems], result.problem_count + len(problems)
    return result
