"""The implementations that shell.py compares, behind one interface."""

import asyncio
import json
import os
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

import asyncssh
import psutil


class Contender(ABC):
    """One implementation under test, with sessions, commands and files."""

    @abstractmethod
    async def open(self, name: str) -> None: ...

    @abstractmethod
    async def close(self, name: str) -> None: ...

    @abstractmethod
    async def run(self, command: str, session: str | None) -> str: ...

    @abstractmethod
    async def read(self, path: str) -> str: ...

    @abstractmethod
    async def write(self, path: str, text: str) -> None: ...

    @abstractmethod
    async def list_folder(self, path: str) -> str: ...


class StdioServer:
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


class AptlMcp(StdioServer, Contender):
    """aptl-mcp, over stdio."""

    async def open(self, name: str) -> None:
        await self.call("lab_interactive_session", session_id=name)

    async def close(self, name: str) -> None:
        await self.call("lab_close_session", session_id=name)

    async def run(self, command: str, session: str | None) -> str:
        tool = "lab_session_command" if session else "lab_run_command"
        reply = json.loads(await self.call(tool, command=command, session_id=session, timeout=50_000))
        return str(reply["output"] if session else reply["output"]["stdout"])

    async def read(self, path: str) -> str:
        return await self.call("lab_read_file", path=path)

    async def write(self, path: str, text: str) -> None:
        await self.call("lab_write_file", path=path, content=text)

    async def list_folder(self, path: str) -> str:
        return await self.call("lab_list_files", path=path)


class SshMcp(StdioServer, Contender):
    """npm's ssh-mcp, over stdio."""

    async def open(self, name: str) -> None:
        await self.call("open-session", name=name)

    async def close(self, name: str) -> None:
        await self.call("close-session", name=name)

    async def run(self, command: str, session: str | None) -> str:
        return await self.call("run-command", command=command, session=session)

    async def read(self, path: str) -> str:
        return await self.call("sftp-download", remotePath=path)

    async def write(self, path: str, text: str) -> None:
        await self.call("sftp-upload", remotePath=path, content=text)

    async def list_folder(self, path: str) -> str:
        return await self.call("sftp-list", remotePath=path, maxEntries=500)


class BareAsyncssh(Contender):
    """The baseline: asyncssh alone in this process, with no MCP, no checks and a fixed end marker."""

    def __init__(self, connection: asyncssh.SSHClientConnection) -> None:
        self._connection = connection
        self._shells: dict[str, asyncssh.SSHClientProcess[str]] = {}
        self._sftp: asyncssh.SFTPClient | None = None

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

    async def read(self, path: str) -> str:
        async with (await self._files()).open(path) as file:
            return str(await file.read())

    async def write(self, path: str, text: str) -> None:
        async with (await self._files()).open(path, "w") as file:
            await file.write(text)

    async def list_folder(self, path: str) -> str:
        return str(await (await self._files()).listdir(path))

    async def _files(self) -> asyncssh.SFTPClient:
        self._sftp = self._sftp or await self._connection.start_sftp_client()
        return self._sftp


Server = TypeVar("Server", bound=StdioServer)


@asynccontextmanager
async def started(kind: type[Server], command: list[str], home: Path) -> AsyncIterator[Server]:
    """Run a server until the block ends. The block begins once the server has listed its tools."""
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
