"""All that the debrief of one round is made from, whether it lies in a lab or in a pack."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from .debrief.build import build_report
from .debrief.compare import EarlierReport
from .debrief.explain import explain
from .debrief.report import Report
from .model import Exercise
from .rounds import round_of
from .sensors.sources import Source


@dataclass(frozen=True, kw_only=True)
class Material:
    """One round of an exercise, with its record and its alerts. It can be sent to a worker process."""

    exercise: Exercise
    round: int
    record: Path
    """The folder of the record. Recordings are in `casts` beside it, as in a state folder."""
    sources: Sequence[Source]
    roster: Sequence[str]
    now: float | None = None
    """When the pack was made, since no alert can arrive after that. In a lab, time goes on."""
    pack: Path | None = None

    @classmethod
    def in_lab(
        cls,
        exercise: Exercise,
        number: int | None,
        record: Path,
        sources: Sequence[Source],
        roster: Sequence[str] = (),
    ) -> Self:
        """Return a round of what an exercise file holds. A `number` of `None` means the latest."""
        return cls(
            exercise=round_of(exercise, number, record),
            round=number or len(exercise.all_rounds),
            record=record,
            sources=sources,
            roster=roster,
        )

    def report(self, earlier: EarlierReport | None = None) -> Report:
        """Build the debrief. This blocks."""
        report = build_report(
            self.exercise, self.record, self.sources, earlier=earlier, roster=self.roster, now=self.now
        )
        if not self.pack:
            return report
        # The folder that it was unpacked in means nothing to a reader.
        warnings = [text.replace(str(self.record), self.pack.name) for text in report.warnings]
        return replace(report, warnings=warnings)

    def explain(self, call_id: str, *, as_json: bool = False) -> str:
        """Say why an action got its verdict, or raise `ConfigError` if there is no such action."""
        return explain(self.exercise, self.record, self.sources, call_id, now=self.now, as_json=as_json)
