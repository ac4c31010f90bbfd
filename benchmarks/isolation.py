"""Times one caller's cheap call, while another caller of the same server does each heavy thing in turn.

The quiet caller has a process of its own, so that the noisy one's client cannot delay it. The run fails if a
cheap call takes 0.25 s, or if a heavy call gets the wrong reply. Arguments choose rows by their words.
"""

import asyncio
import json
import multiprocessing
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
from class_lab import Lab, class_lab, connected
from history import made_record, made_up_clone
from load import HANDSHAKE, Client, expect

from aptl_mcp_common.features.intel.knowledge.importer import import_files

MAX_SECONDS = 0.25
TITLE = "Suspicious outbound connection from the finance net (urgent)"
OK = '"success":true'

Noise = Callable[[Lab], Awaitable[object]]


async def call(lab: Lab, tool: str, /, **arguments: object) -> dict[str, Any]:
    async with connected(lab.port, lab.tokens[1]) as (client,):
        reply: dict[str, Any] = json.loads(await client.call(tool, **arguments))
    return reply


def calls(
    tool: str, expected: str, *, at_once: int = 1, rounds: int = 1, caller: int = 1, **arguments: object
) -> Noise:
    """Return noise that repeats one call. Each reply must contain `expected`."""

    async def noise(lab: Lab) -> None:
        async with connected(lab.port, lab.tokens[caller], at_once) as clients:
            for _ in range(rounds):
                for reply in await asyncio.gather(*(client.call(tool, **arguments) for client in clients)):
                    expect(expected in reply, reply[:500])

    return noise


async def nothing(lab: Lab) -> None:
    await asyncio.sleep(1)


async def search_output_that_was_not_kept(lab: Lab) -> None:
    """A limit on the size of files makes writes fail, as a full disk does."""
    before = lab.process.rlimit(psutil.RLIMIT_FSIZE)
    lab.process.rlimit(psutil.RLIMIT_FSIZE, (2**20, before[1]))
    reply = await call(lab, "box_run_command", command="seq 1000000")
    lab.process.rlimit(psutil.RLIMIT_FSIZE, before)
    expect("output_id" in reply, reply)
    found = await call(lab, "box_read_output", output_id=reply["output_id"], search="999999")
    expect("not_kept" in found and "999999" in str(found), found)


async def draw_screen(lab: Lab) -> None:
    await call(lab, "box_background_session", session_id="screen", raw=True)
    command = r"for i in $(seq 10000); do printf '\033#8\033[2J'; done; echo the$((1+1))nd"
    await call(lab, "box_session_command", session_id="screen", command=command)
    reply = await call(lab, "box_get_session_output", session_id="screen", wait_for="the2nd", screen=True)
    expect("screen" in reply, reply)
    await call(lab, "box_close_session", session_id="screen")


async def print_after_the_call(lab: Lab) -> None:
    async def one(session: str) -> None:
        await call(lab, "box_interactive_session", session_id=session)
        command = "sleep 0.5; head -c 96M /dev/zero | base64 -w 4000"
        reply = await call(
            lab, "box_session_command", session_id=session, command=command, timeout=100, keep_running=True
        )
        output_id = reply["output_id"]
        while reply.get("exit_code") is None:
            reply = await call(lab, "box_read_output", output_id=output_id, wait=True, search="none")
            expect(reply["success"], reply)
        await call(lab, "box_close_session", session_id=session)

    await asyncio.gather(*(one(f"late-{number}") for number in range(6)))


def flood(text: str, *, sessions: int, waits: int = 0) -> Noise:
    """Return noise in which sessions print `text` for 2 s, while calls wait for other text in the first."""

    async def noise(lab: Lab) -> None:
        names = [f"flood-{number}" for number in range(sessions)]
        for name in names:
            await call(lab, "box_background_session", session_id=name)
        for name in names:
            await call(lab, "box_session_command", session_id=name, command=f"timeout 2 yes {text}")
        missing = "a" * 190 + "b"
        await calls(
            "box_get_session_output", '"found":false', at_once=waits, session_id=names[0], wait_for=missing
        )(lab)
        for name in names:
            reply = await call(lab, "box_get_session_output", session_id=name, wait=True, lines=1)
            expect(reply["finished"][0]["exit_code"] == 124, reply)
        await call(lab, "box_close_all_sessions")

    return noise


