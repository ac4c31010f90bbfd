"""Lets a command tidy up when it is told to stop."""

import asyncio
import signal
import sys


def cancel_on_hangup_or_termination() -> None:
    """Have these signals cancel the current task, as Ctrl-C does."""
    if sys.platform != "win32" and (task := asyncio.current_task()):
        for number in (signal.SIGHUP, signal.SIGTERM):
            task.get_loop().add_signal_handler(number, task.cancel)
