"""Measures shell speed over stdio, beside npm's ssh-mcp and bare asyncssh, on one loopback sshd.

    npm install --prefix /tmp/peer ssh-mcp@2.11.0
    python benchmarks/shell.py /tmp/peer/node_modules/.bin/ssh-mcp

The three take turns, so that a change in machine load affects them all equally. Figures are medians.
"""

import asyncio
import getpass
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import asyncssh
import psutil

TURNS = 5


class Sshd(NamedTuple):
    """A running sshd: the folder that holds its key, and its port."""

    folder: Path
    port: int


@contextmanager
def loopback_sshd() -> Iterator[Sshd]:
    """Run a stock sshd for the current user. Its home is empty, so that no shell profile is measured."""
    with TemporaryDirectory() as name:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            sshd = Sshd(Path(name), listener.getsockname()[1])
        key = asyncssh.generate_private_key("ssh-ed25519")
        key.write_private_key(sshd.folder / "key")
        key.write_public_key(sshd.folder / "key.pub")
        (sshd.folder / "key").chmod(0o600)
        settings = [
            f"ListenAddress 127.0.0.1:{sshd.port}",
            f"HostKey {name}/key",
            f"AuthorizedKeysFile {name}/key.pub",
            f"SetEnv HOME={name}",
            "PidFile none",
            "StrictModes no",
        ]
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        options = [f"-o{setting}" for setting in settings]
        program = shutil.which("sshd") or "/usr/sbin/sshd"
        with (
            (sshd.folder / "log").open("w") as log,
            subprocess.Popen([program, "-D", "-e", "-f", os.devnull, *options], stderr=log) as process,
        ):
            try:
                while process.poll() is None and "listening" not in (sshd.folder / "log").read_text():
                    time.sleep(0.01)
                yield sshd
            finally:
                process.terminate()


class Contender(ABC):
    """One implementation under test, which can open and close sessions and run commands."""

    @abstractmethod
    async def open(self, name: str) -> None: ...

    @abstractmethod
    async def close(self, name: str) -> None: ...

    @abstractmethod
    async def run(self, command: str, session: str | None) -> str: ...


class StdioServer(Contender):
    """An MCP server driven with raw JSON lines, so that no client library's cost is counted."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin
        assert process.stdout
        self._input, self._output = process.stdin, process.stdout
        self.process = psutil.Process(process.pid)

    async def initialize(self) -> None:
        client = {"name": "benchmark", "version": "1"}
        await self._request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self._input.write(b'{"jsonrpc":"2.0","method":"notifications/initialized"}\n')
        await self._request("tools/list")

    async def call(self, tool: str, /, **arguments: object) -> str:
        given = {key: value for key, value in arguments.items() if value is not None}
        result = await self._request("tools/call", name=tool, arguments=given)
        if result.get("isError"):
            sys.exit(f"{tool} failed: {result}")
        return str(result["content"][0]["text"])

    async def _request(self, method: str, **params: object) -> Any:
        request = {"jsonrpc": "2.0", "id": time.monotonic_ns() % 2**50, "method": method, "params": params}
        self._input.write(json.dumps(request).encode() + b"\n")
        while "id" not in (answer := json.loads(await self._output.readline())):
            pass
        return answer["result"]


class AptlMcp(StdioServer):
    """aptl-mcp, over stdio."""

    async def open(self, name: str) -> None:
        await self.call("lab_interactive_session", session_id=name)

    async def close(self, name: str) -> None:
        await self.call("lab_close_session", session_id=name)

    async def run(self, command: str, session: str | None) -> str:
        tool = "lab_session_command" if session else "lab_run_command"
        reply = json.loads(await self.call(tool, command=command, session_id=session, timeout=50_000))
        return str(reply["output"] if session else reply["output"]["stdout"])


class SshMcp(StdioServer):
    """npm's ssh-mcp, over stdio."""

    async def open(self, name: str) -> None:
        await self.call("open-session", name=name)

    async def close(self, name: str) -> None:
        await self.call("close-session", name=name)

    async def run(self, command: str, session: str | None) -> str:
        return await self.call("run-command", command=command, session=session)


class BareAsyncssh(Contender):
    """The baseline: asyncssh alone in this process, with no MCP, no checks and a fixed end marker."""

    def __init__(self, connection: asyncssh.SSHClientConnection) -> None:
        self._connection = connection
        self._shells: dict[str, asyncssh.SSHClientProcess[str]] = {}

    async def open(self, name: str) -> None:
        self._shells[name] = await self._connection.create_process(
            term_type="dumb", term_modes={asyncssh.PTY_ECHO: 0}
        )
        await self.run("PS1=", name)

    async def close(self, name: str) -> None:
        self._shells.pop(name).close()

    async def run(self, command: str, session: str | None) -> str:
        if not session:
            return str((await self._connection.run(command)).stdout)
        shell, pieces = self._shells[session], [""]
        shell.stdin.write(f"{command}; echo EN''D\n")
        while "END" not in "".join(pieces[-2:]):
            pieces.append(await shell.stdout.read(2**20))
        return "".join(pieces)


