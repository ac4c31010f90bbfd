"""The routine of a lab: what came before the start, and no recorded command explains."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

from ...sensors.events import Event
from .routes import Route

_FEW_SUBJECTS = 20


class Baseline:
    """The subjects, such as URLs, ports, files and users, of each kind of routine event."""

    def __init__(self) -> None:
        self._subjects: defaultdict[Hashable, Counter[int]] = defaultdict(Counter)

    def learn(self, event: Event, route: Route, subjects: Iterable[int]) -> None:
        self._subjects[_kind_of(event, route)].update(subjects)

    def subjects(self, event: Event, route: Route) -> Counter[int] | None:
        """Return the subjects with which this kind of event is routine, if it ever is."""
        return self._subjects.get(_kind_of(event, route))

    def is_varied(self, event: Event, route: Route) -> bool:
        """Tell whether this kind of routine event seldom has the same subject, so that any may be routine."""
        subjects = self.subjects(event, route)
        return bool(subjects and len(subjects) > max(_FEW_SUBJECTS, subjects.total() / 2))


def _kind_of(event: Event, route: Route) -> Hashable:
    return event.rule_id, event.is_alert, route.source, route.hosts