async def read_four_debriefs(lab: Lab) -> None:
    """A call with 20 kB of arguments needs a worker too, so this times one beside them."""

    async def debrief(token: str) -> None:
        async with connected(lab.port, token) as (client,):
            expect('"totals"' in (reply := await client.call("instructor_debrief")), reply[:500])

    title = "word " * 4000
    await call(lab, "siem_create", title=title)
    debriefs = asyncio.gather(*map(debrief, lab.instructor_tokens))
    while not (await asyncio.wait([debriefs], timeout=0.5))[0]:
        began = time.perf_counter()
        reply = await call(lab, "siem_create", title=title)
        taken = time.perf_counter() - began
        expect(reply["success"] and taken < MAX_SECONDS, f"a call of 20 kB took {taken:.2f} s: {reply}")
    await debriefs


async def open_large_sessions(lab: Lab) -> None:
    before = lab.process.memory_info().rss
    client = Client(0, lab.tokens[1], await asyncio.open_connection("127.0.0.1", lab.port), HANDSHAKE)
    for _ in range(50):
        expect(b"may have at most" in (answer := await client.initialize("a" * 3_000_000)), answer[:500])
    client.writer.close()
    expect(lab.process.memory_info().rss - before < 32 * 2**20, "the server kept the requests")


BOTH_STREAMS = "seq 15000; seq 15000 >&2"
MANY_KEYS: dict[str, Any] = {f"k{number}": 1 for number in range(29_900)}
NOISES: dict[str, Noise] = {
    "Nothing (the baseline)": nothing,
    "Searches output that a full disk lost": search_output_that_was_not_kept,
    "Draws a screen that was cleared 10,000 times": draw_screen,
    "Runs 100 commands that print 79 kB on both streams": calls(
        "box_run_command", OK, at_once=10, rounds=10, command=BOTH_STREAMS
    ),
    "Has six commands print 128 MiB each after their calls": print_after_the_call,
    "Floods 16 sessions with escape sequences": flood("$'" + r"\e[m" * 7 + "'", sessions=16),
    "Floods a session on which 50 calls wait for a text": flood("a" * 4000, sessions=1, waits=50),
    "Sends a title that makes a pattern backtrack": calls(
        "siem_create", "does not match", at_once=50, rounds=4, title=TITLE
    ),
    "Does the same with a lookahead in the pattern": calls("siem_create", "too long to check", name=TITLE),
    "Sends 14,000 objects that must be unique": calls(
        "siem_create", "non-unique", at_once=2, tags=[{"n": number % 13_999} for number in range(14_000)]
    ),
    "Sends four requests of 29,900 keys, near the limit": calls(
        "box_run_command", "Invalid arguments", at_once=4, **MANY_KEYS
    ),
    "Sends six requests of 4 MiB at once": calls(
        "siem_create", "does not match", at_once=6, title="a" * 4_000_000 + "!"
    ),
    "Gets 14 MiB of JSON": calls("siem_get", OK, path="large"),
    "Gets 14 MiB of JSON, with `hide` and `shape`": calls("siem_shaped", OK, path="large"),
    "Gets 5 million empty lists, as gzip": calls("siem_get", OK, path="gzip"),
    "Gets 150 kB of JSON, 60 times at once": calls("siem_shaped", OK, at_once=60, path="medium"),
    "Sends 132 refused calls of 31,900 emoji": calls(
        "box_run_command", "read-only", at_once=66, rounds=2, caller=2, command="😀" * 31_900
    ),
    "Has a token renewed 672 times, as in a week": calls(
        "manager_api_call", OK, rounds=672, endpoint="/once"
    ),
    "Searches a registry of 50,000 rows, 20 times at once": calls(
        "registry_search_vulnerabilities", OK, at_once=20, text="flaw part"
    ),
    "Reads four debriefs at once, as four instructors": read_four_debriefs,
    "Sends 50 `initialize` requests of 3 MB": open_large_sessions,
    "Has a fix history of 50,000 commits read": calls("history_get_security_context", OK),
    "Has a snapshot of 10,000 CVEs built": calls("knowledge_search_cves", OK, query="parser"),
    "Sends 24 commands of 8 kB that are slow to redact": calls(
        "box_run_command", "read-only", at_once=12, rounds=2, caller=2, command="-H 'token: a' " * 570
    ),
    "Sends 8 such commands of 1 MB": calls(
        "box_run_command", "read-only", at_once=4, rounds=2, caller=2, command="-H 'token: a' " * 70_000
    ),
    "Keeps 60 small calls open": calls("box_info", OK, at_once=60, rounds=10),
}


