"""Remembers whom each roster brought in, and finds the same students in a later version of it.

That is kept in a file beside the access file, since no server needs it or should hold the students' names.
A student is enrolled only while the access file has their token, so the two files cannot disagree.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from aptl_mcp_common.config.base import Block
from aptl_mcp_common.config.files import read_json
from aptl_mcp_common.config.problems import model_problems
from aptl_mcp_common.errors import UnusableFileError
from aptl_mcp_common.serving.access.grants import token_hash

from .roster import Student, caller_names, stem

MAX_FILE_BYTES = 16 * 2**20


class Enrolled(Block):
    """One student, as the latest roster that listed them has them."""

    name: str
    ids: dict[str, str] = Field(default_factory=dict)
    token_sha256: str
    roster: int = 0
    """The students of one roster share this number. 0 is for those whom an earlier release imported."""
    file: str = ""
    """The name of that roster's file."""

    @property
    def student(self) -> Student:
        return Student(self.name, self.ids)


class _RostersFile(Block):
    """The whole file, with each student under their caller's name."""

    version: Literal[1] = 1
    callers: dict[str, Enrolled] = Field(default_factory=dict)


class Enrolment:
    """The students that rosters have brought into one access file, also those who have since left.

    `callers` are the entries of that file. An earlier release kept no list, so a caller whose token is in
    the folder `out` counts as imported too.
    """

    def __init__(self, access_file: Path, callers: Mapping[str, Any], out: Path) -> None:
        self.path = Path(f"{access_file.resolve()}.rosters")
        self._tokens = {name: entry["token_sha256"] for name, entry in callers.items()}
        self._instructors = {name for name, entry in callers.items() if entry.get("instructor")}
        self.known = dict(_read(self.path).callers)
        for name, token in self._tokens.items():
            if not self.is_enrolled(name) and handed_token(out / name) == token:
                self.known[name] = Enrolled(name=name, token_sha256=token)

    def is_enrolled(self, name: str) -> bool:
        return name in self.known and self.known[name].token_sha256 == self._tokens.get(name)

    def names_for(self, students: Sequence[Student]) -> tuple[list[str], set[str]]:
        """Return each student's caller name, and the names of those who are known from an earlier import."""
        usual, found = caller_names(students), dict[int, str]()

        def pair(keys_of: Callable[[str, Student], Iterable[Hashable]]) -> None:
            """Pair each student with the earlier one who alone shares a key with them."""
            taken = set(found.values())
            rows, earlier = defaultdict(list), defaultdict(list)
            for row, student in enumerate(students):
                for key in () if row in found else keys_of(usual[row], student):
                    rows[key].append(row)
            for name, one in self.known.items():
                for key in () if name in taken else keys_of(name, one.student):
                    earlier[key].append(name)
            for key, (row, *others) in rows.items():
                if len(earlier[key]) == 1 and not others and row not in found:
                    name = earlier[key][0]
                    if name not in taken and self._may_be(students[row], name):
                        found[row] = name
                        taken.add(name)

        pair(lambda caller, one: [(stem(one.name), key, text.lower()) for key, text in one.ids.items()])
        pair(lambda caller, one: [(key, text.lower()) for key, text in one.ids.items()])
        pair(lambda caller, one: [caller.lower()])
        pair(lambda caller, one: [stem(one.name)])
        # A namesake must not take over the name under which the record has someone else's work.
        fresh = caller_names(students, taken={name.lower() for name in self.known})
        return [found.get(row, name) for row, name in enumerate(fresh)], set(found.values())

    def _may_be(self, student: Student, name: str) -> bool:
        """Tell whether neither the name that a row asks for nor its ids rule out this earlier caller."""
        ids = self.known[name].ids
        same = [text.lower() == ids[key].lower() for key, text in student.ids.items() if key in ids]
        return (any(same) or not same) and (
            not student.is_caller_name or student.name.lower() == name.lower()
        )

    def earlier_versions(self, file: str, staying: set[str]) -> set[int]:
        """Return the rosters that this one is a new version of.

        It shares students with them: half of them, or any if the file has the same name. So another class's
        list, or a few corrected rows, revokes no one.
        """
        students = [name for name in self.known if self.is_enrolled(name) and name not in self._instructors]
        sizes = Counter(self.known[name].roster for name in students)
        shared = [self.known[name] for name in students if name in staying]
        counts = Counter(one.roster for one in shared)
        return {
            one.roster for one in shared if one.file == file or 2 * counts[one.roster] >= sizes[one.roster]
        }

    def as_text(self) -> str:
        return json.dumps(_RostersFile(callers=self.known).model_dump(), indent=2) + "\n"


def handed_token(folder: Path) -> str | None:
    """Return the hash of the token in a handout, if there is one."""
    with suppress(OSError), (folder / "token.txt").open("rb") as file:
        return token_hash(file.readline(1000).strip())
    return None


def _read(path: Path) -> _RostersFile:
    if not path.exists():
        return _RostersFile()
    document = read_json(path, MAX_FILE_BYTES)
    try:
        return _RostersFile.model_validate(document)
    except ValidationError as error:
        raise UnusableFileError(list(model_problems(str(path), document, error))) from None
