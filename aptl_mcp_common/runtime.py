"""The application behind every front end: its tools, its call path and its record."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from os import PathLike
from typing import Any, Self

import anyio

from . import plugins
from .concurrency.workers import stop_idle_workers
from .config.loading import ConfigSource, Draft
from .config.models import Config
from .config.shipped import shipped_configs
from .dispatch.catalog import Catalog
from .dispatch.dispatcher import Dispatcher
from .dispatch.hooks import Hook
from .errors import AptlError, ConfigError
from .logs import redact_in_logs
from .record.files import require_record_folder
from .record.recorder import Recorder
from .redaction.secrets import Secrets
from .tool import Tool, with_facts_from_reply
from .toolset import NamedToolset, RoleToolset, Toolset

_PRELOAD_DELAY_SECONDS = 0.1  # a client that is already waiting gets its list of tools first


class Runtime:
    """The tools of one or more configs, with the dispatcher that runs them and the record of their calls.

    Each front end is handed a runtime, and holds it open with `async with`. Several may do so at
    once. When the last one leaves, all sessions and connections are closed. The runtime can then
    be used again, since nothing connects until a call needs it.

    Args:
        config: A shipped server's name, a path, a dict, or what `load_config` returned.
        more: Further configs, whose tools are offered too.
        tools: Extra tools. They get the prefix of `config`.
        after_call: Gets a `FinishedCall` after each call. It cannot delay or break the reply.
        record: Whether to keep the record of calls in the state folder.
        env_file: A file of variables for the configs, as for `--env-file`.
        only_tools: Patterns for the tools to offer, as for `serve --tool`. By default, all are offered.
        approve: Patterns for the tools whose calls wait for a person, as for `serve --approve`.
        exercise: An exercise file, whose teams get their tools, as for `serve --exercise`.
        read_config: Reads each config, given `env_file`. A lab may put its own values and targets in.
        adapt: Changes each toolset of a config before it is offered, for a lab that demands its own tools.

    Raises:
        ConfigError: A config, the exercise, or a tool's name or schema cannot be used.
    """

    def __init__(
        self,
        config: ConfigSource | NamedToolset,
        *more: ConfigSource,
        tools: Iterable[Tool] = (),
        after_call: Hook | None = None,
        record: bool = True,
        env_file: str | PathLike[str] | None = None,
        only_tools: Iterable[str] = (),
        approve: Sequence[str] = (),
        exercise: str | PathLike[str] | None = None,
        read_config: Callable[[Any, str | PathLike[str] | None], Draft] = Draft.read,
        adapt: Callable[[Toolset], Toolset] = lambda toolset: toolset,
    ) -> None:
        if exercise and not record:
            raise ConfigError("An exercise is graded from the record, so the record cannot be switched off.")
        named = [config] if isinstance(config, NamedToolset) else []
        if exercise:
            named.append(plugins.load("exercise", "file")(exercise))
        self.env_file = env_file
        self.only_tools = tuple(only_tools)
        self.keeps_record = record
        self._read_config = read_config
        self._sources = more if isinstance(config, NamedToolset) else (config, *more)
        self.drafts: dict[str, Draft] = {}
        """The configs that can be loaded again with a caller's own values, by `server.name`."""
        configs = [self._load(source) for source in self._sources]
        self.secrets = Secrets.union(one.secrets for one in configs)
        """What is redacted in errors, logs and the record. A front end adds its own, such as a token."""
        redact_in_logs(self.secrets)
        extra = [with_facts_from_reply(tool) for tool in tools]
        self.catalog = Catalog(
            configs, extra, named=named, only=self.only_tools, approve=approve, adapt=adapt
        )
        self.recorder = Recorder(self.secrets, keeps_files=record)
        self.dispatcher = Dispatcher(self.catalog, self.recorder, self.secrets, after_call)
        self._users = 0
        self._closing: asyncio.Event | None = None
        """Is set when the closing that is under way has ended."""

    def require_writable_record(self) -> None:
        """Raise `ConfigError` now if the record cannot be written, as every call would then be refused."""
        if self.keeps_record:
            require_record_folder()

    def preload_soon(self) -> None:
        """Import in the background what first calls will need, and then end what a crash has left running.

        A server calls this once.
        """
        loop = asyncio.get_running_loop()
        preloads = {entry.toolset.preload for entry in self.catalog.entries.values()}

        def preload_all() -> None:
            for preload in filter(None, preloads):
                with suppress(AptlError):  # the first call will meet the same error, and report it
                    preload()
            with suppress(RuntimeError):  # the loop has closed meanwhile
                loop.call_soon_threadsafe(recover)

        def recover() -> None:
            if self._users:
                self.catalog.recover(lambda event, details: self.recorder.event(event, None, details))

        thread = threading.Thread(target=preload_all, name="preload")
        loop.call_later(_PRELOAD_DELAY_SECONDS, thread.start)

    def server_names(self) -> dict[str, str]:
        """Return each `server.name` under the names that an access file may use for it.

        Those are the name itself and, for a shipped server, its short name.

        Raises:
            ConfigError: Two configs have the same name.
        """
        names = [config.server.name for config in self.catalog.configs]
        short = {
            source: name
            for source, name in zip(self._sources, names, strict=True)
            if isinstance(source, str) and source in shipped_configs()
        }
        for name in names:
            if names.count(name) > 1 or short.get(name, name) != name:
                raise ConfigError(
                    f"Two servers are named {name}, so the access file could not tell them apart. "
                    "Change server.name in one."
                )
        granted = (one for one in self.catalog.entries.values() if not isinstance(one.toolset, RoleToolset))
        return short | {name: name for name in (*names, *(entry.server.name for entry in granted))}

    def _load(self, source: ConfigSource) -> Config:
        if isinstance(source, Config):
            return source
        draft = self._read_config(source, self.env_file)
        config = draft.load()
        self.drafts[config.server.name] = draft
        return config

    async def __aenter__(self) -> Self:
        while self._closing:  # what a new user opened now would be closed with the rest
            await self._closing.wait()
        self._users += 1
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._users -= 1
        if self._users:
            return
        self._closing = closed = asyncio.Event()
        try:
            with anyio.CancelScope(shield=True):  # a cancelled server must still close its sessions
                await asyncio.gather(self.catalog.close(), self.dispatcher.close())
                await self.recorder.close()  # last, as closing a toolset records the work that it stopped
                stop_idle_workers()
        finally:
            self._closing = None
            closed.set()
