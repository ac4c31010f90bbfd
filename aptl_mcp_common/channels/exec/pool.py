"""The clients of one container, of which a few idle ones are kept.

A client is one local `exec` process, with a loop in the container that runs what it is sent. Starting one
takes some tenths of a second, while an idle one answers in a few milliseconds. Stopping a command needs
that speed, because its shell must be signalled before Ctrl-C is pressed.
"""

import asyncio
from collections.abc import Coroutine
from contextlib import nullcontext, suppress
from typing import Any

from ...concurrency.budgets import Slots
from ...concurrency.waiting import in_background
from ...errors import ToolError
from .client import Client
from .programs import ExecLogin

IDLE_SECONDS = 60.0
"""How long the idle clients are kept once no program runs. Each is a process of some 30 MB."""
MAX_IDLE = 2
MAX_HELD_OPEN = 8
"""How many clients may stay only because a finished command's background process holds its output."""
_MAX_CONNECTING = 4
_EXIT_SECONDS = 3
_CLOSE_SECONDS = 0.1


class ClientPool:
    """Starts, keeps and ends the clients of one container."""

    def __init__(self, login: ExecLogin, terminal_size: tuple[int, int]) -> None:
        self._terminal_size = terminal_size
        self._login = login
        self._clients: list[Client] = []
        """Every client whose process may be running, oldest first."""
        self._idle: list[Client] = []
        self._connecting = Slots(per_caller=_MAX_CONNECTING, total=_MAX_CONNECTING)
        self._spare: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._idle_timer: asyncio.TimerHandle | None = None

    async def take(self, *, terminal: bool, urgent: bool = False) -> Client:
        """Return a client whose loop has just answered. Raise `ToolError` if none can be started."""
        if not urgent:
            self._limit_held_open()
        # The last idle client is kept for stopping a session's command.
        has_session = any(one.terminal and one.channel for one in self._clients)
        keep = 1 if has_session and not urgent else 0
        if not terminal and (client := await self.take_idle(keep)):
            return client
        async with nullcontext() if urgent else self._connecting.one():
            # Another call may have finished while this one waited for its turn.
            if not terminal and (client := await self.take_idle(keep)):
                return client
            return await self._connect(terminal=terminal)

    async def take_idle(self, keep: int = 0) -> Client | None:
        """Return an idle client that still answers, if there are more than `keep`."""
        while len(self._idle) > keep:
            client = self._idle.pop()
            try:
                if await client.ping():
                    return client
            except asyncio.CancelledError:
                self._dismiss(client)
                raise
            self._dismiss(client)
        return None

    def give_back(self, client: Client) -> None:
        """Keep a client for another program if it is fit for one, and otherwise end it."""
        if client.ready and not (client.terminal or client.got_input) and len(self._idle) < MAX_IDLE:
            self._idle.append(client)
        else:
            self._dismiss(client)
        self._restart_idle_timer()

    def prepare_spare(self) -> None:
        """Start a client in the background, unless one is idle or on its way."""
        if all(one.ended for one in self._idle) and (not self._spare or self._spare.done()):
            self._spare = self.in_background(self._connect_spare())

    def in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work` until it is done or the pool closes."""
        task = in_background(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        clients = list(self._clients)
        for client in clients:
            if channel := client.detach():
                channel.set_closed(connection_broke=True)
            client.close_input()
        for task in self._tasks:
            task.cancel()
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            await asyncio.gather(*(one.wait_for_end(_CLOSE_SECONDS) for one in clients))
        finally:
            for client in clients:
                client.kill()
        await asyncio.gather(*(one.wait_for_end(_EXIT_SECONDS) for one in clients))

    async def _connect(self, *, terminal: bool) -> Client:
        client = Client(self._login, self._terminal_size if terminal else None)
        self._clients.append(client)
        try:
            await client.connect()
        except BaseException:
            self._dismiss(client)
            raise
        return client

    async def _connect_spare(self) -> None:
        with suppress(ToolError):  # the next call meets the same failure, and reports it
            self.give_back(await self._connect(terminal=False))

    def _dismiss(self, client: Client) -> None:
        """End a client. The end of its input ends the loop in the container, which killing it might not."""

        async def end() -> None:
            await client.wait_for_end(_EXIT_SECONDS)
            client.kill()
            await client.wait_for_end(_EXIT_SECONDS)
            self._clients.remove(client)

        client.close_input()
        self.in_background(end())

    def _limit_held_open(self) -> None:
        """Close the oldest clients that background processes hold open, to leave room for one more."""
        held_open = [one for one in self._clients if one.channel and one.channel.exited]
        while len(held_open) >= MAX_HELD_OPEN:
            held_open.pop(0).abort()

    def _restart_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._dismiss_idle)

    def _dismiss_idle(self) -> None:
        if any(one.channel and not one.channel.exited for one in self._clients):
            # A program that leaves its output open does not give its client back, so we must look again.
            self._restart_idle_timer()
            return
        while self._idle:
            self._dismiss(self._idle.pop())
