"""Turns a container's config into a target, through the channel that it names. Ours are `ssh` and `exec`."""

from typing import Literal

from .. import plugins
from ..config.containers import ChannelType, Container
from .base import Target


class SSHChannel(ChannelType):
    """Reaches the machine over SSH, with the container's own keys. This is the default."""

    type: Literal["ssh"]

    def target(self, container: Container) -> Target:
        from .ssh.target import ssh_target_of  # a server imports only the channels that it uses

        return ssh_target_of(container)


class ExecChannel(ChannelType):
    """Reaches a container with docker, podman or kubectl. The container's `exec` key implies it."""

    type: Literal["exec"]

    def target(self, container: Container) -> Target:
        from .exec.target import exec_target_of

        assert container.exec
        return exec_target_of(container, container.exec)


def target_of(container: Container) -> Target:
    """Return the container's target, or raise `ToolError` if a variable that it needs is not set."""
    container.require_variables()
    name = "exec" if container.exec else "ssh"
    channel = container.channel or plugins.load("channel", name).model_construct(type=name)
    target: Target = channel.target(container)
    return target
