"""Tells whether this process runs in LilRAE. Every start asks, so this imports nothing until it does."""

import os
from contextvars import ContextVar
from typing import TYPE_CHECKING

from . import LAB_VARIABLES, RUN_ID

if TYPE_CHECKING:
    from .lab import Lab
    from .project import Project

named_project: ContextVar["Project | None"] = ContextVar("named_project", default=None)
"""The project that the running command's `--project` names."""


def current_lab() -> "Lab | None":
    """Return the lab that `--project` names, or whose variables the environment has."""
    if not (named_project.get() or any(map(os.environ.get, LAB_VARIABLES))):
        return None
    from .lab import Lab

    return Lab(named_project.get())


def given_run() -> str | None:
    """Return the id of the lab's run, if the environment has it. It is the trace id of every call."""
    return os.environ.get(RUN_ID)
