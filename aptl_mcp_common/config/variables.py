"""Expands `${NAME}` and `${NAME:-default}` in a config's strings, from the environment and `.env` files."""

import io
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, Self

from dotenv.parser import parse_stream

from ..errors import Problem, UnusableFileError
from .files import absolute, is_file, read_text
from .written import QUERY_DATA_KEYS, as_object, object_at

MAX_ENV_FILE_BYTES = 1024 * 1024
MAX_ENV_FILE_ENTRIES = 20_000
MAX_SKIPPED_LINES = 100
MAX_EXPANDED_CHARACTERS = 4 * 1024 * 1024
"""How much text the values of variables may add to one config."""

_MAX_PARENT_FOLDERS = 4
_MAX_DEFAULT_NESTING = 16
_TOKEN = re.compile(r"\$\$\{|\$\{(?P<name>[A-Za-z_]\w*)(?P<closer>\}|:-)|[{}]", re.ASCII)


class Unset(str):
    """A string that has no usable value, most often since the variables in `names` are not set.

    Its value is the string as it was written in the config.
    """

    names: tuple[str, ...]
    refusal: str
    """Why the value may not be used, and what to do about it. It is empty if variables are merely unset."""

    @classmethod
    def of(cls, text: str, names: list[str], refusal: str = "") -> Self:
        unset = cls(text)
        unset.names, unset.refusal = tuple(dict.fromkeys(names)), refusal
        return unset


class Sourced(str):
    """A part of a login, which remembers the variables that it came from."""

    names: tuple[str, ...]

    @classmethod
    def of(cls, text: str, names: list[str]) -> Self:
        sourced = cls(text)
        sourced.names = tuple(names)
        return sourced


class Inherited(str):
    """A string from a config that another extends. As a relative path, it is relative to `folder`."""

    folder: Path

    @classmethod
    def of(cls, text: str, folder: Path) -> Self:
        inherited = cls(text)
        inherited.folder = folder
        return inherited


def inherited_from(folder: Path, config: Mapping[str, Any]) -> Any:
    """Return a copy of a config in which each string that may be a path remembers the folder."""
    marked = _map_strings(config, lambda text: Inherited.of(text, folder))
    for name, query in object_at(config, "queries").items():
        # A query's data stays plain, as JMESPath does not take a subclass of `str` for a string.
        data = {key: value for key, value in as_object(query).items() if key in QUERY_DATA_KEYS}
        object_at(marked, "queries", name).update(data)
    return marked


class Variables(Mapping[str, str]):
    """The values of variables, and where each came from."""

    def __init__(
        self,
        given: Mapping[str, str],
        found: Mapping[Path, Mapping[str, str]] | None = None,
        skipped: Mapping[Problem, Iterable[str]] | None = None,
    ) -> None:
        self.given = given
        """What the operator chose: the environment, a file that they named, or a caller's own values."""
        self.found = found or {}
        """What each `.env` that we found by ourselves sets. A later file overrides an earlier one."""
        self.skipped = skipped or {}
        """The lines that could not be read, each with the names that it may have been meant to set."""
        layers = (*self.found.values(), given)
        self._values = {name: value for layer in layers for name, value in layer.items()}
        self._unreadable = {name: line for line, names in self.skipped.items() for name in names}

    @classmethod
    def read(cls, env_file: Path | None, found: Iterable[Path], environment: Mapping[str, str]) -> Self:
        """Read `env_file` if there is one, and else the `found` files. The environment overrides them."""
        skipped: dict[Problem, list[str]] = {}
        given = _without_empty(environment.items())
        if env_file:
            return cls(_read_env_file(env_file, skipped) | given, None, skipped)
        return cls(given, {file: _read_env_file(file, skipped) for file in dict.fromkeys(found)}, skipped)

    def __getitem__(self, name: str) -> str:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    @cached_property
    def chosen(self) -> Self:
        """The variables as they would be if no file had been found."""
        return type(self)(self.given)

    def with_values(self, values: Mapping[str, str]) -> Self:
        return type(self)({**self.given, **values}, self.found, self.skipped)

    def found_in(self, name: str) -> Path | None:
        """Return the found file that a variable's value came from, or `None` if it did not come from one."""
        files = [file for file, values in self.found.items() if name in values and name not in self.given]
        return files[-1] if files else None

    def used_in(self, text: str) -> list[str]:
        """Return the variables whose values a string holds once it is expanded."""
        return list(dict.fromkeys(_expand(text, self._values).used))

    def expand(self, text: str) -> str:
        """Return a string with its variables filled in, or else `Unset`. A value is not expanded again."""
        if "${" not in text:
            return text
        whole = _expand(text, self._values)
        # A default must not stand in for an address or a CA that the operator tried to set.
        for name in (*whole.missing, *whole.defaulted):
            if line := self._unreadable.get(name):
                return Unset.of(text, [name], f"The value of {name} cannot be read. {line}")
        if whole.missing:
            return Unset.of(text, whole.missing)
        expanded = "".join(whole.parts)
        return Inherited.of(expanded, text.folder) if isinstance(text, Inherited) else expanded

    def substitute(self, value: Any) -> Any:
        """Return a copy of a JSON value with each string expanded.

        Raises:
            ValueError: A default has no closing brace, defaults are nested too deeply, or the
                result would be too large.
        """
        added = 0

        def expand(text: str) -> str:
            nonlocal added
            if "${" in text:
                added += sum(len(self._values.get(token["name"], "")) for token in _TOKEN.finditer(text))
            if added > MAX_EXPANDED_CHARACTERS:
                raise ValueError(f"its variables add more than {MAX_EXPANDED_CHARACTERS:,} characters")
            return self.expand(text)

        return _map_strings(value, expand)


