"""Real SSH servers on loopback: OpenSSH with a choice of login shells, and Dropbear with BusyBox.

No server needs root. Each has one user, `tester`, which nss_wrapper makes up: it has the ids of the account
in account.py, but a login shell, a home and a temporary folder of its own.
"""

import re
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import asyncssh

from aptl_mcp_common import SSHTarget

from .account import GID, UID, give_to_account, program_for_account, start_as_account
from .outside import program

POSIX_KINDS = ["bash", "zsh", "dash", "ash", "wrapped"]
USER = "tester"

# The lab's Kali runs every login under script(1), in a way that loses the command's exit status.
WRAPPER = """#!/bin/sh
exec SCRIPT -q -f -c "${SSH_ORIGINAL_COMMAND:-bash --login}" "$HOME/recordings/${APTL_SESSION_ID:-none}"
"""


@dataclass
class Server:
    """A running SSH server, and what a client needs to log in to it."""

    folder: Path
    port: int
    user: str
    shell: str
    process: subprocess.Popen

    @property
    def home(self):
        return self.folder / "home"

    @property
    def key(self):
        return self.folder / "client_key"

    def container(self, **keys):
        """Return a block for a config's `containers`."""
        login = {"container_ip": "127.0.0.1", "ssh_port": self.port, "ssh_user": self.user}
        return {**login, "ssh_key": str(self.key), "shell": self.shell, **keys}

    def target(self, **fields):
        return SSHTarget(
            "127.0.0.1", self.user, **{"port": self.port, "key": self.key, "shell": self.shell, **fields}
        )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def write_key(path, algorithm="ssh-ed25519"):
    key = asyncssh.generate_private_key(algorithm)
    key.write_private_key(path)
    path.chmod(0o600)
    return key


@contextmanager
def ssh_server(
    kind="bash",
    *,
    login_shell=None,
    home_files=None,
    shell=None,
    settings=(),
    port=None,
    password_hash="*",
    small_disk=False,
    sftp=True,
):
    """Run an SSH server until the block ends.

    kind: `ash` is Dropbear with BusyBox, and `wrapped` is bash under script(1). Any other kind is OpenSSH
        with that program of programs.py as the login shell.
    login_shell: The path of a login shell to use instead of the kind's.
    home_files: Start-up files and others, as a dict from a path in the home to the file's text.
    shell: The value for the config's `shell` key.
    settings: More lines for sshd_config. They take precedence over the usual ones.
    password_hash: The hash of a password, which must be random: it gives a shell as the developer.
    small_disk: Whether `~/small` is a file system of 64 kB, which only the server's processes see.
    sftp: Whether OpenSSH offers SFTP.
    """
    with tempfile.TemporaryDirectory(prefix="aptl-sshd-", ignore_cleanup_errors=True) as name:
        folder, port = Path(name), port or free_port()
        login_shell = login_shell or _login_shell(kind, folder)
        environment = _make_user(folder, login_shell, password_hash)
        _make_home(folder, home_files or {})
        mounts = []
        if kind == "ash":
            command = _configure_dropbear(folder, port)
            # Dropbear refuses a login shell that /etc/shells does not list.
            (folder / "shells").write_text(f"{login_shell}\n")
            mounts.append(["--bind", folder / "shells", "/etc/shells"])
        else:
            forced = [f"ForceCommand {_write_wrapper(folder)}"] if kind == "wrapped" else []
            subsystem = ["Subsystem sftp internal-sftp"] if sftp else []
            command = _configure_openssh(folder, port, [*subsystem, *settings, *forced], environment)
        if small_disk:
            (folder / "home/small").mkdir()
            mounts.append(["-t", "tmpfs", "-o", "size=64k", "small", folder / "home/small"])
        give_to_account(folder)
        with (folder / "log").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = start_as_account(command, environment, mounts=mounts, cwd=folder, **streams)
        try:
            _wait_until_listening(port, process, folder / "log")
            yield Server(folder, port, USER, shell or ("sh" if kind in ("dash", "ash") else "bash"), process)
        finally:
            process.terminate()
            process.wait()


