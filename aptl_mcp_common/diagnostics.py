"""A `doctor` check, the report that it writes, and the steps that most checks begin with."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Protocol

import anyio
from anyio.abc import SocketStream

from .config.base import Block
from .errors import AptlError, StepFailedError
from .redaction.secrets import redact

Status = Literal["ok", "failed", "warning", "unknown", "skipped"]

STEP_SECONDS = 10
"""How long one step may take."""
PLUGIN_SECONDS = 60
"""How long a plug-in's check may take, with all of its steps."""


@dataclass(frozen=True)
class Step:
    """The outcome of one step of a check, such as resolving a name or logging in."""

    step: str
    status: Status
    detail: str
    config_key: str | None = None
    """The config key that is the likely cause of a failure."""
    variables: Sequence[str] = ()
    """The variables that the value of `config_key` comes from."""


class Watch(Protocol):
    """A way to keep asking whether a machine is up, without a login for its sensors to see each time."""

    async def is_up(self) -> bool | None:
        """Return whether the machine is up, or `None` if only a check can tell."""

    def close(self) -> None:
        """Close what the questions have opened."""


@dataclass
class Report:
    """The steps that were tried for one machine, service or store, in order."""

    target: str
    """The config, as it was named on the command line."""
    block: str
    """The part of the config that was checked, such as `containers.kali`."""
    address: str = ""
    steps: list[Step] = field(default_factory=list)
    caller: str | None = None
    """The caller whose own target this is."""
    watch: Watch | None = field(default=None, repr=False, compare=False)
    """A watch on the machine, if its channel has one. It opens nothing until it is asked."""

    @property
    def heading(self) -> str:
        return "  ".join(filter(None, [self.caller, self.target, self.block, self.address]))

    @property
    def ok(self) -> bool:
        return all(step.status != "failed" for step in self.steps)

    def note(self, step: str, detail: str, status: Status = "ok") -> None:
        """Add a step that did not fail. For one that failed, raise `StepFailedError`."""
        self.steps.append(Step(step, status, detail))

    def as_json(self) -> dict[str, Any]:
        fields = asdict(replace(self, watch=None))
        return {"ok": self.ok, **{key: value for key, value in fields.items() if value is not None}}

    def __str__(self) -> str:
        lines = [self.heading]
        for one in self.steps:
            status = one.status.upper() if one.status == "failed" else one.status
            source = f", which reads {', '.join(one.variables)}" if one.variables else ""
            advice = [f"Look at {one.config_key}{source}."] if one.config_key else []
            detail = f"\n{'':24}".join([*one.detail.splitlines(), *advice])
            lines.append(f"  {status:9}{one.step:13}{detail}")
        return "\n".join(lines)


@dataclass(frozen=True)
class Check:
    """The steps to try for one machine, service or store."""

    block: str
    """The part of the config that it checks, such as `containers.kali`."""
    run: Callable[[Report], Awaitable[None]]
    """Notes each step in the report, and raises `StepFailedError` at the first that fails."""


async def run_check(check: Check, target: str, variables_at: Callable[[str], list[str]] | None) -> Report:
    """Run a check. `variables_at` gives the variables that a key of its config reads."""
    report = Report(target, check.block)
    try:
        await check.run(report)
    except StepFailedError as failure:
        key = failure.config_key
        # The message of the variables step already names the variables.
        variables = variables_at(key) if variables_at and key and failure.step != "variables" else []
        report.steps.append(Step(failure.step, "failed", str(failure), key, variables))
    except AptlError as error:
        report.steps.append(Step("check", "failed", str(error)))
    return report


@asynccontextmanager
async def plugins_steps(report: Report, blamed: AbstractContextManager[None]) -> AsyncIterator[None]:
    """Let a plug-in note steps, for a limited time. They are not our own words, so they are redacted."""
    with blamed:
        try:
            with anyio.move_on_after(PLUGIN_SECONDS) as limit:
                yield
        finally:
            report.address = redact(str(report.address))
            report.steps = [replace(one, detail=redact(str(one.detail))) for one in report.steps]
        if limit.cancelled_caught:
            raise StepFailedError("check", f"It gave no answer within {PLUGIN_SECONDS} s.", report.block)


def require_variables(block: Block, key_of: Callable[[str], str]) -> None:
    """Fail if the block needs an unset variable. `key_of` turns a key of the block into its full path."""
    if refusal := block.refusal:
        key, reason = refusal
        raise StepFailedError("variables", reason, key_of(key))
    if block.unset:
        names = dict.fromkeys(name for needed in block.unset.values() for name in needed)
        detail = f"Set {', '.join(names)} in the environment or a .env file."
        raise StepFailedError("variables", detail, ", ".join(map(key_of, block.unset)))


async def reach(
    report: Report, host: str, port: int, *, host_config_key: str, port_config_key: str, hint: str = ""
) -> SocketStream:
    """Try the name and port steps, and return the TCP connection, which the caller must close.

    `host_config_key` and `port_config_key` are the config keys to blame if the name or the port fails.
    """
    try:
        async with asyncio.timeout(STEP_SECONDS):
            found = await anyio.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        raise StepFailedError("name", f"{host} does not resolve.", host_config_key) from None
    report.note("name", ", ".join(dict.fromkeys(address[0] for *_, address in found)))
    try:
        async with asyncio.timeout(STEP_SECONDS):
            stream = await anyio.connect_tcp(host, port)
    except OSError as error:
        raise StepFailedError(
            "port", f"{port}: {_root_cause(error)}. {hint}".strip(), port_config_key
        ) from None
    report.note("port", f"{port} is open")
    return stream


def _root_cause(error: BaseException) -> str:
    while cause := error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__:
        error = cause
    number = getattr(error, "errno", None)
    return os.strerror(number).lower() if number else f"no answer within {STEP_SECONDS} s"
