"""Real rootless podman, with a store of its own, a root filesystem made from this machine, and no network."""

import os
import pwd
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from .account import GID, IS_ROOT, UID, give_to_account
from .outside import program
from .programs import on_system

LIFETIME_SECONDS = 1800  # a container ends by itself if the tests are killed
_PASSWD = "root:x:0:0::/root:/bin/bash\nanalyst:x:1000:1000::/home/analyst:/bin/bash\n"
_GROUP = "root:x:0:\nanalyst:x:1000:\n"


class Podman:
    """A private podman. `bin` has a `podman` that uses it, and a stand-in for `kubectl`."""

    program = "podman"

    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "bin"
        self.root = folder / "rootfs"

    def __call__(self, *arguments, check=True):
        done = subprocess.run([self.bin / "podman", *arguments], capture_output=True, text=True, cwd="/")
        assert not (check and done.returncode), done.stderr
        return done

    def run_container(self, name, *, check=True):
        options = ["--name", name, "--network", "none", "--env", "FROM_IMAGE=kept", "--rootfs", self.root]
        return self("run", "--detach", *options, "sleep", str(LIFETIME_SECONDS), check=check)


@contextmanager
def rootless_podman():
    """Yield a `Podman` whose container `lab` is running, with the accounts root and analyst."""
    for name in "podman", "runc", "newuidmap":
        program(name)
    _require_subordinate_ids()
    # podman refuses a long path for its runtime folder, so this ignores TMPDIR.
    podman = Podman(Path(tempfile.mkdtemp(prefix="aptl-podman-", dir="/tmp")))
    try:
        _write_programs(podman)
        write_root_filesystem(podman.root)
        give_to_account(podman.folder)
        if (started := podman.run_container("lab", check=False)).returncode:
            pytest.skip(f"rootless podman cannot run a container here: {started.stderr.strip()[-300:]}")
        podman("exec", "lab", "chown", "analyst:analyst", "/home/analyst")
        yield podman
    finally:
        _remove(podman)


def _require_subordinate_ids():
    account = pwd.getpwuid(UID).pw_name
    for file in map(Path, ["/etc/subuid", "/etc/subgid"]):
        if not (file.exists() and re.search(rf"^({re.escape(account)}|{UID}):", file.read_text(), re.M)):
            pytest.skip(
                f"rootless podman needs a range of ids for {account}: with a free range, run `sudo usermod "
                f"--add-subuids 2100000-2165535 --add-subgids 2100000-2165535 {account}`"
            )


def _write_programs(podman):
    folder = podman.folder
    for name in "bin", "home", "runtime":
        (folder / name).mkdir(mode=0o700)
    as_account = [program("setpriv"), f"--reuid={UID}", f"--regid={GID}", "--clear-groups"] if IS_ROOT else []
    variables = [
        f"HOME={folder}/home",
        f"XDG_RUNTIME_DIR={folder}/runtime",
        "PATH=/usr/local/bin:/usr/bin:/bin",
    ]
    store = [f"--root={folder}/store", f"--runroot={folder}/run", f"--tmpdir={folder}/tmp"]
    plain = ["--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--events-backend=none"]
    real = [program("podman"), *store, *plain, f"--runtime={program('runc')}"]
    standin = [sys.executable, "-I", "-S", Path(__file__).with_name("exec_standin.py"), podman.bin / "podman"]
    commands = {
        "podman": [*as_account, shutil.which("env"), "-i", *variables, *real],
        "kubectl": standin,
    }
    for name, command in commands.items():
        (podman.bin / name).write_text(f'#!/bin/sh\ncd /\nexec {shlex.join(map(str, command))} "$@"\n')
        (podman.bin / name).chmod(0o755)


def write_root_filesystem(root):
    """Copy BusyBox, bash and git, with their libraries. /bin/sh is dash, as on Debian and Kali."""
    for name in "bin", "etc", "root", "home/analyst", "tmp", "usr":
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    (root / "usr/bin").symlink_to("../bin")
    (root / "etc/passwd").write_text(_PASSWD)
    (root / "etc/group").write_text(_GROUP)
    programs = {
        "busybox": program("busybox"),
        "bash": on_system("bash") or program("bash"),
        "sh": program("dash"),
        "nohup": on_system("nohup"),  # Debian's BusyBox lacks it
    }
    programs["git"] = on_system("git") or program("git")
    for name, path in programs.items():
        shutil.copy(path, root / "bin" / name)
        libraries = subprocess.run(["ldd", path], capture_output=True, text=True).stdout
        for library in re.findall(r"\s/(\S+) \(", libraries):
            (root / library).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(f"/{library}", root / library)
    applets = subprocess.run([programs["busybox"], "--list"], capture_output=True, text=True).stdout.split()
    for applet in set(applets) - set(programs):
        (root / "bin" / applet).symlink_to("busybox")


def _remove(podman):
    if (podman.bin / "podman").exists():
        podman("rm", "--all", "--force", "--time=0", check=False)
        # Some files belong to the container's accounts, so only its user namespace can remove them.
        podman("unshare", "rm", "-rf", podman.root, check=False)
    # podman leaves a process behind that keeps that namespace open.
    for pid_file in podman.folder.rglob("pause.pid"):
        with suppress(ProcessLookupError):
            os.kill(int(pid_file.read_text()), signal.SIGKILL)
    shutil.rmtree(podman.folder, ignore_errors=True)
