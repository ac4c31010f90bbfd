"""Creates, starts and stops an exercise."""

import json
import os
import secrets
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.files.writing import create_private, make_private_folder
from aptl_mcp_common.logs import logger
from aptl_mcp_common.record.files import require_record_folder
from aptl_mcp_common.record.heads import read_heads, store_heads
from aptl_mcp_common.record.recorder import recorded_action
from aptl_mcp_common.record.trace_context import given_trace_id, read_trace_context, trace_context_path
from aptl_mcp_common.tool import LOCAL_CALLER

from .file import editing_exercise, load_exercise, validate_exercise
from .model import Exercise
from .rounds import keep_round, teams_document


def create_exercise(path: Path, document: dict[str, Any]) -> None:
    """Write a new exercise file. Only its owner can read it, since it holds both teams' briefings."""
    validate_exercise(str(path), document)
    try:
        _write_new(path, create_private(path), document)
    except FileExistsError:
        raise ConfigError(f"{path} already exists. Edit it, or choose another name.") from None
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None


def start_exercise(
    path: Path, *, again: bool = False, join: bool = False, by: str = LOCAL_CALLER
) -> Exercise:
    """Set the exercise's start to now, and write a trace context for it unless the environment gives one.

    Args:
        path: The exercise file.
        again: Start it even though it has been run, and keep that run as a round.
        join: Use the trace context that is already there, as when APTL runs a scenario.
        by: Who starts it, for the record.
    """
    require_record_folder()
    # The event's last line follows the writing of the file, so that it says whether that worked.
    with ExitStack() as undo, ExitStack() as event:
        with editing_exercise(path) as document:
            exercise = validate_exercise(str(path), document)
            _require_startable(exercise, again=again)
            shared_trace_id = given_trace_id() or (join and _running_trace_id())
            if not (trace_id := shared_trace_id):
                trace_id = _create_trace_context(exercise.name)
                undo.callback(trace_context_path().unlink, missing_ok=True)  # it would block the next attempt
            now = datetime.now(UTC)
            if exercise.record_heads or (exercise.end and exercise.end <= now):
                if again and exercise.start:
                    keep_round(document, exercise)
                document.pop("end", None)
            document.pop("record_heads", None)
            document.pop("teams_at_stop", None)
            document.update(start=_format_time(now), trace_id=trace_id)
            details = {"name": exercise.name, "own_trace": not shared_trace_id}
            event.enter_context(recorded_action("exercise.start", details, caller=by))
        undo.pop_all()
    return load_exercise(path)


def stop_exercise(path: Path, record_folder: Path, *, by: str = LOCAL_CALLER) -> Exercise:
    """Set the exercise's end to now, unless that has passed, and store the heads of the record's chains."""
    with ExitStack() as event, editing_exercise(path) as document:
        exercise = _stoppable(path, document)
        event.enter_context(
            recorded_action("exercise.stop", {"name": exercise.name}, caller=by, essential=True)
        )
        now = datetime.now(UTC)
        end = max(now, exercise.start or now)  # the clock may have been set back since the start
        if not exercise.end or exercise.end > end:
            document["end"] = _format_time(end)
    # This is a second edit, so that the heads cover the line which says that the first one worked.
    with editing_exercise(path) as document:
        exercise = _stoppable(path, document)
        heads = read_heads(record_folder, exercise.start, datetime.now(UTC), exercise.trace_id)
        document["teams_at_stop"] = teams_document(exercise)
        document["record_heads"] = heads.model_dump(mode="json")
    try:
        store_heads(record_folder, heads)
    except ConfigError as error:
        logger.warning("%s To check the heads, run: aptl-mcp audit --verify --exercise %s", error, path)
    return load_exercise(path)


def remove_trace_context(exercise: Exercise) -> bool:
    """Remove the trace context if `start_exercise` wrote it for this exercise, and return whether it did."""
    path = trace_context_path()
    context = read_trace_context(path)
    if (context.get("exercise"), context.get("trace_id")) != (exercise.name, exercise.trace_id):
        return False
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot remove {path}: {error.strerror}.") from None
    return True


def _stoppable(path: Path, document: dict[str, Any]) -> Exercise:
    exercise = validate_exercise(str(path), document)
    if exercise.record_heads:  # new heads would cover any change that was made since
        remove_trace_context(exercise)  # that stop may have been killed before it did this
        raise ConfigError(f"{exercise.name} was already stopped.")
    if not exercise.start or (exercise.start > datetime.now(UTC) and not exercise.trace_id):
        raise ConfigError(f"{exercise.name} has not started. Start it with aptl-mcp exercise start.")
    return exercise


def _require_startable(exercise: Exercise, *, again: bool) -> None:
    if exercise.trace_id and not exercise.record_heads:
        raise ConfigError(f"{exercise.name} is already running. Stop it with aptl-mcp exercise stop.")
    if exercise.record_heads and not again:
        raise ConfigError(f"{exercise.name} has been run. To start another round of it, add --again.")


def _create_trace_context(name: str) -> str:
    """Write a trace context in APTL's format, unless there is one, and return its trace id."""
    path, trace_id = trace_context_path().absolute(), secrets.token_hex(16)
    context = {"trace_id": trace_id, "span_id": secrets.token_hex(8), "trace_flags": "01", "exercise": name}
    try:
        make_private_folder(path.parent)
        _write_new(path, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666), context)
    except FileExistsError:
        owner = read_trace_context(path).get("exercise")
        running = f"the exercise {owner}" if isinstance(owner, str) else "an APTL scenario"
        raise ConfigError(
            f"{path} shows that {running} is running. Stop that first, or add --join to share its trace. "
            "If nothing is running, delete the file."
        ) from None
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None
    return trace_id


def _running_trace_id() -> str:
    path = trace_context_path().absolute()
    if isinstance(trace_id := read_trace_context(path).get("trace_id"), str) and trace_id:
        return trace_id
    raise ConfigError(f"There is no trace to join: {path} is missing, or has no trace_id.")


def _write_new(path: Path, descriptor: int, document: dict[str, Any]) -> None:
    """Fill a file that was just created. If that fails it is removed, as it would block the next attempt."""
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def _format_time(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%S.%fZ}"
