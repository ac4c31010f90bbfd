"""Finds everything that is wrong with a config, without connecting to its target."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ...config.base import Block
from ...config.containers import Container, Login
from ...config.files import is_file
from ...config.loading import Draft
from ...config.models import Config
from ...config.problems import model_problems
from ...dispatch.catalog import Catalog
from ...errors import CAFileError, ConfigError, Problem, ToolError, UnusableFileError, UnusableToolsError
from .partial_config import PartialConfig

_FILES_TO_READ = ("ssh_key", "known_hosts", "ssh_config", "ca_cert_path")


@dataclass(frozen=True)
class Findings:
    """The result of checking one config."""

    target: str
    problems: list[Problem]
    tools: int | None = None
    """How many tools the config yields. None if its problems prevent a count."""

    @property
    def ok(self) -> bool:
        return not self.problems

    def as_json(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}

    def __str__(self) -> str:
        if self.ok:
            return f"{self.target}: ok, {counted(self.tools or 0, 'tool')}"
        return "\n  ".join(
            [f"{self.target}: {counted(len(self.problems), 'problem')}", *map(str, self.problems)]
        )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def check(target: str, env_file: str | None) -> Findings:
    """Find every problem of one config."""
    try:
        draft = Draft.read(target, env_file)
    except UnusableFileError as error:
        return Findings(target, error.problems)
    config, invalid = _valid_part(draft)
    problems = [*draft.skipped_lines, *draft.unset_variables(), *draft.repeated_keys, *invalid]
    tools = None
    if config:
        problems += draft.explain(Problem(draft.label, why, key) for key, why in _unusable_files(config))
        try:
            entries = Catalog([config]).entries
            tools = None if invalid else len(entries)
        except UnusableFileError as error:
            problems += error.problems
        except UnusableToolsError as error:
            problems += [Problem(draft.label, one.message) for one in error.problems]
        except ConfigError as error:
            problems.append(Problem(draft.label, str(error)))
    return Findings(target, list(dict.fromkeys(problems)), tools)


def _valid_part(draft: Draft) -> tuple[Config | None, list[Problem]]:
    """Return as much of the config as is valid, and the problems of the rest."""
    try:
        return Config.model_validate(draft.document, context=draft.validation_context), []
    except ValidationError as error:
        partial = PartialConfig(draft)
        # A config that cannot be loaded must never pass, even if each key is valid by itself.
        problems = partial.problems or model_problems(draft.label, draft.document, error)
    config = partial.config
    if config and not partial.has_every_tool:  # a disabled tool may be among those that are missing
        server = config.server.model_copy(update={"disabled_tools": []})
        config = config.model_copy(update={"server": server})
    return config, list(draft.explain(problems))


def _unusable_files(block: Block, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the key and the fault of each file that a call would read and could not use."""
    if getattr(block, "enabled", True) is False:
        return
    if isinstance(block, Container) and block.exec:  # its SSH files are never read
        if "exec" not in block.unset and not shutil.which(block.exec):
            yield f"{prefix}exec", f"there is no program {block.exec} on PATH."
        return
    for key, value in block:
        if key == "ca_cert_path" and getattr(block, "verify_ssl", True) is False:
            continue
        if key in _FILES_TO_READ and isinstance(value, Path):
            if fault := _file_fault(block, key, value):
                yield prefix + key, fault
        elif isinstance(value, Block):
            yield from _unusable_files(value, f"{prefix}{key}.")
        elif isinstance(value, dict):
            for name, item in value.items():
                if isinstance(item, Block):
                    yield from _unusable_files(item, f"{prefix}{key}.{name}.")


def _file_fault(block: Block, key: str, path: Path) -> str | None:
    """Read the file as a call would, and return what is wrong with it, if anything."""
    if not (is_file(path) and os.access(path, os.R_OK)):
        return f"there is no readable file {path}."
    try:
        if key == "ca_cert_path":
            from ...http.tls import TLSPolicy

            TLSPolicy(True, path, None).context()
        elif key == "ssh_key" and isinstance(block, Login) and "ssh_key_passphrase" not in block.unset:
            from ...channels.ssh.credentials import read_key

            passphrase = block.ssh_key_passphrase
            read_key(path, passphrase.get_secret_value() if passphrase else None)
    except CAFileError as error:
        return error.reason
    except ToolError as error:
        return str(error)
    return None
