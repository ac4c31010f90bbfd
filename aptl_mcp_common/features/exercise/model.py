"""The model of an exercise file."""

import ipaddress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from aptl_mcp_common.config.base import Block
from aptl_mcp_common.config.problems import raise_conflicts
from aptl_mcp_common.record.heads import Heads

Verdict = Literal["detected", "possible", "logged", "missed", "pending", "not_observable", "unknown"]
TeamName = Literal["red", "blue"]


def _parse_time(given: Any) -> Any:
    if not isinstance(given, str | datetime):
        raise ValueError('should be a time in double quotes, such as "2026-01-12T09:00Z"')
    try:
        moment = datetime.fromisoformat(given.strip().upper()) if isinstance(given, str) else given
        # A bare date would be read as midnight, which as an end would leave out that whole day.
        if isinstance(given, str) and len(given.strip()) <= len("2026-01-12"):
            raise ValueError
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError("should be a date and time, such as 2026-01-12T09:00Z") from None


def _parse_address(given: str) -> str:
    try:
        return str(ipaddress.ip_address(given))
    except ValueError:
        raise ValueError("should be one IP address, such as 192.0.2.10") from None


_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Time = Annotated[datetime, BeforeValidator(_parse_time)]
"""A time in UTC. One that is written without an offset is taken to be in UTC."""
Address = Annotated[_Text, AfterValidator(_parse_address)]


class Team(Block):
    """The callers that make up a team, and what they are told."""

    callers: Annotated[list[_Text], Field(min_length=1)]
    """Names of callers, or patterns such as `red-*`."""
    briefing: str = ""

    def has(self, caller: str) -> bool:
        return any(fnmatchcase(caller, pattern) for pattern in self.callers)


class RedTeam(Team):
    """The attacking team."""

    addresses: list[Address] | dict[_Text, list[Address]] = Field(default_factory=list)
    """Every address from which the sensors see red's traffic, or each caller's own."""

    @property
    def all_addresses(self) -> list[str]:
        if isinstance(self.addresses, list):
            return self.addresses
        return list(dict.fromkeys(one for own in self.addresses.values() for one in own))


class Overrule(Block):
    """The instructor's verdict on one action, which replaces the one that the debrief found."""

    verdict: Verdict
    note: str = ""
    by: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_bare_verdict(cls, given: Any) -> Any:
        return {"verdict": given} if isinstance(given, str) else given


class Exercise(Block):
    """Who takes part in an exercise, when it runs, and which hosts it is about."""

    name: _Text
    start: Time | None = None
    """Earlier calls are not part of the exercise, and earlier alerts are its baseline."""
    end: Time | None = None
    red: RedTeam
    blue: Team | None = None
    hosts: dict[_Text, list[_Text]] = Field(default_factory=dict)
    """The addresses and other names of each host, by the name that reports use for it."""
    settle_seconds: Annotated[float, Field(ge=0, le=7 * 86_400, strict=True)] = 60
    """How long after an action its alert may still arrive. Until then, the action is `pending`."""
    overrules: dict[_Text, Overrule] = Field(default_factory=dict)
    """The instructor's verdicts, by the `call_id` of the action."""
    trace_id: _Text | None = None
    """The id in the trace context. `exercise start` writes it."""
    record_heads: Heads | None = None
    """Where the record's chains ended. `exercise stop` writes it, and `audit --verify` checks it."""

    @model_validator(mode="after")
    def _check_conflicts(self) -> Self:
        conflicts: list[tuple[tuple[str, ...], str]] = []
        if self.start and self.end and self.end < self.start:
            conflicts.append((("end",), "is before start"))
        owners: dict[str, str] = {}
        for host, aliases in self.hosts.items():
            for alias in (host, *aliases):
                if (owner := owners.setdefault(alias.lower(), host)) != host:
                    conflicts.append((("hosts", host), f"{alias} is already listed for {owner}"))
        raise_conflicts(conflicts)
        return self

    def teams_of(self, caller: str | None) -> list[TeamName]:
        """Return the teams whose patterns match a caller. Two mean that the file is ambiguous about it."""
        teams: dict[TeamName, Team | None] = {"red": self.red, "blue": self.blue}
        return [name for name, team in teams.items() if caller and team and team.has(caller)]
