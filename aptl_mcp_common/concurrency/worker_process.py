"""The program of a worker process: it reads jobs from stdin, and writes their outcomes to stdout."""

import gc
import math
import os
import pickle
import signal
import sys
from contextlib import suppress
from typing import IO, Any

from ..errors import AptlError

_NICENESS = 10  # the event loop gets a core before any worker does
_GRACE_SECONDS = 5

freed_later: list[object] = []
"""What a job puts here is freed after its outcome is sent, so that the caller need not wait for that."""


def serve() -> None:
    """Run jobs until the server closes the pipe."""
    with suppress(EOFError, BrokenPipeError), os.fdopen(os.dup(1), "wb") as outcomes:
        os.dup2(2, 1)  # a stray `print` must not corrupt an outcome
        if sys.platform != "win32":
            os.nice(_NICENESS)
        gc.set_threshold(100_000)  # parsing makes many objects, and none of them is garbage
        # Once a block this large is freed, glibc keeps up to twice as much between jobs. To get that memory
        # from the system again would take a tenth of each job.
        bytes(4 * 2**20)
        while True:
            _run_next_job(outcomes)
            freed_later.clear()


def _run_next_job(outcomes: IO[bytes]) -> None:
    function, arguments, secrets, seconds = pickle.load(sys.stdin.buffer)
    _send("loaded", outcomes)
    _exit_after(math.ceil(seconds) + _GRACE_SECONDS)
    outcome: tuple[object, Exception | None]
    try:
        with secrets.activate():
            outcome = function(*arguments), None
    except Exception as error:
        outcome = None, error
    _exit_after(0)
    _send(outcome, outcomes)


def _exit_after(seconds: int) -> None:
    """End this process after that time, or never for 0. The server may be killed before it can do so."""
    if sys.platform != "win32":
        signal.alarm(seconds)


def _send(value: object, outcomes: IO[bytes]) -> None:
    _ErrorPickler(outcomes).dump(value)
    outcomes.flush()


class _ErrorPickler(pickle.Pickler):
    """Pickles our errors by their fields. The default would call each constructor with only the message."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, AptlError):
            return _rebuild_error, (type(value), value.args), vars(value)
        return NotImplemented


def _rebuild_error(kind: type[AptlError], arguments: tuple[object, ...]) -> AptlError:
    return kind.__new__(kind, *arguments)