def vulnerability_servers(folder: Path) -> dict[str, dict[str, Any]]:
    """Write a clone and a store, and return the blocks of a server for each."""
    made_up_clone(clone := folder / "clone", 50_000)
    flaw = {"fixed_versions": ["0.9"], "referenced_commits": [], "ghsa": []}
    records = (
        made_record("example/widget" if n % 20 else "example/gadget", flaw | {"cve": f"CVE-2099-{n:04}"})
        for n in range(1, 10_001)
    )
    (folder / "cves.jsonl").write_text("\n".join(map(json.dumps, records)))
    import_files(store := folder / "store.db", [folder / "cves.jsonl"])
    return {
        "history": {
            "history": {"repo": "example/gadget", "clone": str(clone), "ref": "1.0", "store": str(store)}
        },
        "knowledge": {
            "knowledge": {"store": str(store), "snapshot": {"product": "widget", "version": "0.5"}}
        },
    }


def quiet_caller(port: int, token: str, pipe: Connection) -> None:
    """Make a cheap call every 20 ms. Each message on the pipe is answered with the times since the last."""

    async def run() -> None:
        async with connected(port, token) as (client,):
            while True:
                times: list[float] = []
                while not (times and pipe.poll()):
                    began = time.perf_counter()
                    expect(OK in (reply := await client.call("box_info")), reply)
                    times.append(time.perf_counter() - began)
                    await asyncio.sleep(0.02)
                if not pipe.recv():
                    return
                pipe.send(times)

    asyncio.run(run())


async def main(folder: Path, words: list[str]) -> None:
    worst = 0.0
    async with class_lab(folder, 3, instructors=4, more=vulnerability_servers(folder)) as lab:
        # The first call of each kind imports its libraries, which is not what this measures.
        await call(lab, "box_run_command", command="true")
        await call(lab, "siem_get", path="small")
        pipe, other_end = multiprocessing.Pipe()
        quiet = multiprocessing.get_context("spawn").Process(
            target=quiet_caller, args=(lab.port, lab.tokens[0], other_end), daemon=True
        )
        quiet.start()
        other_end.close()

        def times_since_last() -> list[float]:
            pipe.send(True)
            return list(pipe.recv())

        times_since_last()
        print(
            "| While another caller | It takes, s | Cheap call: median, ms | Worst, ms |\n|---|---|---|---|"
        )
        for label, noise in NOISES.items():
            if not words or any(word in label for word in words):
                began = time.perf_counter()
                await noise(lab)
                taken, times = time.perf_counter() - began, times_since_last()
                median, longest = statistics.median(times) * 1e3, max(times) * 1e3
                print(f"| {label} | {taken:.1f} | {median:.0f} | {longest:.0f} |")
                worst = max(worst, *times)
        pipe.send(False)
        quiet.join()
    expect(worst < MAX_SECONDS, f"a cheap call took {worst:.2f} s")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        asyncio.run(main(Path(name), sys.argv[1:]))
