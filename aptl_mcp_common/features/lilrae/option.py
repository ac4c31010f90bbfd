"""The `--project` flag, which points one of the library's commands at a lab."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import RUN_ID
from .recognising import named_project

if TYPE_CHECKING:
    from .project import Project


def add_project_flag(name: str, command: click.Command) -> None:
    """Give `--project` to a command that connects to the lab, or that uses its record."""
    subcommands = command.commands if isinstance(command, click.Group) else {}
    if name in ("call", "check", "client-config", "doctor", "serve"):
        meaning = "Take the addresses, secrets and run from this LilRAE project, and keep the record there."
        place = [one.name for one in command.params].index("env_file") + 1
        command.params.insert(place, _option(meaning, _use_named_project))
    elif name in ("approvals", "audit", "console", "debrief"):
        for one in subcommands.values() if name == "approvals" else [command]:
            one.params.append(_record_option())
    elif name == "exercise":
        subcommands["start"].params.append(_record_option(starts_exercise=True))
        subcommands["stop"].params.append(_record_option())


def _record_option(*, starts_exercise: bool = False) -> click.Option:
    """Return the flag for a command that only uses the state folder. It also finds a project by itself."""

    def callback(context: click.Context, option: click.Parameter, folder: Path | None) -> None:
        project = _use_named_project(context, option, folder or _project_of_state_folder())
        if not folder:  # a project that we found by ourselves must not choose where a secret goes
            named_project.set(None)
        if project and starts_exercise:
            # With a trace given, no trace context is written. The lab's next start would take it for its run.
            run = project.client_variables().get(RUN_ID) or secrets.token_hex(16)
            context.with_resource(_environment({RUN_ID: os.environ.get(RUN_ID) or run}))

    return _option("Use the record of this LilRAE project. By default, the one in this folder.", callback)


def _option(meaning: str, callback: Any) -> click.Option:
    folder = click.Path(path_type=Path)
    return click.Option(
        ["--project"], type=folder, metavar="FOLDER", help=meaning, callback=callback, expose_value=False
    )


def _use_named_project(
    context: click.Context, option: click.Parameter, folder: Path | None
) -> "Project | None":
    if folder is None:
        return None
    from .project import Project

    project = Project.at(folder)
    named_project.set(project)
    context.call_on_close(lambda: named_project.set(None))
    context.with_resource(_environment({"APTL_STATE_DIR": str(project.state_folder)}))
    return project


def _project_of_state_folder() -> Path | None:
    """Return the project whose `.aptl` is the state folder or, if none is set, in the working folder."""
    from aptl_mcp_common.record.trace_context import trace_context_path

    from .project import is_project

    state = trace_context_path().absolute().parent
    return state.parent if state.name == ".aptl" and is_project(state.parent) else None


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    earlier = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in earlier.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
