"""The harvest of the broker's captures, from a sidecar on a real Docker engine."""

import base64
import json

import pytest

from support.docker import docker_engine
from support.jobs import eventually

pytestmark = [pytest.mark.root, pytest.mark.xdist_group("lilrae")]

NOTE = "capture-harvest-failure.json"


async def test_captures_reach_the_run_and_a_failed_copy_leaves_the_labs_note(lab):
    lab.start()
    sidecar = lab.environment()["LILRAE_MCP_CAPTURE_CONTAINER"]
    with docker_engine() as docker:
        environment = lab.environment(APTL_DOCKER_BIN=str(docker.bin / "docker"))

        async def session(name, *files):
            folder = lab.run / "kali-side" / name
            async with lab.agent(environment=environment) as agent:
                await agent.ok("interactive_session", session_id=name)
                await agent.ok("session_command", session_id=name, command="echo $((6 * 7))")
                await agent.ok("close_session", session_id=name)
                # A client that leaves gives the server only seconds to finish its harvest.
                await eventually(lambda: all((folder / file).exists() for file in files))
            return folder

        failures = [await session("no-container", NOTE)]
        docker.run_container(sidecar)
        failures.append(await session("no-capture", NOTE))
        docker("rm", "--force", sidecar)
        docker.run_container(sidecar, "--volume", f"{lab.captures}:/var/log/aptl/captures")
        harvested = await session("copied", "frames.jsonl", "metadata.json")

    notes = [json.loads((folder / NOTE).read_text()) for folder in failures]
    assert [(note["failure"], note["container"], note["run_id"]) for note in notes] == [
        (f"aptl.capture-harvest.{kind}", sidecar, lab.run_id)
        for kind in ("container-missing", "session-missing")
    ]
    assert sorted(path.name for path in harvested.iterdir()) == ["frames.jsonl", "metadata.json"]
    for path in harvested.iterdir():
        assert path.read_bytes() == (lab.captures / lab.run_id / "sessions/copied" / path.name).read_bytes()
        assert path.stat().st_mode & 0o777 == 0o600
    copy = map(json.loads, (lab.run / "mcp-side/sessions/copied.jsonl").read_text().splitlines())
    assert b"42\r\n" in b"".join(base64.b64decode(line["b64"]) for line in copy)
    lab.stop()
