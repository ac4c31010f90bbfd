"""Chooses the container engine of a test, for the `engine` fixture of the shell tests."""

from contextlib import suppress

import psutil
import pytest

from aptl_mcp_common.channels.exec.target import ExecTarget

KUBECTL = ExecTarget("kubectl", "lab", namespace="class")
ON_DOCKER = pytest.param("docker", marks=pytest.mark.root)
on_docker = pytest.mark.parametrize("engine", [ON_DOCKER], indirect=True)
on_podman = pytest.mark.parametrize("engine", ["podman"], indirect=True)
on_both = pytest.mark.parametrize("engine", ["podman", ON_DOCKER], indirect=True)


def clients():
    """Return the exec processes that this process has started."""
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            found += [child] * ("aptl-mcp" in child.cmdline() and "exec" in child.cmdline())
    return found
