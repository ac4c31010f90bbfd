"""The files that the Debrief page offers."""

import io
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from .. import reports
from ..debrief.handouts import handout
from ..debrief.report import Report


class Format(NamedTuple):
    label: str
    ending: str
    write: Callable[[Report], str | bytes]


def _handouts(report: Report) -> bytes:
    zipped = io.BytesIO()
    with tempfile.TemporaryDirectory() as name, zipfile.ZipFile(zipped, "w", zipfile.ZIP_DEFLATED) as archive:
        reports.save_handouts(Path(name), report)
        for path in sorted(Path(name).iterdir()):
            archive.write(path, path.name)
    return zipped.getvalue()


FORMATS = {
    "html": Format("Report", "html", reports.as_html),
    "grades": Format("Grades as CSV", "grades.csv", reports.as_grades),
    "handouts": Format("All handouts", "handouts.zip", _handouts),
    "csv": Format("Actions as CSV", "csv", reports.as_csv),
    "json": Format("JSON", "json", reports.as_json),
    "navigator": Format("Navigator layer", "navigator.json", reports.as_navigator_layer),
    "attire": Format("ATTiRe", "attire.json", reports.as_attire),
}


def file_of(report: Report, kind: str, caller: str | None) -> bytes:
    """Return the whole debrief in a format, or one student's own."""
    body = FORMATS[kind].write(handout(report, caller) if caller else report)
    return body if isinstance(body, bytes) else f"{body}\n".encode(errors="backslashreplace")
