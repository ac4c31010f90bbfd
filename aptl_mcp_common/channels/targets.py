"""Turns a container's config into a target. This is the one place that chooses the kind of transport."""

from functools import singledispatch

from ..config.containers import Container
from .base import Target
from .exec.target import exec_target_of
from .ssh.target import ssh_target_of


@singledispatch
def target_of(container: Container) -> Target:
    """Return the container's target, or raise `ToolError` if a variable that it needs is not set.

    A subclass of `Container` may register a target of its own.
    """
    container.require_variables()
    return exec_target_of(container, container.exec) if container.exec else ssh_target_of(container)
