"""MCP over stdin and stdout, for one client."""

import anyio

from ...concurrency.signals import on_stop_signal
from ...runtime import Runtime
from ...tool import LOCAL_CALLER
from .pipes import standard_streams
from .server import Presenter, local_server


async def serve_stdio(
    runtime: Runtime, *, read_only: bool = False, caller: str = LOCAL_CALLER, present: Presenter | None = None
) -> None:
    """Serve until the client leaves or a signal asks to stop, and then close the runtime.

    The record names the client `caller`.

    Raises:
        ConfigError: The record cannot be written, or the caller is barred from the server.
    """
    runtime.require_writable_record()
    for role in runtime.catalog.roles:
        role.check_only_caller(caller)
    server = local_server(runtime, read_only=read_only, caller=caller, present=present)
    runtime.preload_soon()
    with anyio.CancelScope() as serving, on_stop_signal(serving.cancel):
        async with standard_streams(on_client_gone=serving.cancel) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
