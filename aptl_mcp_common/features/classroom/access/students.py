"""Finds who each row of a roster is, and gives them a caller's name."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from anyascii import anyascii

from aptl_mcp_common.serving.access.grants import RESERVED_NAMES

# Moodle writes its headings in the user's language, so those of German, Spanish and French are here too.
_FULL_NAMES = ("name", "full_name", "fullname", "student", "student_name", "display_name", "participant")
_FIRST_NAMES = (
    *("first_name", "firstname", "given_name", "forename", "student_first_name"),
    *("vorname", "nombre", "prenom"),
)
_LAST_NAMES = (
    *("last_name", "lastname", "surname", "family_name", "student_last_name"),
    *("nachname", "apellido(s)", "apellidos", "nom", "nom_de_famille"),
)
_LOGINS = (
    *("username", "user_name", "login", "login_id", "sis_login_id"),
    *("email", "e_mail", "email_address", "student_email"),
    *("e_mail_adresse", "direccion_de_correo", "adresse_de_courriel"),
)
_IDS = ("id", "student_id", "sis_user_id", "id_number", "orgdefinedid")

NAMING_COLUMNS = frozenset([*_FULL_NAMES, *_FIRST_NAMES, *_LAST_NAMES, *_LOGINS])
"""A roster needs one of these columns."""
STUDENT_COLUMNS = NAMING_COLUMNS | {*_IDS}

_USABLE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_MAX_STEM_LENGTH = 56


class Student(NamedTuple):
    """The person of one row."""

    name: str
    """As the roster has it."""
    ids: tuple[str, ...]
    """Their login, email address or number, which tell namesakes apart."""

    @property
    def is_caller_name(self) -> bool:
        return bool(_USABLE_NAME.fullmatch(self.name))

    def __str__(self) -> str:
        return f"{self.name} ({', '.join(self.ids)})" if self.ids else self.name


def student_of(cells: Mapping[str, str]) -> Student:
    """Return the student of a row, whose cells are under their `column_key`. The name may be empty."""

    def first_of(keys: Iterable[str]) -> str:
        return next((" ".join(cells[key].split()) for key in keys if key in cells), "")

    # Brightspace puts # before each login and number, so that a spreadsheet keeps them as text.
    ids = list(dict.fromkeys(first_of([key]).lstrip("#") for key in (*_LOGINS, *_IDS) if key in cells))
    name = first_of(_FULL_NAMES) or f"{first_of(_FIRST_NAMES)} {first_of(_LAST_NAMES)}".strip()
    name = name or first_of(_LOGINS).lstrip("#")
    return Student(name, tuple(one for one in ids if one != name))


def caller_names(students: Sequence[Student]) -> list[str]:
    """Return each student's caller name. A name that can be a caller's is kept as it is.

    Namesakes get a suffix from who they are, and not from their order, so a later export gives the same.
    """
    stems = [student.name if student.is_caller_name else _stem(student.name) for student in students]
    counts = Counter(stem.lower() for stem in stems)
    names = []
    for student, stem in zip(students, stems, strict=True):
        is_taken = counts[stem.lower()] > 1 or stem in RESERVED_NAMES
        if stem and is_taken and not student.is_caller_name:
            digest = hashlib.sha256(str(student).encode(errors="replace")).hexdigest()
            names.append(f"{stem[:_MAX_STEM_LENGTH]}-{digest[:6]}")
        else:
            names.append(stem)
    return names


def _stem(name: str) -> str:
    """Return `zoe-ames` for `Zoë Ames`, `Ames, Zoë` and `zoe.ames@example.edu`."""
    last, _, first = name.partition("@")[0].partition(",")
    words = re.findall("[a-z0-9]+", re.sub("['`]", "", anyascii(f"{first} {last}")).lower())
    return "-".join(words)[:_MAX_STEM_LENGTH].rstrip("-")