def _login_shell(kind, folder):
    if kind != "ash":
        return program_for_account("bash" if kind == "wrapped" else kind)
    (folder / "ash").symlink_to(program_for_account("busybox"))
    return folder / "ash"


def _make_user(folder, login_shell, password_hash):
    """Write the user database, and return the variables that make a program use it."""
    user = f"{USER}:{password_hash}:{UID}:{GID}::{folder}/home:{login_shell}"
    (folder / "passwd").write_text(f"{user}\nroot:*:0:0::/nonexistent:/bin/false\n")
    # If there were a `tty` group, sshd would try to give each terminal to it, and fail without root.
    (folder / "group").write_text(f"{USER}:x:{GID}:\nroot:x:0:\n")
    (folder / "tmp").mkdir()
    return {
        "LD_PRELOAD": program_for_account("libnss_wrapper.so"),
        "NSS_WRAPPER_PASSWD": str(folder / "passwd"),
        "NSS_WRAPPER_GROUP": str(folder / "group"),
        "TMPDIR": str(folder / "tmp"),
    }


def _make_home(folder, files):
    home = folder / "home"
    home.mkdir(mode=0o755)
    (home / "recordings").mkdir()
    (home / ".ssh").mkdir(mode=0o700)
    write_key(folder / "client_key").write_public_key(home / ".ssh/authorized_keys")
    (home / ".ssh/authorized_keys").chmod(0o600)
    # Without a .zshrc, zsh shows a new user a menu.
    for name, text in {".zshrc": "", **files}.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)


def _write_wrapper(folder):
    path = folder / "wrapper"
    path.write_text(WRAPPER.replace("SCRIPT", program_for_account("script")))
    path.chmod(0o755)
    return path


def _configure_openssh(folder, port, settings, environment):
    sshd = program_for_account("sshd")
    write_key(folder / "host_key")
    # sshd reads only one SetEnv line, which is left for the tests.
    variables = {"PATH": "/usr/local/bin:/usr/bin:/bin", **environment}
    (folder / "home/.ssh/environment").write_text("".join(f"{k}={v}\n" for k, v in variables.items()))
    lines = [
        *settings,
        f"ListenAddress 127.0.0.1:{port}",
        f"HostKey {folder}/host_key",
        "PidFile none",
        "StrictModes no",
        "PasswordAuthentication no",
        "PermitUserEnvironment yes",
        "AcceptEnv APTL_*",
        # From 9.8 on, sshd locks out an address after failed logins, which tests cause on purpose.
        *(["PerSourcePenalties no"] if _openssh_version(sshd) >= (9, 8) else []),
    ]
    (folder / "sshd_config").write_text("\n".join(lines) + "\n")
    return [sshd, "-D", "-e", "-f", f"{folder}/sshd_config"]


@cache
def _openssh_version(sshd):
    printed = subprocess.run([sshd, "-V"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    return tuple(map(int, re.search(r"OpenSSH_(\d+)\.(\d+)", printed).groups()))


def _configure_dropbear(folder, port):
    subprocess.run(
        [program("dropbearkey"), "-t", "ed25519", "-f", folder / "host_key"], check=True, capture_output=True
    )
    files = ["-r", f"{folder}/host_key", "-P", f"{folder}/pid"]
    # -e passes the server's variables on to each session.
    return [program_for_account("dropbear"), "-F", "-E", "-e", "-s", "-m", *files, "-p", f"127.0.0.1:{port}"]


def _wait_until_listening(port, process, log):
    while process.poll() is None:
        try:
            with socket.create_connection(("127.0.0.1", port)) as probe:
                probe.recv(100)
                return
        except ConnectionError:
            time.sleep(0.01)
    raise RuntimeError(f"the SSH server did not start: {log.read_text()}")