@asynccontextmanager
async def started(kind: type[AptlMcp | SshMcp], command: list[str], home: Path) -> AsyncIterator[StdioServer]:
    variables = {"PATH": os.environ["PATH"], "HOME": str(home), "APTL_STATE_DIR": str(home / "state")}
    pipe, devnull = subprocess.PIPE, subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, stderr=devnull, env=variables, cwd=home, limit=2**26
    )
    try:
        server = kind(process)
        await server.initialize()
        yield server
    finally:
        process.terminate()
        await process.communicate()


Measure = Callable[[Contender], Awaitable[float]]


def command_time(command: str, session: str | None, expected: str) -> Measure:
    async def measure(contender: Contender) -> float:
        began = time.perf_counter()
        output = await contender.run(command, session)
        elapsed = time.perf_counter() - began
        if expected not in output:
            sys.exit(f"{type(contender).__name__} answered {command} with {output[-200:]!r}")
        return elapsed

    return measure


def large_output_time(megabytes: int, session: str | None) -> Measure:
    return command_time(f"seq -f %099g {megabytes * 10_000}", session, "0" * 90)


async def opening_time(contender: Contender) -> float:
    name = f"s{time.monotonic_ns()}"
    began = time.perf_counter()
    await contender.open(name)
    elapsed = time.perf_counter() - began
    await contender.close(name)
    return elapsed


async def compare(label: str, contenders: Sequence[Contender], measure: Measure, repeats: int) -> None:
    samples: list[list[float]] = [[] for _ in contenders]
    for _ in range(TURNS):
        for contender, times in zip(contenders, samples, strict=True):
            times += [await measure(contender) * 1000 for _ in range(repeats)]
    row(label, "ms", *map(statistics.median, samples))


def row(label: str, unit: str, ours: float, baseline: float | None, peer: float | None = None) -> None:
    cells = ["" if value is None else f"{value:.1f} {unit}" for value in (ours, baseline, peer)]
    print(
        f"{label:32}", *(f"{cell:>12}" for cell in cells), f"{peer / ours:7.1f}x" if peer else "", flush=True
    )


async def large_output_memory(server: StdioServer) -> float:
    """Return the peak memory that 300 MB of output adds to the server, in megabytes."""
    before = peak = server.process.memory_info().rss
    command = asyncio.ensure_future(large_output_time(300, "main")(server))
    while not (await asyncio.wait([command], timeout=0.02))[0]:
        peak = max(peak, server.process.memory_info().rss)
    await command
    return (peak - before) / 1e6


async def main(sshd: Sshd, peer_program: str) -> None:
    home, user, key = sshd.folder, getpass.getuser(), str(sshd.folder / "key")
    container = {"container_ip": "127.0.0.1", "ssh_port": sshd.port, "ssh_user": user, "ssh_key": key}
    config = {"server": {"name": "lab", "toolPrefix": "lab"}, "containers": {"box": container}}
    (home / "lab.json").write_text(json.dumps(config))
    flags = ["--host=127.0.0.1", f"--port={sshd.port}", f"--user={user}", f"--key={key}"]
    commands: dict[type[AptlMcp | SshMcp], list[str]] = {
        AptlMcp: [sys.executable, "-m", "aptl_mcp_common", "serve", "lab.json"],
        SshMcp: [peer_program, *flags, "--group=dev", "--disableApproval"],
    }
    print(f"{'':32}", *(f"{name:>12}" for name in ("aptl-mcp", "asyncssh", "ssh-mcp")), "   ratio")
    starts: dict[type[AptlMcp | SshMcp], list[float]] = {AptlMcp: [], SshMcp: []}
    for kind in [*commands] * TURNS:
        began = time.perf_counter()
        async with started(kind, commands[kind], home):
            starts[kind].append((time.perf_counter() - began) * 1000)
    row(
        "Start, to the list of tools",
        "ms",
        statistics.median(starts[AptlMcp]),
        None,
        statistics.median(starts[SshMcp]),
    )

    @asynccontextmanager
    async def contenders(session: str | None) -> AsyncIterator[tuple[StdioServer, BareAsyncssh, StdioServer]]:
        """Connect all three afresh, since sshd tunes a connection for the type of its first channel."""
        async with (
            started(AptlMcp, commands[AptlMcp], home) as ours,
            started(SshMcp, commands[SshMcp], home) as peer,
            asyncssh.connect(
                "127.0.0.1", sshd.port, client_keys=key, known_hosts=None, config=None, agent_path=None
            ) as connection,
        ):
            everyone = (ours, BareAsyncssh(connection), peer)
            for contender in everyone:
                await (contender.open(session) if session else contender.run("true", None))
            yield everyone

    async with contenders(None) as everyone:
        await compare("One-shot command", everyone, command_time("echo hello", None, "hello"), 20)
        await compare("3 MB of output, one-shot", everyone, large_output_time(3, None), 1)
    async with contenders("main") as everyone:
        await compare("Command in a session", everyone, command_time("echo hello", "main", "hello"), 40)
        await compare("Open a session", everyone, opening_time, 1)
        ours, baseline, peer = everyone
        row("Memory", "MB", ours.process.memory_info().rss / 1e6, None, peer.process.memory_info().rss / 1e6)
        await compare("3 MB of output in a session", everyone, large_output_time(3, "main"), 1)
        await compare("30 MB of output in a session", (ours, baseline), large_output_time(30, "main"), 1)
        row("Memory added by 300 MB", "MB", await large_output_memory(ours), None)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with loopback_sshd() as server:
        asyncio.run(main(server, str(Path(sys.argv[1]).absolute())))
