"""What was found on the way to one machine or service."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from ...redaction.secrets import ALL_SECRETS

Status = Literal["ok", "failed", "unknown", "skipped"]


@dataclass(frozen=True)
class Step:
    step: str
    status: Status
    detail: str
    config_key: str | None = None
    variables: Sequence[str] = ()
    """Those that fill the key."""


class StepFailedError(Exception):
    """Ends an examination, since each step needs the one before it."""

    def __init__(self, step: str, detail: str, config_key: str | None) -> None:
        self.step = Step(step, "failed", ALL_SECRETS.hide(detail), config_key)


@dataclass
class Report:
    target: str
    block: str
    """The part of the config that describes the machine or service, such as `containers.kali`."""
    address: str = ""
    steps: list[Step] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return all(step.status != "failed" for step in self.steps)

    def note(self, step: str, detail: str, status: Status = "ok") -> None:
        self.steps.append(Step(step, status, detail))

    def as_json(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}

    def __str__(self) -> str:
        lines = ["  ".join(filter(None, [self.target, self.block, self.address]))]
        for one in self.steps:
            source = f", which reads {', '.join(one.variables)}" if one.variables else ""
            advice = [f"Look at {one.config_key}{source}."] if one.config_key else []
            detail = f"\n{'':24}".join([*one.detail.splitlines(), *advice])
            lines.append(
                f"  {one.status.upper() if one.status == 'failed' else one.status:9}{one.step:13}{detail}"
            )
        return "\n".join(lines)