def found_env_files(working_folder: Path | None, config_folder: Path | None) -> list[Path]:
    """Return the working folder's `.env`, and then the nearest one in or above the config's folder."""
    folders = [config_folder, *config_folder.parents[:_MAX_PARENT_FOLDERS]] if config_folder else []
    nearest = next(filter(None, map(_env_file_in, folders)), None)
    return [file for file in (working_folder and _env_file_in(working_folder), nearest) if file]


def _env_file_in(folder: Path) -> Path | None:
    return folder / ".env" if is_file(folder / ".env") else None


def read_variables(
    files: Iterable[Path], environment: Mapping[str, str]
) -> tuple[dict[str, str], list[Problem]]:
    """Return the variables, and the lines that could not be read. The environment overrides the files."""
    variables = Variables.read(None, files, environment)
    return dict(variables), list(variables.skipped)


def command_variables(env_file: str | PathLike[str] | None) -> Variables:
    """Return the variables for a command's own settings, from the environment and one file."""
    chosen = absolute(env_file) if env_file else None
    return Variables.read(chosen, found_env_files(Path.cwd(), None), os.environ)


def _read_env_file(file: Path, skipped: dict[Problem, list[str]]) -> dict[str, str]:
    """Return what a file sets, and add the lines that cannot be read to `skipped`."""
    content = _content_of(file)
    entries = list(islice(parse_stream(io.StringIO(content, newline=None)), MAX_ENV_FILE_ENTRIES + 1))
    if len(entries) > MAX_ENV_FILE_ENTRIES:
        fault = f"it has more than {MAX_ENV_FILE_ENTRIES:,} variables and comments."
        raise UnusableFileError([Problem(str(file), fault)])
    for key, value, (text, line), failed in entries:
        if failed or (key and value is None):
            line += text[: len(text) - len(text.lstrip())].count("\n")
            # A name alone sets nothing on purpose: Compose reads it as "take this from the environment".
            heads = (one.partition("=")[0] for one in text.splitlines() if failed and one.lstrip()[:1] != "#")
            problem = Problem(str(file), "write NAME=value, with any quotes closed.", line=line)
            skipped[problem] = re.findall(r"\w+", " ".join(heads))
            if len(skipped) > MAX_SKIPPED_LINES:
                fault = f"over {MAX_SKIPPED_LINES} of its lines are not NAME=value, so it is not a .env file."
                raise UnusableFileError([Problem(str(file), fault)])
    return _without_empty((entry.key, entry.value) for entry in entries)


def _content_of(file: Path) -> str:
    with suppress(OSError):  # reading it gives the error
        if stat.S_ISFIFO((status := file.stat()).st_mode):
            return _read_once(file, status.st_ino)
    return read_text(file, MAX_ENV_FILE_BYTES)


@cache
def _read_once(pipe: Path, inode: int) -> str:
    """Read a pipe, as in `--env-file <(pass show lab)`, which would be empty for a second config."""
    return read_text(pipe, MAX_ENV_FILE_BYTES)


def _without_empty(pairs: Iterable[tuple[str | None, str | None]]) -> dict[str, str]:
    """An empty value counts as unset, so that a `NAME=` line left from a template overrides nothing."""
    return {name: value for name, value in pairs if name and value}


def variables_in(text: str) -> list[str]:
    """Return the names of the variables that a string refers to."""
    return list(dict.fromkeys(token["name"] for token in _TOKEN.finditer(text) if token["name"]))


def escaped(value: Any) -> Any:
    """Return a copy of a JSON value with each `${` escaped, so that expanding it gives the original."""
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
    used: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    defaulted: list[str] = field(default_factory=list)
    open_braces: int = 0
    """Counts unclosed braces, so that a `{placeholder}` within a default does not end the default."""

    def add_variable(self, name: str, value: str | None, default: "_Level | None" = None) -> None:
        if value is not None:
            self.parts.append(value)
            self.used.append(name)
        elif default:
            self.parts += default.parts
            self.used += default.used
            self.missing += [name, *default.missing] if default.missing else []
            self.defaulted += [name, *default.defaulted]
        else:
            self.missing.append(name)


def _expand(text: str, variables: Mapping[str, str]) -> _Level:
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
            level.add_variable(name, variables.get(name))
        elif token[0] == "}" and level.name and not level.open_braces:
            levels.pop()
            levels[-1].add_variable(level.name, variables.get(level.name), level)
        else:
            level.open_braces += -1 if token[0] == "}" else 1
            level.parts.append(token[0].replace("$$", "$"))
    whole = levels.pop()
    if levels:
        raise ValueError(f"the default of ${{{whole.name}:-...}} lacks its closing brace")
    whole.parts.append(text[position:])
    return whole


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
