"""The account that the tests' servers run as: the developer's own, or `nobody` when root runs the tests."""

import os
import pwd
import shlex
import shutil
import stat
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest

from .outside import PROJECT, program
from .programs import on_system, package_of

IS_ROOT = os.geteuid() == 0
UID, GID = pwd.getpwnam("nobody")[2:4] if IS_ROOT else (os.getuid(), os.getgid())
AS_ACCOUNT = {"user": UID, "group": GID, "extra_groups": []} if IS_ROOT else {}
"""Arguments for `subprocess` that run a program as the account."""

_DEVELOPER_FOLDERS = [Path.home(), PROJECT]


def give_to_account(path):
    """Make the account the owner of a file, or of a folder and all that it holds."""
    if IS_ROOT:
        for one in [path, *([] if path.is_symlink() else path.rglob("*"))]:
            os.chown(one, UID, GID, follow_symlinks=False)
    return path


def program_for_account(name):
    """Return the path of a copy of the program that the account can run."""
    for path in filter(None, [program(name), on_system(name)]):
        if _account_can_reach(Path(path)):
            return path
    pytest.skip(
        f"the account `nobody` cannot reach {package_of(name).name}: run the tests as an ordinary user, "
        "or set APTL_TEST_TOOLS to a folder that everyone can read"
    )


def folder_for_account(folder, spare_path):
    """Return `folder` if the account can reach it. Otherwise copy it to `spare_path`, and return that."""
    return folder if _account_can_reach(folder) else linked_copy(folder, spare_path)


def linked_copy(folder, destination):
    """Copy a folder quickly, with hard links where the file system allows them."""

    def link_or_copy(source, target):
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)

    return shutil.copytree(folder, destination, symlinks=True, copy_function=link_or_copy)


def start_as_account(command, environment, *, mounts=(), **options):
    """Start a server with no other variables than `environment`, and return its process.

    Where the machine allows mount namespaces, the server gets one, in which the developer's home and the
    project are read-only and `sudo` does not work. Each of `mounts` is a list of arguments for `mount`, to
    run in that namespace. A test that asks for mounts skips where there are no namespaces.
    """
    if _namespaces_work():
        assignments = [f"{name}={value}" for name, value in environment.items()]
        return subprocess.Popen(_in_namespace(["env", "-i", *assignments, *command], mounts), **options)
    if mounts:
        pytest.skip("this machine allows no user namespaces: `unshare --user --mount true` must work")
    return subprocess.Popen(command, env=environment, **AS_ACCOUNT, **options)


def _account_can_reach(path):
    return not IS_ROOT or all(folder.stat().st_mode & stat.S_IXOTH for folder in path.resolve().parents)


@cache
def _namespaces_work():
    return subprocess.run(_in_namespace(["true"], []), capture_output=True).returncode == 0


def _in_namespace(command, mounts):
    if IS_ROOT:
        enter, drop = [], [f"--reuid={UID}", f"--regid={GID}", "--clear-groups"]
    else:
        enter, drop = ["--map-current-user", "--keep-caps"], ["--inh-caps=-all", "--ambient-caps=-all"]
        mounts = [*_read_only_mounts(), *mounts]
    steps = [[program("mount"), *arguments] for arguments in mounts]
    # --pdeathsig ends the server if pytest is killed before it can do so itself.
    steps.append(["exec", program("setpriv"), "--no-new-privs", "--pdeathsig=TERM", *drop, *command])
    script = " && ".join(shlex.join(map(str, step)) for step in steps)
    return [program("unshare"), "--mount", *enter, "sh", "-c", script]


def _read_only_mounts():
    temporary = Path(tempfile.gettempdir()).resolve()
    for folder in _DEVELOPER_FOLDERS:
        if folder.is_dir() and not temporary.is_relative_to(folder.resolve()):
            yield ["--rbind", folder, folder]
            yield ["-o", "remount,bind,ro", folder]
