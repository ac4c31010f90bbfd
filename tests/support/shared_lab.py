"""A real `aptl-mcp serve --http` on loopback, and its clients."""

import json
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from aptl_mcp_common.files.writing import state_folder
from aptl_mcp_common.record.reading import Filter, RecordReader

from .agent import Agent
from .command import aptl

TOKEN = "a-token-for-tests-0123456789abcdef"
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
INITIALIZE = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
ACCEPT = {"accept": "application/json, text/event-stream"}
# The tests call only its api_info tool, which sends no request.
IDLE_API = {"server": {"name": "idle", "toolPrefix": "lab"}, "api": {"baseUrl": "https://siem.invalid"}}


def recorded(state=None):
    """Return the calls in a state folder's record."""
    return list(RecordReader((state or state_folder()) / "record", Filter()).new_calls())


@dataclass
class Lab:
    """A running `aptl-mcp serve --http` process."""

    folder: Path
    process: subprocess.Popen
    url: str

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def recorded(self):
        return recorded(self.folder / "state")

    def post(self, headers=(), body=INITIALIZE, **options):
        pairs = [*ACCEPT.items(), *(headers.items() if isinstance(headers, dict) else headers)]
        return httpx2.post(self.url, headers=pairs, json=body, trust_env=False, timeout=30, **options)

    def get(self, path):
        return httpx2.get(self.url.removesuffix("/mcp") + path, trust_env=False, timeout=30)

    @asynccontextmanager
    async def agent(self, token=TOKEN, prefix="lab", mode="auto"):
        async with (
            httpx2.AsyncClient(headers=bearer(token), trust_env=False, timeout=60) as http,
            Client(streamable_http_client(self.url, http_client=http), mode=mode) as client,
        ):
            yield Agent(client, prefix)


def bearer(token=TOKEN):
    return {"authorization": f"Bearer {token}"}


def add_caller(folder, name, *flags):
    return aptl("access", "add", name, "--access-file", folder / "access.json", *flags).stdout.strip()


@contextmanager
def shared_lab(folder, configs, *flags, token=TOKEN):
    """Serve `configs` over HTTP. With `token=None`, the folder's `access.json` lists the callers."""
    paths = [folder / f"config-{number}.json" for number in range(len(configs))]
    for path, config in zip(paths, configs, strict=True):
        path.write_text(json.dumps(config))
    variables = {**os.environ, "APTL_STATE_DIR": str(folder / "state"), "APTL_MCP_TOKEN": token or ""}
    command = [sys.executable, "-m", "aptl_mcp_common", "serve", *paths, "--http", "127.0.0.1:0", *flags]
    command += [] if token else ["--access-file", "access.json"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=variables, stderr=log) as process,
    ):
        try:
            lab = Lab(folder, process, "")
            while "/mcp\n" not in lab.log:
                assert process.poll() is None, lab.log
                time.sleep(0.02)
            lab.url = lab.log.split("Serving ")[1].split()[0]
            yield lab
        finally:
            process.terminate()
    assert "Traceback" not in lab.log, lab.log
