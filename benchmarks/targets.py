"""A target for a benchmark: one of the tests' SSH servers or containers. It needs what the tests need."""

import importlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from unittest.mock import patch

import psutil

KINDS = ["bash", "zsh", "dash", "ash", "wrapped", "podman", "docker"]
"""`ash` is on Dropbear, and `wrapped` is bash under script(1)."""


class BenchTarget(NamedTuple):
    """A running target, and how to look at it without the product's own code."""

    container: dict[str, object]
    """Its block for a config's `containers`."""
    scratch: str
    """A folder there that commands may write to."""
    read: Callable[[str], str]
    processes: Callable[[], list[psutil.Process]]
    """Returns the processes that its logins or execs have started."""


class Sshd(Protocol):
    """A running SSH server of the tests. Its home has no profile, so none is measured."""

    home: Path
    key: Path
    port: int
    user: str

    def container(self, **keys: object) -> dict[str, object]:
        """Return its block for a config's `containers`."""


def support(name: str) -> Any:
    """Import one of the tests' helper modules."""
    with patch.object(sys, "path", [str(Path(__file__).parents[1] / "tests"), *sys.path]):
        return importlib.import_module(f"support.{name}")


@contextmanager
def loopback_sshd(kind: str = "bash") -> Iterator[Sshd]:
    with support("sshd").ssh_server(kind) as server:
        yield server


@contextmanager
def bench_target(kind: str) -> Iterator[BenchTarget]:
    with _container(kind) if kind in ("podman", "docker") else _ssh_server(kind) as target:
        yield target


@contextmanager
def _ssh_server(kind: str) -> Iterator[BenchTarget]:
    with loopback_sshd(kind) as server:
        home = str(server.home)
        yield BenchTarget(
            server.container(),
            home,
            lambda path: Path(path).read_text(),
            lambda: _processes(lambda one: one.environ().get("HOME") == home),
        )


@contextmanager
def _container(program: str) -> Iterator[BenchTarget]:
    running = support(program).docker_engine() if program == "docker" else support(program).rootless_podman()
    # With only this folder on PATH, no other engine can be found.
    with running as engine, patch.dict(os.environ, PATH=str(engine.bin)):
        engine.run_container("bench")
        namespace = engine("exec", "bench", "readlink", "/proc/1/ns/pid").stdout.strip()

        def processes() -> list[psutil.Process]:
            inside = _processes(lambda one: str(Path(f"/proc/{one.pid}/ns/pid").readlink()) == namespace)
            return sorted(inside, key=psutil.Process.create_time)[1:]  # the first is the container's own

        container: dict[str, object] = {"exec": program, "container_name": "bench"}
        yield BenchTarget(
            container, "/tmp", lambda path: engine("exec", "bench", "cat", path).stdout, processes
        )


def _processes(matches: Callable[[psutil.Process], bool]) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if matches(process) and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found
