"""The model of an exercise file."""

import ipaddress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    PrivateAttr,
    StringConstraints,
    Tag,
    model_validator,
)

from aptl_mcp_common.config.base import Block
from aptl_mcp_common.config.problems import raise_conflicts
from aptl_mcp_common.record.heads import Heads

if TYPE_CHECKING:
    from aptl_mcp_common.record.parts import Part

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


def _listed(given: Any) -> Any:
    if not isinstance(given, str | list):
        raise ValueError('should be an address in double quotes, or a list such as ["192.0.2.10"]')
    return [given] if isinstance(given, str) else given


_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Time = Annotated[datetime, BeforeValidator(_parse_time)]
"""A time in UTC. One that is written without an offset is taken to be in UTC."""
Address = Annotated[_Text, AfterValidator(_parse_address)]
_Addresses = Annotated[list[Address], BeforeValidator(_listed)]
# With a plain union, each mistake would also be reported as a fault of the form that was not meant.
_RedAddresses = Annotated[
    Annotated[_Addresses, Tag("of the team")] | Annotated[dict[_Text, _Addresses], Tag("of each caller")],
    Discriminator(lambda given: "of each caller" if isinstance(given, dict) else "of the team"),
]


class Team(Block):
    """The callers that make up a team, and what they are told."""

    callers: Annotated[list[_Text], Field(min_length=1)]
    """Names of callers, or patterns such as `red-*`."""
    briefing: str = ""

    def has(self, caller: str) -> bool:
        return any(fnmatchcase(caller, pattern) for pattern in self.callers)


class RedTeam(Team):
    """The attacking team."""

    addresses: _RedAddresses = Field(default_factory=list)
    """Every address from which the sensors see red's traffic, or each caller's own."""

    @model_validator(mode="after")
    def _check_owners(self) -> Self:
        owners = self.addresses if isinstance(self.addresses, dict) else ()
        raise_conflicts((("addresses", one), fault) for one in owners if (fault := self._fault_of(one)))
        return self

    def _fault_of(self, owner: str) -> str | None:
        if any(sign in owner for sign in "*?["):
            return "should be one caller's name, not a pattern. For addresses that all share, give one list"
        if not self.has(owner):
            return "is not on the red team. Each key here is a caller's name, and must match red.callers"
        return None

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


class Teams(Block):
    """Who was on each team at some moment."""

    red: RedTeam
    blue: Team | None = None


class Round(Block):
    """One run of an exercise: who takes part, when it runs, and which hosts it is about."""

    start: Time | None = None
    """Earlier calls are not part of the exercise, and earlier alerts are its baseline."""
    end: Time | None = None
    red: RedTeam
    blue: Team | None = None
    hosts: dict[_Text, list[_Text]] = Field(default_factory=dict)
    """The addresses and other names of each host, by the name that reports use for it."""
    settle_seconds: Annotated[float, Field(ge=0, le=7 * 86_400, strict=True)] | None = None
    """How long after an action its alert may still arrive. By default, that depends on the sources."""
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


class Exercise(Round):
    """An exercise as it stands in its latest round, with the rounds before that."""

    name: _Text
    teams_at_stop: Teams | None = None
    """`exercise stop` writes it, so that the teams can be changed for the next round."""
    rounds: list[Round] = Field(default_factory=list)
    """The earlier rounds, from the first. `exercise start --again` adds to them."""

    _record_part: "Part | None" = PrivateAttr(default=None)

    @property
    def record_part(self) -> "Part | None":
        """What a pack says of its record, if the exercise is from one. No exercise file can set this."""
        return self._record_part

    def with_record_part(self, part: "Part") -> Self:
        packed = self.model_copy()
        packed._record_part = part
        return packed

    @property
    def all_rounds(self) -> list[Round]:
        return [*self.rounds, self]
