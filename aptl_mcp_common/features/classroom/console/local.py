"""A console for the person at this machine: it listens on loopback, and a link logs them in."""

import getpass
from functools import partial
from pathlib import Path
from typing import cast

from aptl_mcp_common.dispatch.callers import Caller
from aptl_mcp_common.runtime import Runtime
from aptl_mcp_common.serving.access.grants import new_token
from aptl_mcp_common.serving.web.server import HttpServer, HttpSettings

from .front_end import ConsoleFrontEnd
from .state import ConsoleSettings


class LocalConsole:
    """A server with the console as its only front end, so that no tool can be called through it."""

    def __init__(
        self, runtime: Runtime, settings: ConsoleSettings, port: int = 0, access_file: Path | None = None
    ) -> None:
        # A server needs a token. No one learns this one, and it is no instructor's.
        token = None if access_file else new_token()
        http = HttpSettings(address=f"127.0.0.1:{port}", token=token, access_file=access_file)
        self._server = HttpServer(runtime, http, [partial(ConsoleFrontEnd, settings=settings)])
        self.front_end = cast(ConsoleFrontEnd, self._server.front_ends[0])

    async def serve(self) -> None:
        """Print the link, and serve until a signal asks to stop."""
        person = Caller(_account_name(), tools=set())
        person.is_instructor = True

        def print_link(url: str) -> None:
            link = self.front_end.login_link(url, person)
            print(f"Open this link, which logs in once. Ctrl-C stops the console.\n\n  {link}\n", flush=True)

        await self._server.serve(print_link)


def _account_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user id may have no name
        return "instructor"
