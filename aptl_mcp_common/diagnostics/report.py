"""A `doctor` check, and the report that it writes."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Status = Literal["ok", "failed", "warning", "unknown", "skipped"]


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


@dataclass
class Report:
    """The steps that were tried for one machine, service or store, in order."""

    target: str
    """The config, as it was named on the command line."""
    block: str
    """The part of the config that was checked, such as `containers.kali`."""
    address: str = ""
    steps: list[Step] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return all(step.status != "failed" for step in self.steps)

    def note(self, step: str, detail: str, status: Status = "ok") -> None:
        """Add a step that did not fail. For one that failed, raise `StepFailedError`."""
        self.steps.append(Step(step, status, detail))

    def as_json(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}

    def __str__(self) -> str:
        lines = ["  ".join(filter(None, [self.target, self.block, self.address]))]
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
