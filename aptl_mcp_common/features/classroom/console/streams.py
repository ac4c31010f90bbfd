"""Keeps an open page up to date, through one stream of server-sent events.

Nothing is queued for a browser. Each event is made from the present state once the last one was taken, so
a slow browser gets fewer events, and holds no more memory than a fast one.
"""

import asyncio
import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from starlette.requests import Request
from starlette.types import Send

from aptl_mcp_common.serving.web.connections import CONNECTION
from aptl_mcp_common.serving.web.gate import Gate

from .frames import Frame
from .logins import Logins
from .pages import context_of, count_waiting, status_strips
from .rendering import render_block
from .screens import LiveScreen
from .state import Page, Visit

HEARTBEAT_SECONDS = 5
STALLED_SECONDS = 30
"""A browser that takes no data for this long is disconnected."""
_POLL_SECONDS = 0.2
_STATUS_SECONDS = 1
_SCROLLBACK_ROWS_PER_PAGE = 6000
"""The terminals of one page share these, so that neither it nor an event grows with the class."""
_GOODBYE_SECONDS = 0.5
_HEADERS = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]


async def stream_page(
    page: Page | None, visit: Visit, logins: Logins, gate: Gate, request: Request, send: Send
) -> None:
    """Send a page's changes until the browser leaves or the login ends, as it does when the server stops."""
    await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
    sending = asyncio.create_task(_send_events(page, visit, gate, send))
    leaving = asyncio.create_task(_until_disconnected(request))
    ending = asyncio.create_task(logins.changes.wait_until(lambda: visit.login.was_ended))
    tasks: list[asyncio.Task[Any]] = [sending, leaving, ending]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        sending.cancel()
        try:
            async with asyncio.timeout(_GOODBYE_SECONDS):
                await send({"type": "http.response.body"})
        except TimeoutError:  # closing would wait for the browser to read what is unsent
            request.scope["state"][CONNECTION].drop()
            await leaving
        with suppress(asyncio.CancelledError, TimeoutError):
            await sending
    finally:
        for task in tasks:
            task.cancel()


async def _until_disconnected(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def _send_events(page: Page | None, visit: Visit, gate: Gate, send: Send) -> None:
    sent_at = 0.0
    async with aclosing(_changes(page, visit)) as changes:
        async for change in changes:
            if not visit.login.is_valid or gate.authenticator.file_error:
                return
            if change or time.monotonic() - sent_at > HEARTBEAT_SECONDS:
                body = f"data: {json.dumps(change, separators=(',', ':'))}\n\n".encode()
                async with asyncio.timeout(STALLED_SECONDS):
                    await send({"type": "http.response.body", "body": body, "more_body": True})
                sent_at = time.monotonic()


async def _changes(page: Page | None, visit: Visit) -> AsyncGenerator[dict[str, Any], None]:
    """Yield what has changed since the last time: the HTML of parts of the page, and rows of screens."""
    screens, view = visit.console.screens, _BrowserView()
    watched: dict[str, LiveScreen] = {}
    # The page is loaded in a task, so that a slow search delays no heartbeat and no notice of an approval.
    loading: asyncio.Task[dict[str, Any]] | None = None
    load_at = status_at = 0.0
    try:
        while True:
            frame, began = screens.frame, time.monotonic()
            parts: dict[str, str | None] = {}
            if page and page.refresh_seconds and not loading and began >= load_at:
                loading = asyncio.create_task(context_of(page, visit))
            if page and loading and (await asyncio.wait([loading], timeout=0.1))[0]:
                context, loading = loading.result(), None
                if context.get("version") is None or context["version"] != view.version:
                    template = "problem.html" if "problem" in context else page.template
                    parts["live"], view.version = (
                        render_block(template, "live", context),
                        context.get("version"),
                    )
                watched, load_at = context.get("screens", {}), time.monotonic() + page.refresh_seconds
            if began >= status_at:
                parts["status"], status_at = await status_strips(visit), began + _STATUS_SECONDS
            waiting = await count_waiting(visit)
            if waiting != view.waiting:
                view.waiting = waiting
                parts["waiting"] = render_block("base.html", "waiting", {"visit": visit, "waiting": waiting})
            yield view.changes(parts, watched)
            if not loading:
                await (
                    screens.wait_for_frame_after(frame, _POLL_SECONDS)
                    if watched
                    else asyncio.sleep(_POLL_SECONDS)
                )
    finally:
        if loading:
            loading.cancel()


class _BrowserView:
    """What one browser has been sent."""

    def __init__(self) -> None:
        self.waiting: int | None = None
        self.version: object = None
        self._busy: list[str] = []
        self._parts: dict[str, str | None] = {}
        self._frames: dict[str, tuple[Frame, Frame]] = {}
        """The latest frame of each screen: as it was drawn, and as it was sent."""

    def changes(self, parts: dict[str, str | None], screens: dict[str, LiveScreen]) -> dict[str, Any]:
        new_parts = {key: html for key, html in parts.items() if html not in (None, self._parts.get(key))}
        self._parts |= new_parts
        new_rows = self._changed_rows(screens)
        before, self._busy = self._busy, [key for key, screen in screens.items() if screen.session.running]
        if not (new_parts or new_rows or before != self._busy):
            return {}
        return {"parts": new_parts, "screens": new_rows, "busy": self._busy, "waiting": self.waiting}

    def _changed_rows(self, screens: dict[str, LiveScreen]) -> dict[str, Any]:
        changes, earlier, self._frames = {}, self._frames, {}
        for key, screen in screens.items():
            drawn, sent = earlier.get(key, (None, Frame()))
            if screen.frame is not drawn:
                oldest = screen.frame.top - _SCROLLBACK_ROWS_PER_PAGE // len(screens)
                before, sent = sent, screen.frame.starting_at(max(oldest, sent.first))
                changes[key] = sent.changes_since(before)
            self._frames[key] = screen.frame, sent
        return changes
