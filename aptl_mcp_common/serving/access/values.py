"""A caller's own values for the configs' variables, and the configs that result from them."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ...config.base import secrets_within
from ...config.loading import Draft
from ...config.models import Config
from ...config.variables import read_variables
from ...errors import ConfigError, Problem, UnusableFileError, suggestion
from ...logs import logger
from ...shell.files.own_folders import make_own_folder, own_folder

_BLOCKS_THAT_CONNECT = {"containers", "api"}


def env_file_path(env_file: str, access_file: Path) -> Path:
    """Return the file that a grant's `env_file` names."""
    return access_file.resolve().parent / env_file


def own_values(values: Mapping[str, str], env_file: Path | None) -> dict[str, str]:
    """Return the values of a caller's env file, with `values` laid over them.

    Raises:
        UnusableFileError: The file is empty, or a line of it cannot be read. Going on would
            leave the caller on the shared target.
    """
    from_file, unreadable = read_variables([env_file] if env_file else [], {})
    if unreadable:
        raise UnusableFileError(unreadable)
    if env_file and not from_file:  # as it is for a moment while an editor saves it
        raise UnusableFileError([Problem(str(env_file), "it sets no variable.")])
    return {**from_file, **values}


def own_configs(caller: str, values: Mapping[str, str], drafts: Mapping[str, Draft]) -> dict[str, Config]:
    """Load again, with the caller's values, each config that uses one of them or makes connections.

    The caller then shares no connection with anyone. The configs are returned by name.

    Raises:
        UnusableFileError: A value does not suit the key that it goes into.
    """
    return {
        name: _with_own_transfer_folders(draft.with_values(values).validate(), caller)
        for name, draft in drafts.items()
        if values.keys() & draft.variables or (values and draft.document.keys() & _BLOCKS_THAT_CONNECT)
    }


def make_transfer_folders(config: Config) -> None:
    """Create the transfer folders of a caller's own config, so that no other caller can fill them first."""
    for container in config.containers.values():
        if isinstance(container.transfer_folder, Path):
            with suppress(OSError):  # a transfer tries again, and reports the cause
                make_own_folder(container.transfer_folder)


def require_no_secret(shown: Iterable[str], values: Mapping[str, str], drafts: Collection[Draft]) -> None:
    """Raise `ConfigError` if a config uses one of the `shown` variables, those of `--set`, as a secret."""
    for variable in shown:
        if any(_becomes_a_secret(variable, values, draft) for draft in drafts):
            raise ConfigError(
                f"{variable} is a secret, and the access file and the record show what --set gives. "
                "Put it in an env file for this caller."
            )


def warn_of_unused(caller: str, variables: Iterable[str], drafts: Iterable[Draft]) -> None:
    """Warn of each variable that none of the configs uses, since a typo leaves the shared target in place."""
    used = {name for draft in drafts for name in draft.variables}
    for name in variables:
        if name not in used:
            message = "%s has a value for %s, which none of its configs uses, so it has no effect.%s"
            logger.warning(message, caller, name, suggestion(name.upper(), used))


def _becomes_a_secret(variable: str, values: Mapping[str, str], draft: Draft) -> bool:
    """Tell whether the config's secrets depend on this variable. A user's name may equal its password."""
    if variable not in draft.variables:
        return False
    value, secrets = values[variable], set(secrets_within(draft.with_values(values).validate()))
    if not any(value in secret for secret in secrets):
        return False
    try:
        return secrets != set(secrets_within(draft.with_values({**values, variable: value + "0"}).validate()))
    except ConfigError:  # a secret may be any text, so this is a port or the like
        return False


def _with_own_transfer_folders(config: Config, caller: str) -> Config:
    containers = {
        name: one.model_copy(update={"transfer_folder": own_folder(one.transfer_folder, caller)})
        for name, one in config.containers.items()
        if isinstance(one.transfer_folder, Path)
    }
    return config.model_copy(update={"containers": config.containers | containers})
