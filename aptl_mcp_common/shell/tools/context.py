"""What the tools of one config share."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar
from weakref import WeakKeyDictionary

from pydantic import BaseModel, ConfigDict, Field, create_model

from ...channels.base import Target
from ...channels.targets import target_of
from ...config.containers import Container
from ...config.models import Config
from ...errors import ToolError
from ...tool import CallContext
from ..output.store import OutputStore
from .session_state import Desk

if TYPE_CHECKING:
    from ..manager import ShellManager
    from ..session import PersistentSession

Milliseconds = Annotated[int, Field(ge=1, le=30 * 24 * 3_600_000)]


class Arguments(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class InSession(Arguments):
    session_id: str


A = TypeVar("A", bound=Arguments)


class Workbench:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.store = OutputStore()
        self.desks: WeakKeyDictionary[PersistentSession, Desk] = WeakKeyDictionary()
        self._containers = config.served_containers
        self._targets: dict[str, Target] = {}

    @cached_property
    def manager(self) -> "ShellManager":
        from ..manager import ShellManager  # listing tools does not need the engine

        return ShellManager()

    @property
    def shortest_max_wait(self) -> float:
        return min(one.max_wait for one in self._containers.values() if not one.unset) / 1000

    def choosing_container(self, arguments: type[A]) -> type[A]:
        """The same arguments, with `container` if there is a choice."""
        if len(self._containers) == 1:
            return arguments
        names: Any = Literal.__getitem__(tuple(self._containers))
        return create_model(arguments.__name__, __base__=arguments, container=(names, ...))

    def container(self, arguments: Arguments) -> Container:
        name = self._name(arguments)
        container = self._containers[name]
        container.require_variables()
        if not container.enabled:
            raise ToolError(f"{self.config.target_name} is switched off: containers.{name}.enabled is false.")
        return container

    def target(self, arguments: Arguments) -> Target:
        name = self._name(arguments)
        if name not in self._targets:
            self._targets[name] = target_of(self.container(arguments))
        return self._targets[name]

    def session(self, arguments: InSession, context: CallContext) -> tuple["PersistentSession", Desk]:
        session = self.manager.session(arguments.session_id, caller=context.caller)
        if session not in self.desks:
            raise ToolError(f"Session {session.id} is still starting.")
        session.touch()
        return session, self.desks[session]

    def login_of_call(self, tool: str, arguments: Mapping[str, Any], caller: str) -> str | None:
        if len(self._containers) == 1:
            return self._logins.get(next(iter(self._containers)))
        if isinstance(name := arguments.get("container"), str):
            return self._logins.get(name)
        sessions = self.manager.sessions(caller=caller) if self._is_used else []
        targets = (session.target for session in sessions if session.id == arguments.get("session_id"))
        return next((f"{target.user}@{target.address}" for target in targets), None)

    def shells_of(self, caller: str) -> int:
        if not self._is_used:
            return 0
        return len(self.manager.sessions(caller=caller)) + len(self.manager.jobs(caller=caller))

    def release(self, caller: str) -> None:
        if self._is_used:
            for job in self.manager.jobs(caller=caller):
                job.stop("its caller's access changed")
            for session in self.manager.sessions(caller=caller):
                session.end("its caller's access changed")
        self.store.forget(caller)

    async def close(self) -> None:
        if self._is_used:
            await self.manager.close()
        self.store.clear()

    @property
    def _is_used(self) -> bool:
        return "manager" in vars(self)

    @cached_property
    def _logins(self) -> dict[str, str]:
        targets = {name: target_of(one) for name, one in self._containers.items() if not one.unset}
        return {name: f"{target.user}@{target.address}" for name, target in targets.items()}

    def _name(self, arguments: Arguments) -> str:
        return getattr(arguments, "container", None) or next(iter(self._containers))
