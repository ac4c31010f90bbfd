"""LilRAE without Docker: a project from `aptl lab init`, and its real broker between two real sshds.

The broker has fixed ports, paths and account, so they run in network, mount and process namespaces of their
own. A server reaches them by joining that network, where nothing else exists.
"""

import fcntl
import json
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from .account import GID, IS_ROOT, UID, give_to_account, program_for_account
from .outside import program
from .sshd import write_key

KALI_ADDRESS = "192.0.2.30"
SECRETS = {"INDEXER_USERNAME": "admin", "API_USERNAME": "wazuh-wui"} | {
    name: f"test-{name.lower()}"
    for name in ("INDEXER_PASSWORD", "API_PASSWORD", "MISP_API_KEY", "THEHIVE_API_KEY", "SHUFFLE_API_KEY")
}

_NAMESPACES = """
mount --bind {0}/run /run && mount --bind {0}/log /var/log
mount --bind {0}/passwd /etc/passwd && mount --bind {0}/group /etc/group
{ip} link set lo up && {ip} address add {address}/32 dev lo
echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start
echo ready
read -r line
"""
# A test can make the broker slow to start and to end, by writing a number of seconds into `delay`.
_FORCED_COMMAND = """#!/bin/sh
[ ! -f {0}/delay ] || export PYTHONPATH={0}/slow
PATH={ssh}:$PATH exec {python} {0}/broker.py
"""
_SLOW_BROKER = """import subprocess, time
seconds, wait = float(open("{0}/delay").read()), subprocess.Popen.wait
time.sleep(seconds)
subprocess.Popen.wait = lambda *arguments, **options: time.sleep(seconds) or wait(*arguments, **options)
"""


def make_project(folder):
    subprocess.run([program("aptl"), "lab", "init", folder], check=True, capture_output=True)
    return folder


@contextmanager
def labs_own_code(folder, *prefix):
    """Yield a function that calls one of lilrae_side.py by its name."""

    def ask(name, *arguments):
        print(json.dumps([name, arguments], default=str), file=side.stdin, flush=True)
        answer = json.loads(side.stdout.readline())
        assert "error" not in answer, answer["error"]
        return answer["result"]

    command = [*prefix, program("python3.12"), "-P", Path(__file__).with_name("lilrae_side.py")]
    command += [folder / "broker.py", program("node"), KALI_ADDRESS]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={"HOME": str(folder), "PATH": os.defpath}, **pipes) as side:
        yield ask


class Lab:
    """A lab that can be started and stopped, each time as a new run."""

    def __init__(self, folder, project, init_pid, stack):
        self.folder, self.project, self.home = folder, project, folder / "home"
        self.captures = folder / "log/aptl/captures"
        self.run_id = None
        self._runs = count(1)
        self._stack = stack
        self._enter = [program("nsenter"), "--target", str(init_pid)]
        self._enter += [] if IS_ROOT else ["--user", "--preserve-credentials"]
        self.ask = stack.enter_context(labs_own_code(folder, *self._enter, "--net", "--mount", "--pid"))
        self._start_sshd("/dev/null", "Port=2222", "ListenAddress=127.0.0.1", "PidFile=none", host="inner")

    @property
    def run(self):
        """The folder of the current run."""
        return self.project / "runs" / self.run_id

    def start(self, *, login_shell="bash", ports=None):
        """Begin a run, with a new sidecar and so a new host key."""
        shell = program_for_account(login_shell)
        (self.folder / "passwd").write_text(f"kali:*:{UID}:{GID}::{self.home}:{shell}\n")
        shutil.rmtree(self.folder / "run/aptl-capture", ignore_errors=True)
        (self.folder / "run/aptl-capture").mkdir()
        write_key(self.folder / "run/aptl-sshd/ssh_host_ed25519_key")
        give_to_account(self.folder / "run")
        self._start_sshd(self.folder / "sidecar_config", f"ForceCommand={self.folder}/forced")
        self.run_id = f"run_20260101T12{next(self._runs):04}Z"
        self.ask("start", self.project, self.run_id, ports or {})

    def stop(self):
        """Seal the run as `aptl lab stop` does, and return the text of the transcript that the lab keeps."""
        assert self.ask("stop", self.project) is None
        assert (self.project / ".aptl/capture-finalized" / f"{self.run_id}.json").exists()
        blobs = (path.read_bytes() for path in (self.run / "evidence").rglob("*") if path.is_file())
        (transcript,) = [
            json.loads(blob) for blob in blobs if blob.startswith(b'{"schema_version":"aptl-techv')
        ]
        return "".join(frame["data"] for one in transcript["transcript_entries"] for frame in one["frames"])

    def clean_up(self):
        """End the run, whatever has become of it, and undo what a test may have changed."""
        self.ask("stop", self.project)
        shutil.rmtree(self.project / ".aptl/running", ignore_errors=True)  # the next server would recover
        (self.folder / "delay").unlink(missing_ok=True)
        for file in self.home.glob(".*"):
            file.unlink() if file.is_file() else None

    def items(self):
        """Return how many of the run's 4,096 capture items are used."""
        with (self.captures / self.run_id / "quota.json").open() as quota:
            fcntl.flock(quota, fcntl.LOCK_SH)  # a running broker empties and rewrites it under this lock
            return json.load(quota)["artifacts"]

    def environment(self, server="aptl-red", **more):
        """Return what a client gives a server: its entry's variables, and the operator's home."""
        entry = json.loads((self.project / ".mcp.json").read_text())["mcpServers"][server]
        return self.bare_environment() | entry["env"] | more

    def bare_environment(self):
        return {"HOME": str(self.folder / "operator"), "PATH": os.defpath, "APTL_DOCKER_BIN": "/bin/false"}

    def in_network(self, *command):
        return [*self._enter, "--net", *map(str, command)]

    @asynccontextmanager
    async def agent(self, *command, prefix="kali", environment=None):
        """Yield an agent of red's launcher, or of another command."""
        first, *rest = self.in_network(*command or [program("node"), "./mcp/mcp-red/build/index.js"])
        variables = environment or self.environment()
        async with Client(
            StdioServerParameters(command=first, args=rest, env=variables, cwd=self.project)
        ) as client:
            yield LabAgent(client, prefix)

    def _start_sshd(self, config, *settings, host=None):
        if host:
            settings += (f"HostKey={self.folder}/inner_host", f"AuthorizedKeysFile={self.folder}/inner.pub")
        log = self.folder / f"{host or 'sidecar'}.log"
        options = [f"-o{one}" for one in (*settings, "StrictModes=no")]
        command = [*self._enter, "--net", "--mount", "--pid"]
        command += [f"--setuid={UID}", f"--setgid={GID}"] if IS_ROOT else []
        command += [program_for_account("sshd"), "-D", "-e", "-f", config, *options]
        with log.open("w") as errors:
            sshd = subprocess.Popen(command, env={}, stdin=subprocess.DEVNULL, stderr=errors)
        self._stack.enter_context(sshd)
        while "listening" not in log.read_text():
            with suppress(subprocess.TimeoutExpired):
                pytest.fail(f"sshd ended with {sshd.wait(0.02)}: {log.read_text()}")


