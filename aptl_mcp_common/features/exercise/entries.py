"""The calls by which the teams write into the record: red's steps, and blue's findings and marks.

The exercise's tools declare these arguments, and the debrief reads them back from the calls whose outcome
is `ok`.
"""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, cast

from pydantic import AfterValidator, BaseModel, Field

from aptl_mcp_common.text.catalogue_ids import parse_id
from aptl_mcp_common.validation.arguments import Arguments

TOOL_PREFIX = "exercise"
STEP_TOOL = "exercise_set_step"
FINDING_TOOL = "exercise_file_finding"
BENIGN_TOOL = "exercise_mark_benign"
AMEND_TOOL = "exercise_amend_finding"
WITHDRAW_TOOL = "exercise_withdraw_finding"
LIST_TOOL = "exercise_list_findings"

Entry = TypeVar("Entry", bound=BaseModel)

_arguments = cache(Arguments)


def parse_entry(model: type[Entry], recorded: Mapping[str, Any]) -> Entry:
    """Read recorded arguments as their tool did, or raise `ToolError`.

    The record has them as they were sent, and some clients send a list as text, or null for a default.
    """
    return cast(Entry, _arguments(model).parse(recorded))


def technique_id(text: str) -> str | None:
    """Return the id of an ATT&CK technique in its usual form, or `None` if the text is not one."""
    parsed = (parse_id(text) or "").removeprefix("ATT&CK-")
    return parsed if parsed.startswith("T") and parsed[1].isdigit() else None


def _require_technique_id(text: str) -> str:
    if technique := technique_id(text):
        return technique
    raise ValueError("should be the id of an ATT&CK technique, such as T1046 or T1595.002")


_Technique = Annotated[str, Field(max_length=40), AfterValidator(_require_technique_id)]
_Name = Annotated[str, Field(max_length=200)]
_Note = Annotated[str, Field(max_length=4000)]
_AlertIds = Annotated[list[_Name], Field(max_length=100)]


class Step(BaseModel, extra="forbid", use_attribute_docstrings=True):
    """What a caller of the red team is working on. It labels that caller's actions until its next step."""

    technique: _Technique | None = None
    """The ATT&CK technique, such as T1046."""
    victim: _Name | None = None
    """The name or address of the host that the step is aimed at."""
    note: _Note | None = None
    """What the step is for, in a few words."""


class Finding(BaseModel, extra="forbid", use_attribute_docstrings=True):
    """Something that a caller of the blue team believes red did."""

    alert_ids: _AlertIds = Field(default_factory=list)
    """The ids of the alerts that show it."""
    host: _Name | None = None
    """The name or address of the host that was attacked."""
    technique: _Technique | None = None
    """The ATT&CK technique, such as T1046."""
    note: _Note | None = None
    """What happened, in a few words."""


class BenignMark(BaseModel, extra="forbid", use_attribute_docstrings=True):
    """Alerts that a caller of the blue team believes red did not cause."""

    alert_ids: Annotated[_AlertIds, Field(min_length=1)]
    """The ids of the alerts."""
    note: _Note | None = None
    """Why they are harmless, in a few words."""


class Withdrawal(BaseModel, extra="forbid", use_attribute_docstrings=True):
    """Which of its findings or marks a caller takes back."""

    finding_id: _Name
    """The id that exercise_list_findings gives."""


class Amendment(Withdrawal):
    """New values for a finding or a mark. What is left out stays as it is."""

    alert_ids: _AlertIds | None = None
    """All of its alerts, in place of those that it had."""
    host: _Name | None = None
    """An empty text removes the host."""
    technique: _Technique | Literal[""] | None = None
    """An empty text removes the technique."""
    note: _Note | None = None
