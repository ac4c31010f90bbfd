"""A real Docker engine with namespaces, sockets and stores of its own. It needs root.

It shares nothing with an engine that the machine may have, and its containers have no network.
"""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from .account import IS_ROOT
from .outside import program
from .podman import LIFETIME_SECONDS, write_root_filesystem
from .programs import in_cache, package_of

IMAGE = "aptl-test"
_START_SECONDS = 60

_CONTAINERD_CONFIG = """\
version = 2
root = "{folder}/containerd-root"
state = "{folder}/containerd-state"
disabled_plugins = [
  "io.containerd.grpc.v1.cri",
  "io.containerd.internal.v1.opt",
  "io.containerd.snapshotter.v1.aufs",
]
[grpc]
address = "{folder}/containerd.sock"
"""

# This is the first process of the engine's namespaces, so everything in them ends with it.
_START_SCRIPT = """\
set -e
{mount} -t tmpfs none /run
containerd --config containerd.toml &
until [ -S containerd.sock ]; do sleep 0.05; done
dockerd --config-file daemon.json &
wait $!
"""


class Docker:
    """A private engine. `bin` has a `docker` that talks to it alone, whatever the environment says."""

    program = "docker"

    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "bin"
        self.socket = folder / "docker.sock"

    def __call__(self, *arguments, check=True):
        done = subprocess.run([self.bin / "docker", *arguments], capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done

    def run_container(self, name, *options):
        """Start a container that has BusyBox, bash and git, and the accounts root and analyst."""
        options = ["--name", name, "--network", "none", "--env", "FROM_IMAGE=kept", *options]
        return self("run", "--detach", *options, IMAGE, "sleep", str(LIFETIME_SECONDS))

    def write_client(self, folder, socket):
        """Put a `docker` into `folder` that talks to `socket`, such as a relay to the engine's own."""
        variables = [f"DOCKER_HOST=unix://{socket}", f"DOCKER_CONFIG={self.folder}/client"]
        command = shlex.join([shutil.which("env", path=os.defpath), "-i", *variables, in_cache("docker")])
        folder.mkdir(exist_ok=True)
        (folder / "docker").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / "docker").chmod(0o755)


@contextmanager
def docker_engine():
    """Yield a `Docker` that has the image `IMAGE` and no container. Mark the test `root`."""
    if not IS_ROOT:
        pytest.skip("a Docker engine needs root: `sudo .tox/shared/bin/pytest -m root` runs its tests")
    # The machine's own `docker` is never used, as it may be a wrapper that chooses another engine.
    if not in_cache("dockerd"):
        pytest.skip("docker is not installed: on Debian, `tox -e programs` downloads it")
    # A socket's path must be short, so this ignores TMPDIR.
    docker = Docker(Path(tempfile.mkdtemp(prefix="aptl-docker-", dir="/tmp")))
    try:
        docker.write_client(docker.bin, docker.socket)
        with _daemons(docker):
            _import_image(docker)
            yield docker
    finally:
        _remove_control_groups(docker)
        shutil.rmtree(docker.folder, ignore_errors=True)


@contextmanager
def _daemons(docker):
    folder, unpacked = docker.folder, package_of("dockerd").folder
    (folder / "containerd.toml").write_text(_CONTAINERD_CONFIG.format(folder=folder))
    (folder / "daemon.json").write_text(json.dumps(_daemon_settings(docker)))
    environment = {
        "PATH": f"{unpacked}/usr/bin:{unpacked}/usr/sbin:/usr/sbin:/usr/bin:/sbin:/bin",
        "LD_LIBRARY_PATH": ":".join(map(str, unpacked.glob("**/lib/*-linux-*"))),
    }
    # --pdeathsig ends the engine if pytest is killed before it can do so itself.
    command = [program("setpriv"), "--pdeathsig=KILL", program("unshare"), "--net", "--mount", "--pid"]
    script = _START_SCRIPT.format(mount=shlex.quote(program("mount")))
    command += ["--mount-proc", "--kill-child", "sh", "-c", script]
    with (folder / "log").open("w") as log:
        engine = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + _START_SECONDS
        while docker("version", check=False).returncode:
            if engine.poll() is not None or time.monotonic() > deadline:
                pytest.skip(f"Docker cannot start here: {(folder / 'log').read_text().strip()[-300:]}")
            time.sleep(0.1)
        yield
    finally:
        if containers := docker("ps", "--all", "--quiet", check=False).stdout.split():
            docker("rm", "--force", *containers, check=False)
        engine.kill()
        engine.wait()


def _daemon_settings(docker):
    folder = docker.folder
    return {
        "hosts": [f"unix://{docker.socket}"],
        "group": "root",
        "containerd": f"{folder}/containerd.sock",
        "data-root": f"{folder}/data",
        "exec-root": f"{folder}/exec",
        "pidfile": f"{folder}/pid",
        "deprecated-key-path": f"{folder}/key.json",
        "storage-driver": "vfs",
        "bridge": "none",
        "iptables": False,
        "ip-forward": False,
        # A relative name keeps the containers under any limits that the tests themselves run under.
        "cgroup-parent": folder.name,
        "exec-opts": ["native.cgroupdriver=cgroupfs"],
    }


def _import_image(docker):
    root = docker.folder / "rootfs"
    write_root_filesystem(root)
    os.chown(root / "home/analyst", 1000, 1000)
    docker("import", shutil.make_archive(root, "tar", root), IMAGE)


def _remove_control_groups(docker):
    for group in list(Path("/sys/fs/cgroup").rglob(docker.folder.name)):
        with suppress(OSError):
            group.rmdir()