class LabAgent:
    """An MCP client of a server in the lab, where `success` need not agree with `isError`."""

    def __init__(self, client, prefix):
        self.client, self.prefix = client, prefix

    async def call(self, tool, /, **arguments):
        result = await self.client.call_tool(f"{self.prefix}_{tool}", arguments)
        self.was_error = result.is_error
        return json.loads(result.content[0].text)

    async def ok(self, tool, /, **arguments):
        reply = await self.call(tool, **arguments)
        assert reply["success"], reply
        return reply


@contextmanager
def running_lab(project):
    """Yield a `Lab` for a project. All its processes end with the block."""
    with tempfile.TemporaryDirectory(prefix="lilrae-") as name:
        folder = Path(name)
        _lay_out(folder, project)
        as_user = [] if IS_ROOT else ["--map-current-user", "--keep-caps"]
        unshare = [program("unshare"), *as_user, "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
        script = _NAMESPACES.format(folder, ip=program("ip"), address=KALI_ADDRESS)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        init = subprocess.Popen([*unshare, program("bash"), "-ec", script], text=True, **pipes)
        with init, ExitStack() as inside:
            if (answer := init.stdout.readline()) != "ready\n":
                pytest.skip(f"this machine allows no user namespaces: {answer.strip()}")
            try:
                init_pid = int(Path(f"/proc/{init.pid}/task/{init.pid}/children").read_text())
                yield Lab(folder, project, init_pid, inside)
            finally:
                init.stdin.close()  # the namespace's first process ends, and all the others with it


def _lay_out(folder, project):
    folder.chmod(0o755)
    for part in ("run/aptl-inner", "run/aptl-sshd", "log/aptl/captures", "home", "operator/.ssh", "slow"):
        (folder / part).mkdir(parents=True)
    write_key(folder / "run/aptl-inner/id_ed25519").write_public_key(folder / "inner.pub")
    write_key(folder / "operator/.ssh/aptl_lab_key").write_public_key(
        folder / "run/aptl-inner/authorized_keys"
    )
    inner_host = write_key(folder / "inner_host").export_public_key().decode()
    (folder / "run/aptl-inner/known_hosts").write_text(f"[127.0.0.1]:2222 {inner_host}")
    shutil.copy(project / "containers/kali-capture/broker.py", folder)
    shutil.copy(project / "containers/kali-capture/sshd_config", folder / "sidecar_config")
    ssh, python = Path(program_for_account("ssh")).parent, program_for_account("python3.12")
    (folder / "forced").write_text(_FORCED_COMMAND.format(folder, ssh=ssh, python=python))
    (folder / "forced").chmod(0o755)
    (folder / "slow/sitecustomize.py").write_text(_SLOW_BROKER.format(folder))
    (folder / "passwd").write_text(f"kali:*:{UID}:{GID}::{folder}/home:/bin/sh\n")
    (folder / "group").write_text(f"kali:x:{GID}:\n")
    (project / ".env").write_text("".join(f"{name}={value}\n" for name, value in SECRETS.items()))
    give_to_account(folder)
