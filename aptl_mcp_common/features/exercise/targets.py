"""Reads the `target` of a shell call: `USER@HOST:PORT` for SSH, and `USER@PROGRAM://NAME...` for exec."""

from typing import NamedTuple


class ShellTarget(NamedTuple):
    """The account and the machine that a recorded call ran on."""

    user: str
    host: str
    """An address or a host name. For exec, it is the container's name, or `POD.NAMESPACE`."""
    over_ssh: bool


def shell_target(target: object) -> ShellTarget | None:
    """Return the parts of a line's `target`, or `None` if it names no shell."""
    user, at, address = str(target).rpartition("@")
    if not at:
        return None
    _, scheme, container = address.partition("://")
    if scheme:
        return ShellTarget(user, container.partition("/")[0], over_ssh=False)
    return ShellTarget(user, address.rsplit(":", 1)[0], over_ssh=True)
