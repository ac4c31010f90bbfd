"""An SSH server for each way in which the file tools reach a target's files."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from .account import program_for_account
from .sshd import ssh_server

WAYS = ["sftp", "wrapped", "busybox"]


@contextmanager
def file_server(way, **options):
    """Run a server. The `busybox` one has no SFTP, no terminal, and only BusyBox's programs."""
    if way != "busybox":
        with ssh_server("bash" if way == "sftp" else way, **options) as server:
            yield server
        return
    with tempfile.TemporaryDirectory() as applets:
        Path(applets).chmod(0o755)
        subprocess.run([program_for_account("busybox"), "--install", "-s", applets], check=True)
        forced = f'ForceCommand PATH={applets} exec {applets}/sh -c "$SSH_ORIGINAL_COMMAND"'
        with ssh_server("dash", settings=[forced], **options) as server:
            yield server


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())
