"""Reads and edits the access file. Each edit is all or nothing, and is in the record once.

Whoever edits the file records the edit, and leaves a digest of the result in the state folder. A server
records any other change that it finds: an edit by hand, or one made with another state folder.
"""

import hashlib
import json
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ...config.files import read_text, too_deep
from ...config.problems import model_problems, syntax_problem
from ...dispatch.approvals import Approvals
from ...errors import ConfigError, Problem, ToolError, UnusableFileError, suggestion
from ...files.editing import locked
from ...files.writing import make_private_folder, replace_file, state_folder
from ...record.recorder import Recorder
from ...redaction.secrets import Secrets
from ...tool import LOCAL_CALLER
from .grants import FORMAT_VERSION, SHARED_TOKEN_CALLER, AccessFile, Grant, new_token, token_hash

MAX_FILE_BYTES = 2**20

Grants = Mapping[str, Grant]

_last_recorded_here: dict[Path, str] = {}
"""The digest again, by its file. A full disk takes no file, but this process writes its lines later."""


def read_grants(path: Path) -> dict[str, Grant]:
    return read_access_file(path).callers


def read_access_file(path: Path) -> AccessFile:
    """Read the whole file. A fault anywhere in it raises `ConfigError`."""
    try:
        document = json.loads(read_text(path, MAX_FILE_BYTES), object_pairs_hook=_reject_repeated_keys)
    except json.JSONDecodeError as error:
        raise UnusableFileError([syntax_problem(str(path), error)]) from None
    except RecursionError:
        raise too_deep(str(path)) from None
    except ValueError as error:
        raise UnusableFileError([Problem(str(path), f"{error}.")]) from None
    return _validated(path, document)


def add_caller(
    path: Path, name: str, servers: Sequence[str], tools: Sequence[str], read_only: bool, **more: Any
) -> str:
    """Add a caller to the file, and return its new token. `more` holds further keys of its `Grant`."""
    token = new_token()
    rights = {"servers": list(servers), "tools": list(tools or ["*"]), "read_only": read_only, **more}
    with editing(path, create=True) as callers:
        insert_caller(callers, path, name, token, rights)
    return token


def insert_caller(
    callers: dict[str, Any], path: Path, name: str, token: str, rights: Mapping[str, Any]
) -> None:
    """Add a caller to the entries that `editing` yields. Only the token's hash is stored."""
    if name in callers:
        raise ConfigError(
            f"{path} already has {name}. Change it with access set. To give it a new token, revoke it first."
        )
    callers[name] = {"token_sha256": token_hash(token.encode()), **rights}


def revoke_caller(path: Path, name: str) -> None:
    """Remove a caller from the file."""
    with editing(path) as callers:
        entry_of(callers, path, name)
        del callers[name]


def set_paused(
    path: Path,
    names: Iterable[str] | None,
    paused: bool,
    *,
    with_class: bool = False,
    by: str | None = LOCAL_CALLER,
) -> list[str]:
    """Pause or resume callers, and return their names.

    `None` means all, with the holders of the shared token, but it pauses no instructor.
    A pause `with_class` leaves a caller that is already paused as it is.
    """
    with _editing_whole(path, by=by) as document:
        callers, shared = document["callers"], document["shared_token"]
        entries = [shared] if names is None else []
        if names is None:
            students = [name for name, entry in callers.items() if not entry.get("instructor")]
            names = students if paused else [name for name, entry in callers.items() if entry.get("paused")]
            with_class = True
        chosen = list(dict.fromkeys(names))
        entries += [
            shared if name == SHARED_TOKEN_CALLER else entry_of(callers, path, name) for name in chosen
        ]
        for entry in entries:
            if not (paused and with_class and entry.get("paused")):
                entry.update(paused=paused, paused_with_class=paused and with_class)
    return chosen


def entry_of(callers: dict[str, Any], path: Path, name: str) -> dict[str, Any]:
    """Return one of the entries that `editing` yields, or raise `ConfigError`."""
    if name not in callers:
        raise ConfigError(f"{path} has no caller {name}.{suggestion(name, callers)}")
    entry: dict[str, Any] = callers[name]
    return entry


@contextmanager
def editing(path: Path, *, create: bool = False, by: str | None = LOCAL_CALLER) -> Iterator[dict[str, Any]]:
    """Yield the file's callers as a dict. Then validate it, write it back and record what `by` changed.

    If `by` is `None`, the server that finds the change records it.
    """
    with _editing_whole(path, create=create, by=by) as document:
        yield document["callers"]


@contextmanager
def _editing_whole(path: Path, *, create: bool = False, by: str | None) -> Iterator[dict[str, Any]]:
    if not (create or path.exists()):
        raise ConfigError(f"{path.resolve()}: there is no such file.")
    with locked(path, MAX_FILE_BYTES) as file:
        stored = read_access_file(file.path) if file.path.exists() else AccessFile(version=1, callers={})
        before = stored.callers
        edited = {**stored.as_json(), "version": FORMAT_VERSION, "shared_token": dict(stored.shared_token)}
        yield edited
        document = _validated(file.path, edited)
        if by is None or _state_folder_is_another_accounts():  # a running server does the rest
            file.save(document.as_json())
            return
        file.save(document.as_json(), recording_changes(before, document.callers, by))
        for name in before.keys() - document.callers.keys():
            Approvals().withdraw(name, None, time.time())  # no server may be running to do so


def _state_folder_is_another_accounts() -> bool:
    """Tell whether files that we put there, as root for example, would be closed to the server."""
    with suppress(OSError, AttributeError):  # there is no such folder yet, or this is Windows
        return state_folder().stat().st_uid != os.geteuid()
    return False


def _reject_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key[:100]} appears twice; keep one")
    return dict(pairs)


def _validated(path: Path, document: object) -> AccessFile:
    version = document.get("version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ConfigError(f"{path} has format version {version}, which needs a newer aptl-mcp.")
    try:
        return AccessFile.model_validate(document)
    except ValidationError as error:
        raise UnusableFileError(list(model_problems(str(path), document, error))) from None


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
