"""An SSH server for each way in which the file tools reach a target's files."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from .account import program_for_account
from .agent import agent_for, config_with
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


def agent_on(host, limit=30_000, **keys):
    return agent_for(
        config_with(server={"max_reply_chars": limit}, containers={"box": host.container(**keys)})
    )


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())
