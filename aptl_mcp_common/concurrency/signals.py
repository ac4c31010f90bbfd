"""Lets a process clean up when a signal asks it to stop."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

# Windows has no SIGHUP.
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def on_stop_signal(callback: Callable[[], object]) -> Iterator[None]:
    """Within the block, SIGINT, SIGTERM and SIGHUP run `callback` on the event loop.

    The earlier handlers are restored afterwards. A signal that is ignored, as SIGHUP is under `nohup`,
    stays ignored. Outside the main thread this does nothing, as Python gives signals only to that one.
    """
    loop = asyncio.get_running_loop()
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    earlier = signal.signal(number, lambda *_: loop.call_soon_threadsafe(callback))
                    restore.callback(signal.signal, number, earlier)
        yield


def cancel_on_stop_signal() -> AbstractContextManager[None]:
    """Within the block, SIGINT, SIGTERM and SIGHUP cancel the current task."""
    task = asyncio.current_task()
    assert task is not None
    return on_stop_signal(task.cancel)
