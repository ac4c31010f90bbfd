"""Finds a config, reads it, fills in its variables and validates it."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeAlias

from pydantic import ValidationError

from ..dispatch.arguments import MAX_NESTING, nested_deeper_than
from ..errors import Problem, UnusableFileError, suggestion
from ..redaction.secrets import Secrets
from ..util.logs import logger, redact_in_logs
from .files import absolute, read_text
from .models import Config
from .problems import model_problems, syntax_problem
from .shipped import shipped_configs
from .variables import env_files, read_variables, substitute, texts_within, unset_within, variables_in

MAX_CONFIG_BYTES = 4 * 1024 * 1024

ConfigSource: TypeAlias = str | PathLike[str] | Mapping[str, Any] | Config


def load_config(source: ConfigSource, *, env_file: str | PathLike[str] | None = None) -> Config:
    """Load a shipped server by name, a JSON file by path, or a dict of the same shape.

    A variable that is not set is no error yet: the call that needs it fails and names it.

    Raises:
        ConfigError: With every problem that was found.
    """
    if isinstance(source, Config):
        return source
    return Draft.read(source, env_file).load()


def config_path(target: str | PathLike[str]) -> Path:
    return (shipped_configs().get(target) if isinstance(target, str) else None) or absolute(target)


@dataclass(frozen=True)
class Draft:
    """A config with its variables filled in, not yet validated."""

    label: str
    written: Any
    """The document before its variables were filled in."""
    document: Any
    folder: Path
    """Where its relative paths start."""
    repeated_keys: list[Problem]
    skipped_lines: list[Problem]

    @classmethod
    def read(
        cls, source: str | PathLike[str] | Mapping[str, Any], env_file: str | PathLike[str] | None
    ) -> Self:
        chosen = absolute(env_file) if env_file else None
        if isinstance(source, Mapping):
            label, document, home, folder = "The config", dict(source), Path.cwd(), Path.cwd()
        else:
            path = config_path(source)
            label, document, home, folder = str(path), _parse(path), path.parent, path.parent
            if path != absolute(source):  # nobody keeps their own files beside a shipped config
                folder = chosen.parent if chosen else Path.cwd()
        if nested_deeper_than(MAX_NESTING, document):
            raise _too_deep(label)
        variables, skipped = read_variables(env_files(Path.cwd(), home, chosen), os.environ)
        repeated = [Problem(label, "stands twice; keep one.", key) for key in _repeated_keys(document)]
        try:
            return cls(label, document, substitute(document, variables), folder, repeated, skipped)
        except ValueError as error:
            raise UnusableFileError([Problem(label, f"{error}.")]) from None

    def unset_variables(self) -> list[Problem]:
        fix = "is not set. Set it in the environment or a .env file."
        return [
            Problem(self.label, f"the variable {' or '.join(text.names)} {fix}", key)
            for key, text in unset_within(self.document)
        ]

    def variables_at(self, key: str) -> list[str]:
        """The variables that fill this key, or the keys within it."""
        texts = (text for path, text in self._templates if f"{path}.".startswith(f"{key}."))
        return list(dict.fromkeys(name for text in texts for name in variables_in(text)))

    @cached_property
    def _templates(self) -> list[tuple[str, str]]:
        return [(path, text) for path, text in texts_within(self.written) if "${" in text]

    def explained(self, problems: Iterable[Problem]) -> Iterator[Problem]:
        """Names the variable behind a refused value, as the config may not be the file to edit."""
        unset, templates = {one.key: one for one in self.unset_variables()}, dict(self._templates)
        for problem in problems:
            names = variables_in(templates.get(problem.key or "", ""))
            if not names or "no such key" in problem.message:
                yield problem
            else:
                source = f"{problem.message} Its value comes from {', '.join(names)}."
                yield unset.get(problem.key) or replace(problem, message=source)

    def load(self) -> Config:
        for line in self.skipped_lines:
            logger.warning("%s The line is skipped.", line)
        return self.validate()

    def validate(self) -> Config:
        secrets = Secrets()
        try:
            config = Config.model_validate(self.document, context={"folder": self.folder, "secrets": secrets})
        except ValidationError as error:
            # A message may quote a value, such as an expression, into which a secret was substituted.
            problems = model_problems(self.label, self.document, error)
            refused = self.explained(replace(one, message=secrets.redact(one.message)) for one in problems)
            raise UnusableFileError([*self.repeated_keys, *refused]) from None
        if self.repeated_keys:
            raise UnusableFileError(self.repeated_keys)
        redact_in_logs(config.secrets)
        return config


def _parse(path: Path) -> Any:
    if not os.path.lexists(path):
        raise UnusableFileError([Problem(str(path), _not_found(path))])
    if path.suffix == ".py":
        fault = f"this is an entry point. Give its config, such as {path.stem}.json."
        raise UnusableFileError([Problem(str(path), fault)])
    try:
        document = json.loads(read_text(path, MAX_CONFIG_BYTES), object_pairs_hook=_Object)
        json.dumps(document, ensure_ascii=False).encode()  # JSON can escape what no client can be sent
        return document
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise UnusableFileError([Problem(str(path), f"{half} is only half of a character.")]) from None
    except json.JSONDecodeError as error:
        raise UnusableFileError([syntax_problem(str(path), error)]) from None
    except ValueError:
        raise UnusableFileError([Problem(str(path), "it holds a number that is too long.")]) from None
    except RecursionError:
        raise _too_deep(str(path)) from None


def _not_found(path: Path) -> str:
    names = shipped_configs()
    if os.path.lexists(f"{path}.json"):
        return f"there is no such file. Did you mean {path.name}.json?"
    return f"there is no such file, and no shipped server of that name ({', '.join(names)})." + suggestion(
        path.name, names
    )


def _too_deep(label: str) -> UnusableFileError:
    return UnusableFileError([Problem(label, f"it is nested more than {MAX_NESTING} levels deep.")])


class _Object(dict[str, Any]):
    """A JSON object that remembers which keys it was given more than once."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]


def _repeated_keys(value: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(value, _Object):
        yield from (prefix + key for key in value.repeated)
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _repeated_keys(item, f"{prefix}{key}.")
