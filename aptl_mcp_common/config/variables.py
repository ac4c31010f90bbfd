"""`${NAME}` and `${NAME:-default}` in a config's texts, and where their values come from."""

import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from dotenv.parser import parse_stream

from ..errors import Problem
from .files import is_file, read_text

MAX_ENV_FILE_BYTES = 1024 * 1024

_FOLDERS_ABOVE = 4
_MAX_DEFAULTS_DEEP = 16
_TOKEN = re.compile(r"\$\$\{|\$\{(?P<name>[A-Za-z_]\w*)(?P<closer>\}|:-)|[{}]", re.ASCII)


class Unset(str):
    """A text that needs variables which are not set. It reads as it was typed."""

    names: tuple[str, ...]

    @classmethod
    def of(cls, text: str, names: list[str]) -> Self:
        unset = cls(text)
        unset.names = tuple(dict.fromkeys(names))
        return unset


def env_files(working_folder: Path | None, config_folder: Path, env_file: Path | None) -> list[Path]:
    """The working folder's `.env`, the config's, and `env_file`. A later one wins."""
    folders = [config_folder, *config_folder.parents[:_FOLDERS_ABOVE]]
    nearest = next(filter(None, map(_env_file_in, folders)), None)
    return [file for file in (working_folder and _env_file_in(working_folder), nearest, env_file) if file]


def _env_file_in(folder: Path) -> Path | None:
    return folder / ".env" if is_file(folder / ".env") else None


def read_variables(
    files: Iterable[Path], environment: Mapping[str, str]
) -> tuple[dict[str, str], list[Problem]]:
    """The files' values under those of the environment, and the lines that could not be read.

    An empty value counts as unset, so a blank line of a template hides nothing below it.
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


def variables_in(text: str) -> list[str]:
    return list(dict.fromkeys(token["name"] for token in _TOKEN.finditer(text) if token["name"]))


def substitute(value: Any, variables: Mapping[str, str]) -> Any:
    """A copy of a JSON value with variables filled in. A value is never searched for more.

    Raises:
        ValueError: A default is not closed.
    """
    return _with_texts(value, lambda text: _expand(text, variables))


def escaped(value: Any) -> Any:
    """A copy of a JSON value that `substitute` turns back into it."""
    return _with_texts(value, lambda text: text.replace("${", "$${"))


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) and "${" in value else value


@dataclass
class _Level:
    """The whole text, or a default that is still open."""

    name: str = ""
    parts: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    open_braces: int = 0
    """A default may hold a `{placeholder}`."""


def _expand(text: str, variables: Mapping[str, str]) -> str:
    levels = [_Level()]
    position = 0
    for token in _TOKEN.finditer(text):
        level, name = levels[-1], token["name"]
        level.parts.append(text[position : token.start()])
        position = token.end()
        if token["closer"] == ":-":
            if len(levels) > _MAX_DEFAULTS_DEEP:
                raise ValueError(
                    f"defaults are nested more than {_MAX_DEFAULTS_DEEP} deep in ${{{name}:-...}}"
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
    """Each text in a JSON value that needs an unset variable, with the path to it."""
    return ((place, text) for place, text in texts_within(value, path) if isinstance(text, Unset))


def texts_within(value: object, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, Mapping | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from texts_within(item, f"{path}.{key}" if path else str(key))
