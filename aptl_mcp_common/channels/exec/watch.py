"""Tells whether a container is running, by asking its engine."""

import anyio

from ...diagnostics import STEP_SECONDS
from ...errors import ToolError
from .programs import ExecLogin


class EngineWatch:
    """A watch that starts nothing in the container, so no sensor in it sees anything."""

    def __init__(self, login: ExecLogin) -> None:
        self._login = login

    async def is_up(self) -> bool:
        arguments = "container", "inspect", "--format={{.State.Status}}", self._login.host
        try:
            with anyio.fail_after(STEP_SECONDS):
                inspected = await anyio.run_process([self._login.locate(), *arguments], check=False)
        except (ToolError, OSError):
            return False
        return inspected.stdout.strip() == b"running"

    def close(self) -> None:
        """Do nothing, as nothing stays open between two questions."""
