"""Measures shell speed over stdio, beside npm's ssh-mcp, bare asyncssh and a bare MCP SDK server.

    npm install --prefix /tmp/peer ssh-mcp@2.11.0
    python benchmarks/shell.py /tmp/peer/node_modules/.bin/ssh-mcp [--only link | loopback | start]
    python benchmarks/shell.py --only session

All use one sshd on loopback. The link part reaches it through a proxy that adds 100 ms to each round trip.
The contenders take turns, so that a change in machine load affects them all equally. Figures are medians.

The floor of a session's command is the same command in bare asyncssh, plus one call of a bare SDK server.
It is measured in five runs, each with new processes, and the benchmark fails if one is over the target.
"""

import argparse
import asyncio
import json
import statistics
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path

import asyncssh
from shell_contenders import AptlMcp, BareAsyncssh, Contender, SshMcp, StdioServer, started
from targets import Sshd, loopback_sshd, support

from aptl_mcp_common import plugins

BENCHMARKS = Path(__file__).absolute().parent
ROUND_TRIP_MS = 100
THINKING_SECONDS = 1  # how long a client waits between the list of tools and its first call
TURNS = 5
START_TURNS = 21
SESSION_TARGET, SESSION_RUNS = 1.25, 5
SESSION_TURNS = 600  # half a minute, since a shared machine has slow spells that last several seconds
ECHO_SERVER = [sys.executable, str(BENCHMARKS / "sdk_echo.py")]


class Lab:
    """Starts the contenders, which reach the sshd through `port`."""

    def __init__(self, sshd: Sshd, port: int, peer_program: str) -> None:
        self.home, self._port, self._user, self._key = sshd.home, port, sshd.user, str(sshd.key)
        container = sshd.container(ssh_port=port)
        config = {"server": {"name": "lab", "toolPrefix": "lab"}, "containers": {"box": container}}
        (self.home / "lab.json").write_text(json.dumps(config))
        ours = [sys.executable, "-m", "aptl_mcp_common", "serve", "lab.json"]
        flags = ["--host=127.0.0.1", f"--port={port}", f"--user={self._user}", f"--key={self._key}"]
        peer = [peer_program, *flags, "--group=dev", "--disableApproval"]
        self.start_ours = partial(started, AptlMcp, ours, self.home)
        self.start_peer = partial(started, SshMcp, peer, self.home)
        self.start_echo = partial(started, StdioServer, ECHO_SERVER, self.home)

    @asynccontextmanager
    async def start_bare(self) -> AsyncIterator[BareAsyncssh]:
        async with asyncssh.connect(
            "127.0.0.1",
            self._port,
            username=self._user,
            client_keys=self._key,
            known_hosts=None,
            config=None,
            agent_path=None,
        ) as connection:
            yield BareAsyncssh(connection)

    @asynccontextmanager
    async def contenders(self, session: str | None) -> AsyncIterator[tuple[AptlMcp, BareAsyncssh, SshMcp]]:
        """Connect all three afresh, since sshd tunes a connection for the type of its first channel."""
        async with self.start_ours() as ours, self.start_peer() as peer, self.start_bare() as bare:
            everyone = (ours, bare, peer)
            await asyncio.gather(
                *(one.open(session) if session else one.run("true", None) for one in everyone)
            )
            yield everyone


Measure = Callable[[Contender], Awaitable[float]]
"""Makes one call, and returns how many milliseconds it took."""


async def timed(call: Awaitable[object], expected: str = "") -> float:
    """Return the milliseconds that the call takes, or exit if its answer lacks `expected`."""
    began = time.perf_counter()
    answer = await call
    elapsed = time.perf_counter() - began
    if expected not in str(answer):
        sys.exit(f"An answer lacks {expected!r}: {str(answer)[-200:]!r}")
    return elapsed * 1000


def echo_time(session: str | None) -> Measure:
    return lambda contender: timed(contender.run("echo hello", session), "hello")


