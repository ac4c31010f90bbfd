"""Finds whose servers a project has, and compares what its release asks of them with what ours do.

A project holds the lab's own source, so this reads that. It runs none of it, and needs no lab.
"""

import ast
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from aptl_mcp_common.config.files import is_file, read_text
from aptl_mcp_common.config.loading import Draft
from aptl_mcp_common.dispatch.catalog import Catalog
from aptl_mcp_common.errors import ConfigError

from . import CAPTURE_CONTAINER, KALI_HOST, LAB_VARIABLES, RUN_ID
from .installing import Owner, installed_python, owner_of
from .project import CONFIG_NAME, ENTRY_POINT, MAX_FILE_BYTES, Project
from .server import as_the_labs

_IMPORT_SECONDS = 30
TESTED_RELEASES = ("8.1.0",)

_BROKER = "containers/kali-capture/broker.py"
_SIDECAR_SSHD = "containers/kali-capture/sshd_config"
_PROFILES = "src/aptl/workbench/profiles.py"
_CHANNEL_VARIABLES = {"APTL_SESSION_ID", "APTL_RUN_ID", "APTL_TRACE_ID"}
_HONOURED_VARIABLES = {*LAB_VARIABLES, *_CHANNEL_VARIABLES, "APTL_STATE_DIR", "APTL_DOCKER_BIN"}
# These tune the lab's own log of tool calls, whose place our record takes.
_UNNEEDED_VARIABLES = {
    "APTL_EXPERIMENT_NO_REDACT",
    "APTL_RED_CAPTURE_INCLUDE_RESULT",
    "APTL_RED_CAPTURE_PATH",
}
_VARIABLE = re.compile(r"\b(?:APTL|LILRAE)_(?!HP_)[A-Z][A-Z0-9_]+")
# Each is a file, some text that it has in a tested release, and what we rely on that text for.
_RELIED_ON = (
    (_BROKER, '"-tt"', "the broker gives each program a terminal"),
    (_BROKER, "@127.0.0.1", "the broker's farewell names 127.0.0.1"),
    (_BROKER, "/var/log/aptl/captures", "the captures are in /var/log/aptl/captures"),
    (_BROKER, "capture session authority mismatch", "the broker says why it refuses a channel"),
    (_BROKER, "capture session admission is closed", "the broker says when a run is over"),
    (
        "src/aptl/backends/raes_evidence_acquisition.py",
        "mcp-side/sessions",
        "the census is mcp-side/sessions",
    ),
    (
        "src/aptl/core/evidence_bundle/projections/ocsf.py",
        "mcp-side/ocsf.jsonl",
        "OCSF is mcp-side/ocsf.jsonl",
    ),
    ("src/aptl/core/lab.py", "mcp/build-all-mcps.sh", "a start builds the servers with that script"),
    ("src/aptl/core/lab.py", RUN_ID, "a start gives the servers their run"),
    ("src/aptl/core/mcp_ingress.py", KALI_HOST, "a start gives red's server Kali's address"),
    ("src/aptl/core/mcp_ingress.py", CAPTURE_CONTAINER, "a start gives red's server the sidecar's name"),
    ("src/aptl/core/kill.py", ENTRY_POINT, "`aptl kill` finds a server by that path"),
)
_SOURCE_FOLDERS = ("src/aptl", "containers/kali-capture")


@dataclass(frozen=True)
class Status:
    """Whose servers are in place, and whether ours fit the project's release."""

    project: str
    release: str | None
    tested: bool
    servers: dict[str, Owner]
    build_script: Owner
    differences: list[str]
    """How the release's contract differs from the one that we meet."""
    unchecked: list[str]
    """The folders of the lab's source that the project lacks."""
    problems: list[str]
    """What keeps an installation from working, each with its remedy."""

    @classmethod
    def of(cls, project: Project) -> Self:
        servers = {server.name: owner_of(server / ENTRY_POINT) for server in project.servers}
        script, release = owner_of(project.build_script), project.release
        unchecked = [name for name in _SOURCE_FOLDERS if not (project.folder / name).is_dir()]
        differences = list(_differences(project, unchecked))
        owners, problems = {script, *servers.values()}, []
        again = f"Run `aptl-mcp lilrae install {project.folder}` again."
        if "aptl-mcp" in owners and len(owners) > 1:
            problems.append(f"Only some of our files are in place, as after an upgrade of the lab. {again}")
        if "aptl-mcp" in owners and not _has_our_package(python := installed_python(project)):
            problems.append(f"The launchers' Python ({python or 'unknown'}) cannot start aptl-mcp. {again}")
        tested = release in TESTED_RELEASES
        return cls(str(project.folder), release, tested, servers, script, differences, unchecked, problems)

    def require_known_contract(self) -> None:
        """Raise `ConfigError` if the release asks of its servers what ours may not do."""
        if self.differences:
            raise ConfigError(
                "\n".join([*self.about_release(), "Nothing was changed. --force installs anyway."])
            )

    def about_release(self) -> list[str]:
        """Return the lines that say whether the release is tested, and how it differs."""
        release = f"LilRAE {self.release}" if self.release else "This project's unknown release of LilRAE"
        tested = ", ".join(TESTED_RELEASES)
        lines = [f"{release} is {'a tested release' if self.tested else f'not tested; {tested} is'}."]
        if self.differences:
            lines += ["Its contract differs from the one that our servers meet:"]
            lines += [f"  - {difference}" for difference in self.differences]
        elif not self.tested:
            lines.append("No difference was found in what it asks of its servers.")
        return lines + [f"The project has no {name}, so that was not compared." for name in self.unchecked]

    def __str__(self) -> str:
        owners = {**self.servers, "build script": self.build_script}
        rows = [f"  {name:<18}{owner}" for name, owner in owners.items()]
        return "\n".join([f"Servers in {self.project}:", *rows, *self.about_release(), *self.problems])


