"""The server that a launcher starts in place of one of the lab's own."""

import asyncio
import gc
import os
from functools import partial
from pathlib import Path

from aptl_mcp_common.serving.mcp.stdio import serve_stdio

from .lab import Lab
from .project import CONFIG_NAME, Project
from .tools import as_the_labs, with_lab_success

# The record names each call's caller, and an exercise's default teams are red-* and blue-*.
_CALLERS = {"mcp-red": "red-agent", "mcp-reverse": "reverse-agent"}
_OTHER_CALLER = "blue-agent"


def serve_in_place_of(entry_point: Path) -> bool:
    """Serve the config of `mcp/mcp-NAME/build/index.js` over stdio. Return whether the end was clean."""
    server = entry_point.absolute().parents[1]
    project = Project(server.parents[1])
    os.environ["APTL_STATE_DIR"] = os.environ.get("APTL_STATE_DIR") or str(project.state_folder)
    lab = Lab(project)
    adapt = partial(as_the_labs, requires_confirmed_close=lab.requires_confirmed_close)
    runtime = lab.runtime(server / CONFIG_NAME, adapt=adapt)
    has_shells = bool(runtime.catalog.configs[0].containers)
    gc.freeze()  # see `start_server`
    caller = _CALLERS.get(server.name, _OTHER_CALLER)
    asyncio.run(serve_stdio(runtime, caller=caller, present=with_lab_success if has_shells else None))
    return not (lab.requires_confirmed_close and lab.runs.unconfirmed_closes)
