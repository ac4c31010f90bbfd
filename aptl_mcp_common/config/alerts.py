"""What a source of alerts implements, and what it is handed. The debrief reads every source through this."""

from abc import abstractmethod
from collections.abc import Coroutine
from datetime import datetime
from typing import Any, ClassVar, Protocol

from pydantic import ConfigDict, ValidationInfo, ValidatorFunctionWrapHandler, model_validator

from .base import LocalPath
from .models import Config
from .typed import TypedBlock, validate_by_type


class AlertReading(Protocol):
    """The period that a source is asked for, and the place where it puts what it finds."""

    since: datetime
    until: datetime

    @property
    def config(self) -> Config:
        """The config that names the source. Its `api` block may hold the address and the credentials."""

    def add(self, document: object, *, fallback_id: str = "", sensor: str = "", strict: bool = False) -> None:
        """Take one parsed document that a field map describes, such as a Wazuh alert, or a search hit of one.

        Documents may come in any order, and those outside the period are left out.

        Args:
            document: Anything that is not such a document makes the reading incomplete, at the time that it
                shows if it has one.
            fallback_id: What the debrief calls the document, if it has no id of its own.
            sensor: The name of the sensor, if the document does not give it. Each sensor has one clock.
            strict: Raise `ValueError` for any other document, and leave it to the source to report.
        """

    def incomplete(self, reason: str) -> None:
        """Say why documents may be missing. No action is then called missed."""

    def note(self, text: str) -> None:
        """Add a warning to the debrief that changes no verdict."""


def _allow_any_source(schema: dict[str, Any], model: type) -> None:
    schema["additionalProperties"] = model is AlertSource


class AlertSource(TypedBlock):
    """Where the debrief reads alerts. The keys other than `type` are those of the source that it names.

    Each source is a subclass, whose fields are those keys.

    A source is pickled, and may be read in another process. An exception makes the reading incomplete,
    except that a `ConfigError` ends the debrief.
    """

    model_config = ConfigDict(json_schema_extra=_allow_any_source)
    extension_kind: ClassVar[str] = "alert_source"

    type: str
    """`file`, which takes a `path`; `opensearch`, which reads what the queries search; or a plug-in's."""
    maps: tuple[LocalPath, ...] = ()
    """Files with field maps, for formats of JSON other than Wazuh's, Suricata's and Elastic's."""

    is_live: ClassVar[bool] = True
    """Whether it holds all that the sensors have sent so far. A copy may lack the last alerts."""

    @abstractmethod
    def read(self, reading: AlertReading) -> Coroutine[Any, Any, None] | None:
        """Add the period's alerts, and any other records that are stored with them. It may be `async`."""

    def read_archives(self, reading: AlertReading) -> Coroutine[Any, Any, None] | None:
        """Add the records that are stored apart from the alerts. They are many, so the period is short."""
        return None

    @model_validator(mode="wrap")
    @classmethod
    def _hand_over(cls, given: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        return validate_by_type(cls, given, info) if cls is AlertSource else validate(given)
