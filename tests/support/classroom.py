"""An HTTP server in this process, with an access file that the test edits as an instructor would."""

import asyncio
import errno
import json
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from aptl_mcp_common import Runtime
from aptl_mcp_common.features.classroom.control import Control
from aptl_mcp_common.serving.mcp.http import McpFrontEnd
from aptl_mcp_common.serving.web.server import HttpServer, HttpSettings

from .command import aptl
from .shared_lab import Lab, recorded


def access(*arguments, code=0):
    """Run `aptl-mcp access` on the working folder's access.json."""
    return aptl("access", *arguments, "--access-file", "access.json", code=code)


def add(name, *flags, server="*"):
    """Add a caller, and return its token."""
    return access("add", name, "--server", server, *flags).stdout.strip()


def events(pattern):
    """Return the name, the author and the details of each line of the record whose event starts so."""
    lines = [line for line in recorded() if line.get("event", "").startswith(pattern)]
    return [
        (line["event"], line["caller"], line["arguments"]) for line in sorted(lines, key=lambda x: x["time"])
    ]


def outcomes(event):
    """Return the author and the outcome of each line of that event."""
    lines = sorted((line for line in recorded() if line.get("event") == event), key=lambda line: line["time"])
    return [(line["caller"], line["outcome"]) for line in lines]


@contextmanager
def full_access_disk(monkeypatch):
    """Make writes of the access file fail, as if it alone were on a full disk."""

    def fail(path, text):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("aptl_mcp_common.files.editing.replace_file", fail)
        yield


def waiting():
    return [json.loads(line) for line in aptl("approvals", "list", "--json").stdout.splitlines()]


@asynccontextmanager
async def classroom(*configs, **options):
    """Serve the configs to the callers of access.json. Yield a `Lab` that also has the server's `control`."""
    settings = HttpSettings(address="127.0.0.1:0", access_file=Path("access.json"))
    runtime = Runtime(*configs, **options)
    server, urls = HttpServer(runtime, settings, [McpFrontEnd]), asyncio.Queue()
    serving = asyncio.create_task(server.serve(urls.put_nowait))
    try:
        lab = Lab(Path.cwd(), None, await asyncio.wait_for(urls.get(), 30))
        lab.control = Control(runtime, server.authenticator)
        yield lab
    finally:
        serving.cancel()
        with suppress(asyncio.CancelledError):
            await serving
