"""The two calls by which the teams write into the record: red's steps and blue's findings.

The exercise's tools declare these arguments, and the debrief reads them back from the calls whose outcome
is `ok`.
"""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from aptl_mcp_common.text.catalogue_ids import parse_id

TOOL_PREFIX = "exercise"
STEP_TOOL = "exercise_set_step"
FINDING_TOOL = "exercise_file_finding"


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

    alert_ids: Annotated[list[_Name], Field(max_length=100)] = Field(default_factory=list)
    """The ids of the alerts that show it."""
    host: _Name | None = None
    """The name or address of the host that was attacked."""
    technique: _Technique | None = None
    """The ATT&CK technique, such as T1046."""
    note: _Note | None = None
    """What happened, in a few words."""
