"""The two bases of a plug-in's channel: one for a local command line, and one for any other transport."""

import shutil
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..config.base import secrets_within
from ..config.containers import ChannelType, Container
from ..diagnostics import Report, plugins_steps
from ..errors import ToolError
from ..redaction.secrets import Secrets, redact
from .base import Channel, Target, Transport
from .exec.target import ExecTarget


class TransportChannel(ChannelType):
    """The base of a channel that has a `Transport` of its own. Its fields are a `channel` block's keys."""

    @abstractmethod
    def machine_name(self) -> str:
        """Return what messages and the record call the machine. Different machines need different names."""

    def account_name(self) -> str | None:
        """Return the account that commands run as, if it is known."""
        return None

    @abstractmethod
    def transport(self, target: Target) -> Transport:
        """Make a transport, which connects on first use. `target` has the shell and the terminal's size."""

    def target(self, container: Container) -> Target:
        with self.blamed():
            machine, account = self.machine_name(), self.account_name()
            if not (isinstance(machine, str) and isinstance(account, str | None)):
                raise TypeError("machine_name and account_name must return text")
        return _PluginTarget(
            self.type,
            machine,
            channel=self,
            exec_user=account,
            shell=container.shell,
            encoding=container.encoding,
            columns=container.terminal_columns,
            rows=container.terminal_rows,
        )


class CommandChannel(TransportChannel):
    """The base of a channel that a local program provides, as `docker exec` does.

    The machine needs `/bin/sh` and coreutils or BusyBox. No command of an agent is ever among the arguments.
    """

    needs_posix = True

    @abstractmethod
    def command_line(self, command: Sequence[str], *, terminal: bool) -> Sequence[str]:
        """Return the local program and arguments that run `command` on the machine, with our stdin.

        With `terminal`, the program must give the command a terminal of its own, as `docker exec -t` does.
        """

    def environment(self) -> Mapping[str, str]:
        """Return variables to add to the program's. Put secrets here, as others can read its arguments."""
        return {}

    def transport(self, target: Target) -> Transport:
        from .exec.transport import ExecTransport  # listing tools does not need it

        assert isinstance(target, _PluginTarget)
        return ExecTransport(target, login=target)


@dataclass(frozen=True, kw_only=True)
class _PluginTarget(ExecTarget):
    """An account on a machine that a plug-in reaches. `program` is the name of its channel."""

    channel: Any

    @property
    def title(self) -> str:
        return f"the channel {self.program}"

    @property
    def has_engine(self) -> bool:
        return False

    @property
    def route(self) -> str:
        return repr(self.channel)  # it shows no secret

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets(*secrets_within(self.channel))

    def describe(self) -> dict[str, str | int]:
        return {"channel": self.program, "machine": self.host, "user": self.user}

    def transport(self) -> Transport:
        if isinstance(self.channel, CommandChannel):
            return self.channel.transport(self)
        return _BlamedTransport(self)

    def locate(self) -> str:
        return self.command_line(["true"], terminal=False)[0]

    def command_line(self, command: Sequence[str], *, terminal: bool) -> list[str]:
        with self._calling_plugin():
            line = self.channel.command_line(command, terminal=terminal)
            if isinstance(line, str) or not line or not all(isinstance(word, str) for word in line):
                raise TypeError("command_line must return a list of strings")
        if not (path := shutil.which(line[0])):
            raise self.unreachable(f"{line[0]} is not on the server's PATH.")
        return [path, *line[1:]]

    def environment(self) -> Mapping[str, str]:
        with self._calling_plugin():
            variables = dict(self.channel.environment())
            if not all(isinstance(text, str) for pair in variables.items() for text in pair):
                raise TypeError("environment must return a text for each name")
            return variables

    def config_key(self, key: str) -> str:
        return "channel"

    def failure(self, printed: str) -> ToolError:
        quoted = self.secrets.redact(redact(printed)).strip()[-500:] or "nothing"
        return self.unreachable(f"{self.title} failed, so nothing was run. It printed: {quoted}")

    @contextmanager
    def _calling_plugin(self) -> Iterator[None]:
        try:
            with self.channel.blamed():
                yield
        except ToolError as error:
            raise self.unreachable(str(error)) from None


class _BlamedTransport(Transport):
    """A plug-in's transport, whose exceptions become errors that name the plug-in."""

    def __init__(self, target: _PluginTarget) -> None:
        super().__init__(target)
        self._blamed = target.channel.blamed
        with self._blamed():
            self._own: Transport = target.channel.transport(target)
            if not isinstance(self._own, Transport):
                raise TypeError("transport must return a Transport")

    async def start(
        self,
        channel: Channel,
        command: str | None,
        *,
        recording_id: str,
        terminal: bool = False,
        urgent: bool = False,
        before_send: Callable[[], None] = lambda: None,
    ) -> None:
        refusals: list[Exception] = []

        def ask() -> None:
            try:
                before_send()
            except Exception as refusal:  # the engine's own, such as a pause, and no fault of the plug-in
                refusals.append(refusal)
                raise

        options: dict[str, Any] = {"recording_id": recording_id, "terminal": terminal, "urgent": urgent}
        try:
            with self._blamed():
                await self._own.start(channel, command, before_send=ask, **options)
        except ToolError as error:
            raise next(iter(refusals), error) from None

    async def diagnose(self, report: Report) -> None:
        async with plugins_steps(report, self._blamed()):
            await self._own.diagnose(report)

    async def close(self) -> None:
        with self._blamed():
            await self._own.close()
