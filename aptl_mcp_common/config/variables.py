"""Expands `${NAME}` and `${NAME:-default}` in a config's strings, from the environment and `.env` files."""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Self

from dotenv.parser import parse_stream

from ..errors import Problem
from .files import absolute, is_file, read_text

MAX_ENV_FILE_BYTES = 1024 * 1024

_MAX_PARENT_FOLDERS = 4
_MAX_DEFAULT_NESTING = 16
_TOKEN = re.compile(r"\$\$\{|\$\{(?P<name>[A-Za-z_]\w*)(?P<closer>\}|:-)|[{}]", re.ASCII)


class Unset(str):
    """A string that could not be expanded, since the variables in `names` are not set.

    Its value is the string as it was written in the config.
    """

    names: tuple[str, ...]

    @classmethod
    def of(cls, text: str, names: list[str]) -> Self:
        unset = cls(text)
        unset.names = tuple(dict.fromkeys(names))
        return unset


class Inherited(str):
    """A string from a config that another extends. As a relative path, it is relative to `folder`."""

    folder: Path

    @classmethod
    def of(cls, text: str, folder: Path) -> Self:
        inherited = cls(text)
        inherited.folder = folder
        return inherited


def inherited_from(folder: Path, value: Any) -> Any:
    """Return a copy of a JSON value in which each string remembers the folder."""
    return _map_strings(value, lambda text: Inherited.of(text, folder))


def env_files(working_folder: Path | None, config_folder: Path, env_file: Path | None) -> list[Path]:
    """Return the files to read variables from. A value in a later file overrides an earlier one.

    That is `env_file` alone, or else the working folder's `.env` and the nearest one in or above the config.
    """
    if env_file:
        return [env_file]
    folders = [config_folder, *config_folder.parents[:_MAX_PARENT_FOLDERS]]
    nearest = next(filter(None, map(_env_file_in, folders)), None)
    return [file for file in (working_folder and _env_file_in(working_folder), nearest) if file]


def _env_file_in(folder: Path) -> Path | None:
    return folder / ".env" if is_file(folder / ".env") else None


def read_variables(
    files: Iterable[Path], environment: Mapping[str, str]
) -> tuple[dict[str, str], list[Problem]]:
    """Return the variables, and the lines that could not be read. The environment overrides the files.

    An empty value counts as unset, so a `NAME=` line left from a template overrides nothing.
    """
    pairs, skipped = [], []
    for file in files:
        for key, value, (text, line), failed in parse_stream(
            io.StringIO(read_text(file, MAX_ENV_FILE_BYTES), newline=None)
        ):
            if failed or (key and value is None):
                line += text[: len(text) - len(text.lstrip())].count("\n")
                skipped.append(Problem(str(file), "write NAME=value, with any quotes closed.", line=line))
            pairs.append((key, value))
    variables = {name: value for name, value in (*pairs, *environment.items()) if name and value}
    return variables, list(dict.fromkeys(skipped))


def command_variables(env_file: str | PathLike[str] | None) -> dict[str, str]:
    """Return the variables for a command's own settings, from the environment and one file."""
    files = [absolute(env_file)] if env_file else filter(is_file, [Path(".env")])
    return read_variables(files, os.environ)[0]


def variables_in(text: str) -> list[str]:
    """Return the names of the variables that a string refers to."""
    return list(dict.fromkeys(token["name"] for token in _TOKEN.finditer(text) if token["name"]))


def substitute(value: Any, variables: Mapping[str, str]) -> Any:
    """Return a copy of a JSON value with its variables expanded. A variable's value is not expanded again.

    Raises:
        ValueError: A default has no closing brace, or defaults are nested too deeply.
    """

    def expand(text: str) -> str:
        if "${" not in text:
            return text
        expanded = _expand(text, variables)
        if isinstance(text, Inherited) and not isinstance(expanded, Unset):
            return Inherited.of(expanded, text.folder)
        return expanded

    return _map_strings(value, expand)


def escaped(value: Any) -> Any:
    """Return a copy of a JSON value with each `${` escaped, so that `substitute` restores the original."""
    return _map_strings(value, lambda text: text.replace("${", "$${") if "${" in text else text)


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {key: _map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


@dataclass
class _Level:
    """The part of a string that is being expanded: the whole string, or a default that is not yet closed."""

    name: str = ""
    parts: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    open_braces: int = 0
    """Counts unclosed braces, so that a `{placeholder}` within a default does not end the default."""


def _expand(text: str, variables: Mapping[str, str]) -> str:
    levels = [_Level()]
    position = 0
    for token in _TOKEN.finditer(text):
        level, name = levels[-1], token["name"]
        level.parts.append(text[position : token.start()])
        position = token.end()
        if token["closer"] == ":-":
            if len(levels) > _MAX_DEFAULT_NESTING:
                raise ValueError(
                    f"defaults are nested more than {_MAX_DEFAULT_NESTING} deep in ${{{name}:-...}}"
                )
            levels.append(_Level(name))
        elif name:
            level.parts.append(variables.get(name, token[0]))
            level.missing += [] if name in variables else [name]
        elif token[0] == "}" and level.name and not level.open_braces:
            levels.pop()
            levels[-1].parts.append(variables.get(level.name, "".join(level.parts)))
            if level.missing and level.name not in variables:
                levels[-1].missing += [level.name, *level.missing]
        else:
            level.open_braces += -1 if token[0] == "}" else 1
            level.parts.append(token[0].replace("$$", "$"))
    whole = levels.pop()
    if levels:
        raise ValueError(f"the default of ${{{whole.name}:-...}} lacks its closing brace")
    return Unset.of(text, whole.missing) if whole.missing else "".join(whole.parts) + text[position:]


def unset_within(value: object, path: str = "") -> Iterator[tuple[str, Unset]]:
    """Yield the dotted path and the text of each string in a JSON value that needs an unset variable."""
    return ((place, text) for place, text in texts_within(value, path) if isinstance(text, Unset))


def texts_within(value: object, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted path and the text of each string in a JSON value."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, Mapping | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from texts_within(item, f"{path}.{key}" if path else str(key))
