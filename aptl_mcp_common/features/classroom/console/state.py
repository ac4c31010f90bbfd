"""What a section of the console is, what all sections share, and what a page gets with a request."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar, TypeVarTuple
from urllib.parse import quote, urlencode

from starlette.responses import Response

from aptl_mcp_common.concurrency.budgets import current_caller
from aptl_mcp_common.concurrency.workers import Lane, run_in_worker
from aptl_mcp_common.dispatch.approvals import ApprovalRequest, Approvals
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.files.writing import state_folder
from aptl_mcp_common.runtime import Runtime
from aptl_mcp_common.serving.access.authenticator import Authenticator

from ..control import Control
from .logins import PATH, Login
from .screens import Screens

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

Queue = Literal["pages", "searches", "reports"]

MAX_SECONDS = 120


@dataclass(frozen=True, kw_only=True)
class ConsoleSettings:
    """What a console shows, beyond what its runtime has."""

    has_live_lab: bool = True
    """Whether agents call this process. Without that, there are no callers or sessions to show."""
    state_folder: Path = field(default_factory=state_folder)
    """The folder whose record and recordings are read."""
    opened_file: str | None = None
    """The name of the file that the state folder was unpacked from, if it was."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """What the flags of other features give to their sections."""


class Console:
    """The sources of everything that the pages show."""

    def __init__(self, runtime: Runtime, authenticator: Authenticator, settings: ConsoleSettings) -> None:
        self.runtime = runtime
        self.authenticator = authenticator
        self.settings = settings
        self.record = settings.state_folder / "record"
        self.has_approvals = settings.state_folder == state_folder()
        self.screens = Screens()
        self.menu: dict[str, str] = {}
        """The label of each page in the menu, by its path."""
        self.statuses: list[Status] = []
        self.stored_ids: Callable[[list[str]], Awaitable[set[str]]] = _none_stored
        """Returns those of some catalogue ids that have a Knowledge page, for other pages to link to."""
        self.control = Control(runtime, authenticator)
        self._approvals_folder = Approvals().folder
        self._approvals: tuple[object, list[ApprovalRequest]] = (None, [])

    async def waiting_approvals(self) -> list[ApprovalRequest]:
        """Return the requests that wait. Every open page asks, so they are read only after a change."""
        if not self.has_approvals:
            return []
        changed = None
        with suppress(OSError):
            changed = self._approvals_folder.stat().st_mtime_ns
        # The time is part of the version because requests expire, and a folder's time can be coarse.
        version = (changed, time.monotonic() // 2)
        if version != self._approvals[0]:
            self._approvals = (version, await self.control.approvals())
        return self._approvals[1]


async def _none_stored(ids: list[str]) -> set[str]:
    return set()


@dataclass(kw_only=True)
class Visit:
    """One request of an instructor. An event stream keeps it for as long as the page is open."""

    console: Console
    login: Login
    path: str
    """The path below `/console`, such as `/timeline`."""
    values: Mapping[str, str]
    """The fields of the URL's query, or of the form. Empty ones are left out."""
    is_stream: bool = False
    memory: dict[str, Any] = field(default_factory=dict)
    """What a page keeps from one update of its stream to the next."""
    is_recorded: bool = False
    """Whether `recording` was used, so that the record will tell how the action ended."""

    @property
    def name(self) -> str:
        return self.login.caller.name

    @property
    def control(self) -> Control:
        """The callers, sessions and approvals that this instructor may see. Its `sight` is for the rest."""
        return self.console.control.seen_by(self.name)

    async def waiting_approvals(self) -> list[ApprovalRequest]:
        waiting, sight = await self.console.waiting_approvals(), self.control.sight
        return [request for request in waiting if sight.includes(request.caller)]

    def required(self, key: str) -> str:
        if key not in self.values:
            raise ToolError(f"The request lacks its {key}. Go back, reload the page and try again.")
        return self.values[key]

    def number(self, key: str) -> float:
        """Return a field that holds a count or a number of seconds. It is 0 if it is not given."""
        with suppress(ValueError):
            if 0 <= (number := float(self.values.get(key, 0))) < 10**9:
                return number
        raise ToolError(f"{key} must be a number that is not negative.")

    def changed(self, path: str | None = None, **values: object) -> str:
        """Return this view's URL with some fields changed. `None` removes one."""
        return url(path or self.path, **{**self.values, **values})

    def record(self, event: str, *, essential: bool = False, **details: object) -> None:
        """Record what the instructor has done. If that fails, raise `ToolError`, unless it is essential."""
        self.console.runtime.recorder.event(event, self.name, details, essential=essential)

    def recording(self, event: str, **details: object) -> AbstractContextManager[None]:
        """Record what the instructor does in the `with` block, and whether it works."""
        self.is_recorded = True
        return self.console.runtime.recorder.action(event, self.name, details)