def large_output_time(megabytes: int, session: str | None) -> Measure:
    return lambda contender: timed(contender.run(f"seq -f %099g {megabytes * 10_000}", session), "0" * 90)


async def opening_time(contender: Contender) -> float:
    name = f"s{time.monotonic_ns()}"
    elapsed = await timed(contender.open(name))
    await contender.close(name)
    return elapsed


async def medians(
    measures: Sequence[Callable[[], Awaitable[float]]], repeats: int = 1, turns: int = TURNS
) -> list[float]:
    samples: list[list[float]] = [[] for _ in measures]
    for _ in range(turns):
        for measure, times in zip(measures, samples, strict=True):
            times += [await measure() for _ in range(repeats)]
    return [statistics.median(times) for times in samples]


def heading(title: str, *columns: str) -> None:
    print(f"\n{title:32}", *(f"{column:>12}" for column in columns))


def row(label: str, unit: str, values: Sequence[float | None], remark: str = "") -> None:
    cells = [
        "" if value is None else f"{value:.{2 if value < 20 else 0}f} {unit}".strip() for value in values
    ]
    print(f"{label:32}", *(f"{cell:>12}" for cell in cells), f"  {remark}", flush=True)


async def measure_link(lab: Lab) -> None:
    """Print how many round trips each kind of call takes, once a first call has connected."""
    small, links = lab.home / "small", lab.home / "links"
    small.mkdir()
    links.mkdir()
    (small / "note").write_text("hello")
    support("account").give_to_account(small)
    for number in range(300):
        (links / f"link{number:03}").symlink_to(small / "note")
    measures: dict[str, Measure] = {
        "Command in a session": echo_time("main"),
        "One-shot command": echo_time(None),
        "Open a session": opening_time,
        "Read a small file": lambda one: timed(one.read(f"{small}/note"), "hello"),
        "List a small folder": lambda one: timed(one.list_folder(str(small)), "note"),
        "Replace a small file": lambda one: timed(one.write(f"{small}/note", "hello")),
        "List 300 links": lambda one: timed(one.list_folder(str(links)), "link"),
    }
    heading(f"Round trips of {ROUND_TRIP_MS} ms", "aptl-mcp", "asyncssh", "ssh-mcp")
    async with lab.contenders("main") as everyone:
        await asyncio.gather(*(one.read(f"{small}/note") for one in everyone))
        for label, measure in measures.items():
            times = await medians([partial(measure, one) for one in everyone], turns=3)
            row(label, "", [milliseconds / ROUND_TRIP_MS for milliseconds in times])


async def measure_start(lab: Lab) -> None:
    async def start_time(start: Callable[[], AbstractAsyncContextManager[StdioServer]]) -> float:
        began = time.perf_counter()
        async with start():
            return (time.perf_counter() - began) * 1000

    starts = (lab.start_ours, lab.start_peer, lab.start_echo)
    turns = [[await start_time(start) for start in starts] for _ in range(START_TURNS)]
    ratio = statistics.median(ours / echo for ours, _, echo in turns)  # each against its own turn's baseline
    installed = sum(len(plugins.installed(kind)) for kind in plugins.ENTRY_POINT_GROUPS)
    remark = f"{ratio:.2f} times the SDK (target 1.10), with {installed} extensions of plug-ins"
    heading("Start", "aptl-mcp", "ssh-mcp", "SDK echo")
    row("To the list of tools", "ms", [*map(statistics.median, zip(*turns, strict=True))], remark)


