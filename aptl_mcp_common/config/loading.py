"""Finds a config, reads it, fills in its variables and validates it."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeAlias

from pydantic import ValidationError

from ..errors import Problem, UnusableFileError, suggestion
from ..logs import logger, redact_in_logs
from ..redaction.secrets import Secrets
from .containers import unseen_engines
from .credentials import guarded, secrets_from_variables
from .files import absolute, is_file, read_json, repeated_key_problems
from .limits import MAX_VALUES, require_bounded
from .models import Config
from .problems import UnknownKeyProblem
from .shipped import shipped_configs
from .variables import Variables, found_env_files, inherited_from, texts_within, unset_within, variables_in
from .vocabulary import with_terms
from .written import as_object

MAX_CONFIG_BYTES = 4 * 1024 * 1024
MAX_BASES = 8

ConfigSource: TypeAlias = str | PathLike[str] | Mapping[str, Any] | Config

loaded_secrets: ContextVar[Secrets | None] = ContextVar("loaded_secrets", default=None)
"""If it is set, it gets the secrets of each config that is loaded, and keeps them when the config is gone."""


def load_config(source: ConfigSource, env_file: str | PathLike[str] | None = None) -> Config:
    """Load a shipped server by name, a JSON file by path, or a dict of the same shape.

    An unset variable is not an error here. A call that needs it fails later, and names it.

    Raises:
        ConfigError: The config cannot be used. The message lists every problem that was found.
    """
    if isinstance(source, Config):
        return source
    return Draft.read(source, env_file).load()


def config_path(target: str | PathLike[str]) -> Path:
    """Return the file that a shipped server's name, or a path, refers to."""
    return (shipped_configs().get(target) if isinstance(target, str) else None) or absolute(target)


@dataclass(frozen=True)
class Draft:
    """A config that has been read and has its variables filled in, but is not yet validated."""

    label: str
    """What messages call the config, which is usually its path."""
    written: Any
    """The document before its variables were filled in."""
    document: Any
    folder: Path
    """The folder that its relative paths are resolved against."""
    repeated_keys: list[Problem]
    values: Variables = field(repr=False)
    """The values that its variables were filled in from."""
    _secrets: Secrets = field(default_factory=Secrets)
    """The secrets that validation has seen so far."""

    @classmethod
    def read(
        cls,
        source: str | PathLike[str] | Mapping[str, Any],
        env_file: str | PathLike[str] | None,
        *,
        edited: Any = None,
    ) -> Self:
        """Read a config, those that it extends and its `.env` files, or raise `UnusableFileError`.

        `edited` stands in for the file's content, so that a change can be checked before it is saved.
        """
        chosen = absolute(env_file) if env_file else None
        if isinstance(source, Mapping):
            label, document, home, folder = "The config", dict(source), Path.cwd(), Path.cwd()
        else:
            path = config_path(source)
            label, document, home, folder = str(path), edited or _parse(path), path.parent, path.parent
            if path != absolute(source):  # a shipped config: the user's files are not beside it
                folder = chosen.parent if chosen and is_file(chosen) else Path.cwd()
        require_bounded(label, document)
        values = Variables.read(chosen, found_env_files(Path.cwd(), home), os.environ)
        repeated = repeated_key_problems(label, document)
        document = _with_bases(label, document, home, repeated)
        if as_object(document).get("extends"):
            require_bounded(label, document)
        return cls(label, document, _filled(label, document, values), folder, repeated, values)

    def with_values(self, values: Mapping[str, str]) -> Self:
        """Return the same config with these values above all others. No file is read again."""
        merged = self.values.with_values(values)
        document = _filled(self.label, self.written, merged)
        return replace(self, document=document, values=merged, _secrets=Secrets())

    @property
    def skipped_lines(self) -> list[Problem]:
        """The lines of `.env` files that could not be read."""
        return list(self.values.skipped)

    def unset_variables(self) -> list[Problem]:
        """Return a problem for each key that needs a variable that is not set, or whose value is refused."""
        fix = "is not set. Set it in the environment or a .env file."
        return [
            Problem(self.label, text.refusal or f"the variable {' or '.join(text.names)} {fix}", key)
            for key, text in unset_within(self.document)
        ]

    @property
    def variables(self) -> list[str]:
        """The names of all the variables that the config refers to."""
        return list(dict.fromkeys(name for _, text in self._templates for name in variables_in(text)))

    def variables_at(self, key: str) -> list[str]:
        """Return the variables that this key, or any key within it, gets its value from."""
        texts = (text for path, text in self._templates if f"{path}.".startswith(f"{key}."))
        return list(dict.fromkeys(name for text in texts for name in variables_in(text)))

    @cached_property
    def _templates(self) -> list[tuple[str, str]]:
        return [(path, text) for path, text in texts_within(self.written) if "${" in text]

    def explain(self, problems: Iterable[Problem]) -> Iterator[Problem]:
        """Redact each problem, and name the variables that its value came from, as they may be at fault."""
        unset, templates = {one.key: one for one in self.unset_variables()}, dict(self._templates)
        for problem in problems:
            names = variables_in(templates.get(problem.key or "", ""))
            # A message may quote a value, such as an expression, into which a secret was substituted.
            message = self._secrets.redact(problem.message)
            if not names or isinstance(problem, UnknownKeyProblem):
                yield replace(problem, message=message)
            else:
                source = f"{message} Its value comes from {', '.join(names)}."
                yield unset.get(problem.key) or replace(problem, message=source)

    def load(self) -> Config:
        """Like `validate`, but first log a warning for each `.env` line that was skipped."""
        for line in self.skipped_lines:
            logger.warning("%s The line is skipped.", line)
        return self.validate()

    def valid_part(self) -> tuple[Config | None, list[Problem]]:
        """Return as much of the config as is valid, and the problems of the rest. Never serve such a part."""
        context = {"folder": self.folder, "secrets": self._secrets}
        try:
            return Config.model_validate(self.document, context=context), self.repeated_keys
        except ValidationError as error:
            from .all_faults import FaultyConfig

            faulty = FaultyConfig(self.document, error, context)
        problems = self.explain(fault.as_problem(self.label) for fault in faulty.faults)
        return faulty.valid_part, [*self.repeated_keys, *problems]

    def validate(self) -> Config:
        """Return the config, or raise `UnusableFileError` with its problems."""
        config, problems = self.valid_part()
        if problems or not config:
            raise UnusableFileError(problems)
        if unseen := list(unseen_engines(self.label, config.served_containers, self.values)):
            raise UnusableFileError(unseen)
        config.variable_secrets.add(*secrets_from_variables(self.written, self.values))
        redact_in_logs(config.secrets)
        if loaded := loaded_secrets.get():
            loaded.include(Secrets.union([config.secrets, config.variable_secrets]))
        return config


