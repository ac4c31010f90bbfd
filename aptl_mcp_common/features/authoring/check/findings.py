"""Finds everything that is wrong with a config, without connecting to its target."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from aptl_mcp_common.channels.plugin import CommandChannel
from aptl_mcp_common.config.base import Block
from aptl_mcp_common.config.containers import Container, Login
from aptl_mcp_common.config.files import is_file
from aptl_mcp_common.config.loading import Draft
from aptl_mcp_common.config.variables import unset_within
from aptl_mcp_common.dispatch.catalog import Catalog
from aptl_mcp_common.errors import (
    CAFileError,
    ConfigError,
    Problem,
    ToolError,
    UnusableFileError,
    UnusableToolsError,
)
from aptl_mcp_common.lab import current_lab
from aptl_mcp_common.text.wording import counted

_FILES_TO_READ = ("ssh_key", "known_hosts", "ssh_config", "ca_cert_path")


@dataclass(frozen=True)
class Findings:
    """The result of checking one config."""

    target: str
    problems: list[Problem]
    tools: int | None = None
    """How many tools the config yields. None if its problems prevent a count."""
    not_checked: list[str] = field(default_factory=list)
    """The keys that need a variable, a file or a program that is not here, if that was allowed."""

    @property
    def ok(self) -> bool:
        return not self.problems

    def as_json(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}

    def __str__(self) -> str:
        if not self.ok:
            verdict = counted(len(self.problems), "problem")
        else:
            verdict = "ok" if self.tools is None else f"ok, {counted(self.tools, 'tool')}"
        left_out = [f"Not checked: {', '.join(self.not_checked)}"] if self.not_checked else []
        return "\n  ".join([f"{self.target}: {verdict}", *map(str, self.problems), *left_out])


class _Absence(Problem):
    """A key names a file or a program that this machine does not have."""


def check(target: str, env_file: str | None, *, no_secrets: bool = False) -> Findings:
    """Find every problem of one config. With `no_secrets`, what this machine lacks is no problem."""
    try:
        draft = current_lab().read_config(target, env_file)
    except UnusableFileError as error:
        return Findings(target, error.problems)
    config, invalid = draft.valid_part()
    problems = [*draft.skipped_lines, *draft.unset_variables(), *invalid]
    tools = None
    if config:
        problems += draft.explain(_unusable_files(draft.label, config))
        try:
            entries = Catalog([config]).entries
            tools = None if invalid else len(entries)
        except UnusableFileError as error:
            problems += error.problems
        except UnusableToolsError as error:
            problems += [Problem(draft.label, one.message) for one in error.problems]
        except ConfigError as error:
            problems.append(Problem(draft.label, str(error)))
    absent = _absences(draft, problems) if no_secrets else {}
    problems = [problem for problem in dict.fromkeys(problems) if problem not in absent]
    return Findings(target, problems, tools, [problem.key for problem in absent if problem.key])


def _absences(draft: Draft, problems: list[Problem]) -> dict[Problem, None]:
    """Return those problems that a machine with the variables, files and programs would not have."""
    unset = {key for key, text in unset_within(draft.document) if not text.refusal}
    variables = [problem for problem in draft.unset_variables() if problem.key in unset]
    return dict.fromkeys([*variables, *(problem for problem in problems if isinstance(problem, _Absence))])


def _unusable_files(label: str, block: Block, prefix: str = "") -> Iterator[Problem]:
    """Yield a problem for each file that a call would read and could not use."""
    if getattr(block, "enabled", True) is False:
        return
    if isinstance(block, Container) and not block.over_ssh:  # its SSH files are never read
        if block.channel:
            yield from _unusable_files(label, block.channel, f"{prefix}channel.")
        yield from _unusable_program(label, block, prefix)
        return
    for key, value in block:
        if key == "ca_cert_path" and getattr(block, "verify_ssl", True) is False:
            continue
        if key in _FILES_TO_READ and isinstance(value, Path):
            if not (is_file(value) and os.access(value, os.R_OK)):
                yield _Absence(label, f"there is no readable file {value}.", prefix + key)
            elif fault := _file_fault(block, key, value):
                yield Problem(label, fault, prefix + key)
        elif isinstance(value, Block):
            yield from _unusable_files(label, value, f"{prefix}{key}.")
        elif isinstance(value, dict):
            for name, item in value.items():
                if isinstance(item, Block):
                    yield from _unusable_files(label, item, f"{prefix}{key}.{name}.")


def _unusable_program(label: str, container: Container, prefix: str) -> Iterator[Problem]:
    """Yield a problem if the local program that reaches a container is missing."""
    program: str | None = None if "exec" in container.unset else container.exec
    key = f"{prefix}exec"
    if isinstance(channel := container.channel, CommandChannel) and not channel.unset:
        key = f"{prefix}channel"
        try:
            with channel.blamed():
                program = channel.command_line(["true"], terminal=False)[0]
        except ToolError as error:
            yield Problem(label, str(error), key)
    if program and not shutil.which(program):
        yield _Absence(label, f"there is no program {program} on PATH.", key)


def _file_fault(block: Block, key: str, path: Path) -> str | None:
    """Read the file as a call would, and return what is wrong with it, if anything."""
    try:
        if key == "ca_cert_path":
            from aptl_mcp_common.http.tls import TLSPolicy

            TLSPolicy(True, path, None).context()
        elif key == "ssh_key" and isinstance(block, Login) and "ssh_key_passphrase" not in block.unset:
            from aptl_mcp_common.channels.ssh.credentials import read_key

            passphrase = block.ssh_key_passphrase
            read_key(path, passphrase.get_secret_value() if passphrase else None)
    except CAFileError as error:
        return error.reason
    except ToolError as error:
        return str(error)
    return None