def url(path: str, /, **values: object) -> str:
    """Return the URL of a page of the console. Fields that are `None` or empty are left out."""
    given = {key: value for key, value in values.items() if value not in (None, "")}
    query = urlencode(given, safe="/:,", errors="replace")
    return f"{PATH}{path}" + (f"?{query}" if query else "")


def download(body: bytes, name: str, media_type: str = "application/octet-stream") -> Response:
    """Return a file for the browser to save under a name in any script, as RFC 6266 describes."""
    name = re.sub(r'[\\/:*?"<>|]', "-", "".join(filter(str.isprintable, name)))
    in_ascii = re.sub(r"[^ -$&-~]", "_", name)
    disposition = f"attachment; filename=\"{in_ascii}\"; filename*=UTF-8''{quote(name)}"
    return Response(body, media_type=media_type, headers={"content-disposition": disposition})


class Status(NamedTuple):
    """A strip at the top of every page, and the function that loads what its template shows.

    Every open page loads it once a second, so that must not wait for anything slow.
    """

    template: str
    load: Callable[[Visit], Awaitable[dict[str, Any]]]


class Page(NamedTuple):
    """A page, and the function that loads what its template shows.

    Two keys of what it loads are for the page's stream. `screens` has the terminals to keep up to date, by
    the id of their element. `version` spares the rendering for as long as its value stays the same.
    """

    template: str
    load: Callable[[Visit], Awaitable[dict[str, Any]]]
    refresh_seconds: float = 0
    """How often the template's `live` block is rendered again while the page is open. 0 means never."""
    label: str | None = None
    """Its name in the menu, if it is there."""


class Section:
    """Pages, downloads and actions, each by its path below `/console`.

    Other features give theirs under the hook `console_section`.
    The package of a subclass has its `templates` and `static` files, in folders of those names.
    """

    icons: ClassVar[Mapping[str, str]] = {}
    """The SVG path of each icon that it adds. The menu shows the one that is named as a page's path is."""

    def __init__(self, console: Console) -> None:
        self.pages: dict[str, Page] = {}
        self.downloads: dict[str, Callable[[Visit], Awaitable[Response]]] = {}
        self.actions: dict[str, Callable[[Visit], Awaitable[str]]] = {}
        """Each takes a form, records what it does, and returns a sentence that says so.

        One that does not do what was asked raises an `AptlError`, and is then recorded as failed.
        """
        self.status: Status | None = None

    @classmethod
    def package(cls) -> str:
        return cls.__module__.rpartition(".")[0]

    async def close(self) -> None:
        """Stop its work, and free what it holds."""


async def in_worker(queue: Queue, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Return `function(*arguments)` from a worker process, where it delays no agent.

    Each queue has one worker, so a long search or report holds up no other page.
    """
    token = current_caller.set(f"console {queue}")
    try:
        lane: Lane = "usual" if queue == "pages" else "long"
        return await run_in_worker(function, *arguments, seconds=MAX_SECONDS, lane=lane)
    except TimeoutError:
        raise ToolError(
            f"This takes more than {MAX_SECONDS} s. Narrow it down, or use the command line."
        ) from None
    finally:
        current_caller.reset(token)
