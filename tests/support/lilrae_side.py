"""Runs LilRAE's own code for the tests, on the lab's own Python and in the namespaces of lilrae.py.

It reads `[name, arguments]` lines, calls the function of that name, and prints the result as a line.
Only Docker is left out: what the lab would run in its sidecar container runs here.
"""

import asyncio
import fcntl
import json
import os
import signal
import subprocess
import sys
import time
import traceback
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from types import SimpleNamespace

from aptl.backends._raes_admission_helpers import prepare_admission_scenario, resolve_admission_adapters
from aptl.core import kill, lab
from aptl.core.config import AptlConfig
from aptl.core.deployment._compose_capture_apparatus import ComposeCaptureApparatusMixin
from aptl.core.deployment._compose_resource_ownership import WorkspaceOwnership
from aptl.core.runstore import LocalRunStore
from aptl.core.scenario_bundle import env_pack_bundle
from aptl.utils.shell import run_shell_script
from aptl.validation.mcp_protocol import call_mcp_tool
from aptl.workbench.profiles import profile_for
from aptl.workbench.relay import RelayLaunch, relay_mcp
from aptl_techvault import participant_smoke

BROKER, NODE, KALI_ADDRESS = sys.argv[1:]
SERVERS = {server.server_id: server for role in ("red", "blue") for server in profile_for(role).servers}


class Backend(ComposeCaptureApparatusMixin):
    logical_project_name = "aptl"

    def __init__(self, project):
        self.project_dir = Path(project)

    def container_exec(self, name, command, timeout):
        owner = Path("/run/aptl-capture").stat()
        account = {"user": owner.st_uid, "group": owner.st_gid} if os.geteuid() == 0 else {}
        arguments = [sys.executable, BROKER, *command[2:]]
        return subprocess.run(arguments, capture_output=True, text=True, timeout=timeout, **account)

    def container_inspect(self, name):
        networks = {"Networks": {"lab": {"IPAddress": KALI_ADDRESS}}}
        return {"Id": "kali", "State": {"Running": True}, "NetworkSettings": networks}


@cache
def admitted_scenario():
    bundle = env_pack_bundle(Path(mkdtemp(dir=Path.home())))
    started, selection = resolve_admission_adapters(bundle, AptlConfig(), None)
    plan = prepare_admission_scenario(bundle, None, selection)[2]
    return started.plan, SimpleNamespace(capture_plan=plan, capture_selection=selection)


def start(project, run_id, ports):
    """Take the steps of `aptl lab start` that bear on the servers."""
    project, (plan, admitted) = Path(project), admitted_scenario()
    WorkspaceOwnership.ensure(project, "aptl")
    store = LocalRunStore(lab._expected_transcript_store(project))
    context = SimpleNamespace(
        project_dir=project, backend=Backend(project), admitted_start=admitted, run_store=store, run_id=run_id
    )
    assert lab._step_activate_capture_apparatus(context) is None
    assert context.transcript_capture_authority
    assert run_shell_script(project / plan.mcp_build_script, cwd=project).returncode == 0
    keys = {item.server_id: item.environment_keys for item in plan.mcp_server_keys}
    published = [SimpleNamespace(env_var=name, resolved_port=port) for name, port in ports.items()]
    lab._sync_mcp_config_keys(project, published, server_keys=keys)
    lab._sync_native_mcp_ingress(project, context.backend, run_id)


def stop(project):
    """Take the step of `aptl lab stop` that seals the transcript. Return its error, if any."""
    failure = lab._finalize_required_transcript_capture(Path(project), Backend(project))
    return failure and failure.error


def broker_of(session_id):
    return int(Path(f"/run/aptl-capture/sessions/{session_id}.pid").read_text())


def stop_broker(run_id, session_id):
    """Stop a channel's broker, and return once every thread of it has stopped."""
    threads = Path(f"/proc/{broker_of(session_id)}/task")
    # A broker that was stopped with the quota's lock in its hands would hold up every other channel too.
    with Path(f"/var/log/aptl/captures/{run_id}/quota.json").open() as quota:
        fcntl.flock(quota, fcntl.LOCK_EX)
        os.kill(broker_of(session_id), signal.SIGSTOP)
        while not all("(stopped)" in path.read_text() for path in threads.glob("*/status")):
            time.sleep(0.01)


def resume_broker(session_id):
    os.kill(broker_of(session_id), signal.SIGCONT)


def command_line(project, server_id):
    return [NODE, str(Path(project, SERVERS[server_id].artifact_ref))]


def readiness(project, check_id, environment):
    """Make one of the lab's readiness calls, and return whether it passes."""
    (check,) = [one for one in participant_smoke.FULL_TECHVAULT_SMOKE_OPERATIONS if one.check_id == check_id]
    result = call_mcp_tool(
        command_line(project, check.server_id),
        check.tool_name,
        check.arguments,
        cwd=Path(project),
        env=environment,
        expected_tool_names=SERVERS[check.server_id].tool_names,
    )
    return check.validates(result) or result


def seat(project, server_id, environment, calls, before_last=None):
    """Make calls through a seat's relay, and return their results and whether the end was clean.

    `before_last` is the name and the arguments of a function here, to run before the last call.
    """
    client = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    }
    requests = [("initialize", client)] + [
        ("tools/call", {"name": name, "arguments": arguments, "_meta": {"progressToken": 1}})
        for name, arguments in calls
    ]
    results, ends = [], []

    async def relay():
        reader = asyncio.StreamReader()

        def send_next():
            if len(results) == len(requests):
                return reader.feed_eof()
            if before_last and len(results) == len(calls):
                globals()[before_last[0]](*before_last[1:])
            method, params = requests[len(results)]
            request = {"jsonrpc": "2.0", "id": len(results), "method": method, "params": params}
            return reader.feed_data(json.dumps(request).encode() + b"\n")

        async def drain():
            send_next()

        writer = SimpleNamespace(write=lambda line: results.append(json.loads(line)["result"]), drain=drain)
        launch = RelayLaunch(command_line(project, server_id), Path(project), environment, SERVERS[server_id])
        send_next()
        await relay_mcp(reader, writer, launch=launch, authorize=lambda: None, cleanup_observer=ends.append)

    asyncio.run(relay())
    return {
        "replies": [json.loads(one["content"][0]["text"]) for one in results[1:]],
        "clean": ends == [True],
    }


def kill_switch(project, environment, calls):
    """Start red's server, make calls, and use `aptl kill`. It sees only this namespace's processes."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command_line(project, "aptl-red"), env=environment, **pipes) as server:
        client = {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "clientInfo": {"name": "t", "version": "1"},
        }
        requests = [("initialize", client), *(("tools/call", {"name": n, "arguments": a}) for n, a in calls)]
        for number, (method, params) in enumerate(requests):
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(request), file=server.stdin, flush=True)
            assert "result" in json.loads(server.stdout.readline())
        found = [one["name"] for one in kill.find_mcp_processes()]
        errors = kill.kill_mcp_processes(timeout=60, sleep=lambda seconds: server.wait())[1]
    return {"found": found, "errors": errors, "code": server.returncode, "left": kill.find_mcp_processes()}


for line in sys.stdin:
    name, arguments = json.loads(line)
    try:
        print(json.dumps({"result": globals()[name](*arguments)}), flush=True)
    except Exception:
        print(json.dumps({"error": traceback.format_exc()}), flush=True)
