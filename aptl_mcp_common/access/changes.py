"""Puts each change to the access file in the record, once.

Whoever edits the file records the edit, and leaves a digest of the result in the state folder. A server
records any other change that it finds: an edit by hand, or one made with another state folder.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import ToolError
from ..record.recorder import Recorder
from ..redaction.secrets import Secrets
from ..util.files import make_private_folder, replace_file, state_folder
from .grants import Grant

Grants = Mapping[str, Grant]


def record_changes(before: Grants, after: Grants, by: str | None) -> None:
    """Write a line for each change. `by` is who made them, if that is known.

    A change must take effect even if it cannot be recorded, since it may be a revocation.
    """
    recorder = Recorder(Secrets())
    with suppress(ToolError, OSError):  # the recorder logs its own failure
        for event, details in _changes(before, after):
            recorder.event(event, by, details)
        make_private_folder(state_folder())
        replace_file(_digest_file(), _digest(after))
    recorder.close_files()


def is_recorded(grants: Grants) -> bool:
    """Tell whether the change that led to these grants is in this state folder's record."""
    with suppress(OSError):
        return _digest_file().read_bytes() == _digest(grants).encode()
    return False


def _changes(before: Grants, after: Grants) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, old in before.items():
        if name not in after or after[name].token_sha256 != old.token_sha256:
            yield "access.revoke", {"name": name}
    for name, new in after.items():
        if name not in before or before[name].token_sha256 != new.token_sha256:
            yield "access.add", {"name": name, **new.rights()}
            continue
        old_rights, new_rights = before[name].rights(), new.rights()
        changed = {
            key: new_rights.get(key)
            for key in (*old_rights, *new_rights)
            if old_rights.get(key) != new_rights.get(key)
        }
        if "paused" in changed:
            yield "access.pause" if changed.pop("paused") else "access.resume", {"name": name}
        if changed:
            yield "access.set", {"name": name, **changed}


def _digest(grants: Grants) -> str:
    text = "".join(name + grant.model_dump_json() for name, grant in grants.items())
    return hashlib.sha256(text.encode()).hexdigest()


def _digest_file() -> Path:
    return state_folder() / "access-recorded"