def _filled(label: str, written: Any, values: Variables) -> Any:
    try:
        return guarded(with_terms(label, written, values), values)
    except ValueError as error:
        raise UnusableFileError([Problem(label, f"{error}.")]) from None


def _with_bases(label: str, document: Any, folder: Path, repeated: list[Problem]) -> Any:
    """Lay a config over the chain of those that it extends, and add their repeated keys to `repeated`."""
    layers, seen = [document], {os.path.realpath(label)}
    while isinstance(layers[-1], Mapping) and isinstance(name := layers[-1].get("extends"), str):
        shipped = shipped_configs().get(name)
        path = shipped or folder / os.path.expanduser(name)  # noqa: PTH111 - as in `absolute`
        if not is_file(path):
            raise UnusableFileError([Problem(label, f"{name}: {_not_found(path)}", "extends")])
        if os.path.realpath(path) in seen or len(layers) > MAX_BASES:
            fault = f"{name} leads back to this config, or through more than {MAX_BASES} others."
            raise UnusableFileError([Problem(label, fault, "extends")])
        seen.add(os.path.realpath(path))
        label, folder, base = str(path), path.parent, _parse(path)
        require_bounded(label, base)
        if not isinstance(base, Mapping):
            raise UnusableFileError([Problem(label, "it is not a config, which is a JSON object.")])
        repeated += repeated_key_problems(label, base)
        # The user's files are not beside a shipped config, so its paths are relative to the user's config.
        layers.append(base if shipped else inherited_from(folder, base))
    return reduce(_overlay, reversed(layers))


def _parse(path: Path) -> Any:
    if not os.path.lexists(path):
        raise UnusableFileError([Problem(str(path), _not_found(path))])
    if path.suffix == ".py":
        fault = f"this is an entry point. Give its config, such as {path.stem}.json."
        raise UnusableFileError([Problem(str(path), fault)])
    return read_json(path, MAX_CONFIG_BYTES, MAX_VALUES)


def _not_found(path: Path) -> str:
    names = shipped_configs()
    if os.path.lexists(f"{path}.json"):
        return f"there is no such file. Did you mean {path.name}.json?"
    return f"there is no such file, and no shipped server of that name ({', '.join(names)})." + suggestion(
        path.name, names
    )


def _overlay(base: Any, own: Any, key: str = "") -> Any:
    """Merge objects key by key. Null removes a key of the base, and any other value replaces the base's.

    A block of another `type` replaces the base's, whose keys would not fit it. `disabled_tools` is
    added to, so that disabling one tool never enables another. A `warning` is about the base's `baseUrl`,
    so it goes when that is replaced.
    """
    if key == "disabled_tools" and isinstance(base, list) and isinstance(own, list):
        return [*base, *(name for name in own if name not in base)]
    if not (isinstance(base, Mapping) and isinstance(own, Mapping)):
        return own
    if key in ("auth", "channel", "alerts") and own.get("type", base.get("type")) != base.get("type"):
        return own
    if "baseUrl" in own:
        base = {name: value for name, value in base.items() if name != "warning"}
    merged = {**base, **{name: _overlay(base.get(name), value, name) for name, value in own.items()}}
    return {name: value for name, value in merged.items() if value is not None or base.get(name) is None}