async def measure_loopback(lab: Lab) -> None:
    async def compare(
        label: str, contenders: Sequence[Contender], measure: Measure, repeats: int = 1
    ) -> None:
        row(label, "ms", await medians([partial(measure, one) for one in contenders], repeats, turns=3))

    async def first_command_time() -> float:
        async with lab.start_ours() as server:
            await asyncio.sleep(THINKING_SECONDS)
            return await echo_time(None)(server)

    heading("On loopback", "aptl-mcp", "asyncssh", "ssh-mcp")
    row("First command, with its login", "ms", await medians([first_command_time], turns=3))
    async with lab.contenders(None) as everyone:
        await compare("One-shot command", everyone, echo_time(None), 20)
        await compare("3 MB of output, one-shot", everyone, large_output_time(3, None))
    async with lab.contenders("main") as everyone:
        ours, baseline, peer = everyone
        await compare("Command in a session", everyone, echo_time("main"), 100)
        await compare("Open a session", everyone, opening_time, 3)
        row("Memory", "MB", [megabytes_of(ours), None, megabytes_of(peer)])
        await peer.run("cd /", "main")  # past 2 MiB, it misses its end marker if a long path follows that
        await compare("3 MB of output in a session", everyone, large_output_time(3, "main"))
        await compare("30 MB of output in a session", (ours, baseline), large_output_time(30, "main"))
        row("Memory added by 300 MB", "MB", [await large_output_memory(ours)])


async def session_command_ratio(lab: Lab, run: int) -> float:
    """Print and return how many times its floor a session's command takes."""
    async with lab.start_ours() as server, lab.start_bare() as baseline, lab.start_echo() as echo:
        await asyncio.gather(server.open("main"), baseline.open("main"))
        measures = [
            lambda: echo_time("main")(server),
            lambda: echo_time("main")(baseline),
            lambda: timed(echo.call("echo", text="hello"), "hello"),
        ]
        await medians(measures, repeats=20, turns=1)  # the first calls import and compile
        turns = [await medians(measures, repeats=10, turns=1) for _ in range(SESSION_TURNS)]
    # Each turn is compared with its own floor, since the machine's speed changes from second to second.
    ratio = statistics.median(ours / (bare + sdk) for ours, bare, sdk in turns)
    remark = f"{ratio:.2f} times asyncssh plus the SDK (target {SESSION_TARGET})"
    row(f"Run {run}", "ms", [*map(statistics.median, zip(*turns, strict=True))], remark)
    return ratio


async def measure_session(lab: Lab) -> None:
    heading("Command in a session", "aptl-mcp", "asyncssh", "SDK echo")
    if max([await session_command_ratio(lab, run + 1) for run in range(SESSION_RUNS)]) > SESSION_TARGET:
        sys.exit("A session's command is slower than its target.")


def megabytes_of(server: StdioServer) -> float:
    return float(server.process.memory_info().rss / 1e6)


async def large_output_memory(server: AptlMcp) -> float:
    """Return the peak memory that 300 MB of output adds to the server, in megabytes."""
    before = peak = megabytes_of(server)
    command = asyncio.ensure_future(large_output_time(300, "main")(server))
    while not (await asyncio.wait([command], timeout=0.02))[0]:
        peak = max(peak, megabytes_of(server))
    await command
    return peak - before


async def main(sshd: Sshd, peer_program: str, only: str | None) -> None:
    if only in (None, "link"):
        async with support("slow_link").slow_link(sshd.port, delay=ROUND_TRIP_MS / 2000) as link:
            await measure_link(Lab(sshd, link.port, peer_program))
    if only in (None, "loopback"):
        await measure_loopback(Lab(sshd, sshd.port, peer_program))
    if only in (None, "start"):
        await measure_start(Lab(sshd, sshd.port, peer_program))
    if only in (None, "session"):
        await measure_session(Lab(sshd, sshd.port, peer_program))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ssh_mcp", type=Path, nargs="?", help="the program of npm's ssh-mcp")
    parser.add_argument("--only", choices=["link", "loopback", "start", "session"], help="run only this part")
    options = parser.parse_args()
    if not options.ssh_mcp and options.only != "session":
        parser.error("every part but session needs the program of npm's ssh-mcp")
    with loopback_sshd() as server:
        asyncio.run(main(server, str(options.ssh_mcp.absolute()) if options.ssh_mcp else "", options.only))