def _has_our_package(python: str | None) -> bool:
    """Return whether it works with no variables and no home of ours, as a seat starts it."""
    try:
        command = [python or "", "-I", "-c", "import aptl_mcp_common"]
        return not subprocess.run(command, capture_output=True, timeout=_IMPORT_SECONDS).returncode
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return False


def _differences(project: Project, unchecked: list[str]) -> Iterator[str]:
    """Yield each way in which the project's contract differs from the one that our servers meet."""
    offered: dict[str, set[str]] = {}
    for server in project.servers:
        try:
            config = Draft.read(server / CONFIG_NAME, os.devnull).validate()
            offered[f"mcp/{server.name}/{ENTRY_POINT}"] = set(Catalog([config], adapt=as_the_labs).entries)
        except ConfigError as error:
            yield f"{server.name}'s config does not load: {error}"

    def source(name: str) -> str | None:
        if name.startswith(tuple(unchecked)):
            return None
        return read_text(project.folder / name, MAX_FILE_BYTES) if is_file(project.folder / name) else ""

    for name, text, purpose in _RELIED_ON:
        if (content := source(name)) is not None and text not in content:
            yield f"We rely on this: {purpose}. But {name} does not have {text}."
    if (profiles := source(_PROFILES)) is not None:
        yield from _tool_differences(project, profiles, offered)
    if (settings := source(_SIDECAR_SSHD)) is not None:
        yield from _channel_differences(settings)
    yield from _variable_differences(project)


def _tool_differences(project: Project, profiles: str, offered: dict[str, set[str]]) -> Iterator[str]:
    if not (demanded := _demanded_tools(profiles)):
        yield f"{_PROFILES} does not list the tools that the lab demands, in a form that we can read."
    for entry_point, names in demanded.items():
        if entry_point in offered:
            for verb, tools in (
                ("lack", names - offered[entry_point]),
                ("add", offered[entry_point] - names),
            ):
                if tools:
                    listed = ", ".join(sorted(tools))
                    yield f"The lab demands exact tools of {entry_point}, and ours would {verb} {listed}."
        elif not is_file((project.folder / entry_point).parent.parent / CONFIG_NAME):
            yield f"The lab starts {entry_point}, which has no {CONFIG_NAME} for us to serve."


def _demanded_tools(profiles: str) -> dict[str, set[str]]:
    """Return the tools of each `ServerProfile(id, entry point, secrets, tools)` in the lab's source."""
    demanded = {}
    try:
        for call in ast.walk(ast.parse(profiles)):
            if isinstance(call, ast.Call) and getattr(call.func, "id", None) == "ServerProfile":
                given = dict(zip(("id", "artifact_ref", "secrets", "tool_names"), call.args, strict=False))
                given |= {keyword.arg or "": keyword.value for keyword in call.keywords}
                demanded[ast.literal_eval(given["artifact_ref"])] = set(ast.literal_eval(given["tool_names"]))
    except (SyntaxError, ValueError, TypeError, KeyError, RecursionError):
        return {}
    return demanded


def _channel_differences(settings: str) -> Iterator[str]:
    accepted = set(" ".join(re.findall(r"(?im)^\s*AcceptEnv\s+(.*)", settings)).split())
    if accepted != _CHANNEL_VARIABLES:
        theirs, ours = (", ".join(sorted(names)) or "none" for names in (accepted, _CHANNEL_VARIABLES))
        yield f"The broker takes the variables {theirs} with each channel, and we send {ours}."


def _variable_differences(project: Project) -> Iterator[str]:
    """Yield a line about the variables that the lab's own servers read, and that we do not know."""
    sources = project.folder.glob("mcp/*/src/**/*.ts")
    names = {name for path in sources for name in _VARIABLE.findall(read_text(path, MAX_FILE_BYTES))}
    if unknown := sorted(names - _HONOURED_VARIABLES - _UNNEEDED_VARIABLES):
        yield f"The lab's own servers read {', '.join(unknown)}, which ours do not know."
