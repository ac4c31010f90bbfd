"""Puts each change to the access file in the record, once.

Whoever edits the file records the edit, and leaves a digest of the result in the state folder. A server
records any other change that it finds: an edit by hand, or one made with another state folder.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ...errors import ToolError
from ...files.writing import make_private_folder, replace_file, state_folder
from ...record.recorder import Recorder
from ...redaction.secrets import Secrets
from .grants import Grant

Grants = Mapping[str, Grant]

_last_recorded_here: dict[Path, str] = {}
"""The digest again, by its file. A full disk takes no file, but this process writes its lines later."""


@contextmanager
def recording_changes(before: Grants, after: Grants, by: str) -> Iterator[None]:
    """Record each change as started, run the block that makes them, and record whether it did.

    A change must take effect even if it cannot be recorded, since it may be a revocation.
    """
    recorder = Recorder(Secrets())
    with ExitStack() as stack:
        stack.callback(recorder.close_files)
        for event, details in _changes(before, after):
            stack.enter_context(recorder.action(event, by, details, essential=True))
        # The digest comes first, or a server could see the change and record it a second time.
        _note_as_recorded(after, recorder)
        try:
            yield
        except BaseException:
            _note_as_recorded(before, recorder)
            raise


def record_found_changes(before: Grants, after: Grants, recorder: Recorder) -> None:
    """Record the changes that a server has found in the file, unless whoever made them did so."""
    known = [_last_recorded_here.pop(_digest_file(), None)]
    with suppress(OSError):
        known.append(_digest_file().read_text(errors="replace"))
    if _digest(after) not in known:
        for event, details in _changes(before, after):
            recorder.event(event, None, details, essential=True)
        _note_as_recorded(after, recorder)


def _note_as_recorded(grants: Grants, recorder: Recorder) -> None:
    digest = _last_recorded_here[_digest_file()] = _digest(grants)
    with suppress(ToolError, OSError):
        recorder.check()  # if our lines may never be written, a server must record the change
        make_private_folder(state_folder())
        replace_file(_digest_file(), digest)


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
