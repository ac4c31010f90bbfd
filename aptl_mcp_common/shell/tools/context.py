"""The state and the argument types that all shell tools share."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, create_model

from ...channels.base import Target
from ...channels.recording_ids import check_session_id
from ...channels.targets import target_of
from ...config.containers import Container
from ...config.models import Config
from ...errors import ToolError
from ...tool import CallContext
from ..harvest import Harvester
from ..processes.servers import SessionNote
from .state import OutputStore, SessionState

if TYPE_CHECKING:
    from ..manager import SSHConnectionManager
    from ..session import PersistentSession

Milliseconds = Annotated[int, Field(ge=1, le=30 * 24 * 3_600_000)]
LastState = Annotated[bool, Field(description="Only a progress bar's last state.")]
ShowScreen = Annotated[bool, Field(description="Return the screen of a full-screen program.")]

_LOST = (
    "Session {} was lost in a restart of the server, with its variables and jobs. A command that it was "
    "running may not have finished, and none is run again."
)


class Arguments(BaseModel):
    """The base class of every shell tool's arguments."""


class InSession(Arguments):
    """The arguments of a tool that acts on an open session."""

    session_id: str


A = TypeVar("A", bound=Arguments)


class ShellContext:
    """What the shell tools of one config share: its containers, connections, sessions and stored output."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.store = OutputStore()
        self.harvester = Harvester()
        self.states: dict[PersistentSession, SessionState] = {}
        """The state of each session that has started and not yet ended."""
        self._containers = config.served_containers
        self._targets: dict[str, Target] = {}

    @cached_property
    def manager(self) -> "SSHConnectionManager":
        from ..manager import SSHConnectionManager  # listing tools does not need the engine

        return SSHConnectionManager()

    def preload(self) -> None:
        """Import the engine, and the libraries that reach the containers."""
        import_module("..manager", __package__)
        for target in self._usable_targets():
            target.transport()  # making one imports its library, and opens nothing

    def recover(self, record: Callable[[str, Mapping[str, Any]], None]) -> None:
        """Start to end what stopped servers have left on the containers, and record how that goes."""
        from ..processes.recovery import tidy_up_soon

        self.manager.recover(self._usable_targets(), partial(record, "shell.recover"))
        tidy_up_soon()

    def note_of(self, session_id: str, caller: str) -> SessionNote:
        return SessionNote(self.config.server.name, caller, session_id)

    @property
    def shortest_max_wait(self) -> float:
        """The smallest `max_wait` of any container, in seconds, for calls that name no container."""
        return min(one.max_wait for one in self._containers.values() if not one.unset) / 1000

    def with_container_argument(self, arguments: type[A]) -> type[A]:
        """Add a required `container` argument if the config serves more than one container."""
        if len(self._containers) == 1:
            return arguments
        names: Any = Literal.__getitem__(tuple(self._containers))
        return create_model(arguments.__name__, __base__=arguments, container=(names, ...))

    def container(self, arguments: Arguments) -> Container:
        """Return the container that a call names. Raise `ToolError` if it cannot be used."""
        name = self._container_name(arguments)
        container = self._containers[name]
        container.require_variables()
        if not container.enabled:
            raise ToolError(
                f"{self.config.target_name} is disabled: containers.{name}.enabled is false. "
                "Ask the server's operator to enable it."
            )
        return container

    def target(self, arguments: Arguments) -> Target:
        name = self._container_name(arguments)
        if name not in self._targets:
            self._targets[name] = target_of(self.container(arguments))
        return self._targets[name]

    def find_session(self, arguments: InSession, context: CallContext) -> "PersistentSession":
        """Return the session that a call names, even if it is still starting."""
        check_session_id(arguments.session_id)
        try:
            session = self.manager.session(arguments.session_id, caller=context.caller)
        except ToolError as error:
            advice = "To open a session, call interactive_session or background_session."
            if self.note_of(arguments.session_id, context.caller).was_lost:
                raise ToolError(f"{_LOST.format(arguments.session_id)} {advice}", state_lost=True) from None
            raise ToolError(f"{error} {advice}", **error.details) from None
        if session.cast:
            context.facts.recording = session.cast.position()
        return session

    def session(self, arguments: InSession, context: CallContext) -> tuple["PersistentSession", SessionState]:
        """Return the session that a call names and its state, and restart its idle timer."""
        session = self.find_session(arguments, context)
        if session not in self.states:
            raise ToolError(f"Session {session.id} is still starting. Wait for the call that opens it.")
        session.touch()
        return session, self.states[session]

    def target_of_call(self, tool: str, arguments: Mapping[str, Any], caller: str) -> str | None:
        """Return a call's target for the record, as `user@address`. The arguments are not validated yet."""
        if len(self._containers) == 1:
            return self._logins.get(next(iter(self._containers)))
        if isinstance(name := arguments.get("container"), str):
            return self._logins.get(name)
        sessions = self.manager.sessions(caller=caller) if self._has_manager else []
        targets = (session.target for session in sessions if session.id == arguments.get("session_id"))
        return next((f"{target.user}@{target.address}" for target in targets), None)

    def open_shells(self, caller: str) -> int:
        """Count the caller's sessions and the jobs that it runs outside them."""
        if not self._has_manager:
            return 0
        return len(self.manager.sessions(caller=caller)) + len(self.manager.jobs(caller=caller))

    def release(self, caller: str, reason: str) -> None:
        """Stop the caller's jobs, close its sessions and forget its stored output."""
        if self._has_manager:
            self.manager.release(caller, reason)
        self.store.forget(caller)

    async def close(self) -> None:
        if self._has_manager:
            await self.manager.close()
        self.store.clear()
        await self.harvester.close()

    @property
    def _has_manager(self) -> bool:
        """Whether `manager` has been created. Reading `manager` itself would create it."""
        return "manager" in vars(self)

    @cached_property
    def _logins(self) -> dict[str, str]:
        targets = {name: target_of(one) for name, one in self._containers.items() if not one.unset}
        return {name: f"{target.user}@{target.address}" for name, target in targets.items()}

    def _usable_targets(self) -> list[Target]:
        return [target_of(one) for one in self._containers.values() if one.enabled and not one.unset]

    def _container_name(self, arguments: Arguments) -> str:
        return getattr(arguments, "container", None) or next(iter(self._containers))
