"""What a source of alerts implements, and what it is handed. The debrief reads every source through this."""

from abc import abstractmethod
from collections.abc import Coroutine
from datetime import datetime
from typing import Any, ClassVar, Protocol

from .base import Block
from .models import Config


class AlertReading(Protocol):
    """The period that a source is asked for, and the place where it puts what it finds."""

    since: datetime
    until: datetime

    @property
    def config(self) -> Config:
        """The config that names the source. Its `api` block may hold the address and the credentials."""

    def add(self, document: object, *, fallback_id: str = "", sensor: str = "", strict: bool = False) -> None:
        """Take one parsed Wazuh alert or Suricata EVE record, or a search hit that holds either.

        Documents may come in any order, and those outside the period are left out.

        Args:
            document: Anything that is not such a document makes the reading incomplete.
            fallback_id: What the debrief calls the document, if it has no id of its own.
            sensor: The name of the sensor, if the document does not give it. Each sensor has one clock.
            strict: Raise `ValueError` for any other document, and leave it to the source to report.
        """

    def incomplete(self, reason: str) -> None:
        """Say why documents may be missing. No action is then called missed."""

    def note(self, text: str) -> None:
        """Add a warning to the debrief that changes no verdict."""


class AlertSource(Block):
    """A place that holds sensors' documents. Its fields are the keys of a config's `alerts` block.

    A source is pickled, and may be read in another process. An exception makes the reading incomplete,
    except that a `ConfigError` ends the debrief.
    """

    type: str
    """The name of the source, such as `file`, or one that a plug-in adds."""

    is_live: ClassVar[bool] = True
    """Whether it holds all that the sensors have sent so far. A copy may lack the last alerts."""

    @abstractmethod
    def read(self, reading: AlertReading) -> Coroutine[Any, Any, None] | None:
        """Add the period's alerts, and any other records that are stored with them. It may be `async`."""

    def read_archives(self, reading: AlertReading) -> Coroutine[Any, Any, None] | None:
        """Add the records that are stored apart from the alerts. They are many, so the period is short."""
        return None
