"""Builds the runtime for `serve`, with any lab that it is to start, and hands it to a front end."""

import asyncio
import gc
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import Any

from ..concurrency.signals import cancel_on_stop_signal
from ..config.loading import ConfigSource
from ..config.models import Config
from ..lab import current_lab
from ..runtime import Runtime

EmbeddedLab = Callable[[], AbstractAsyncContextManager[Sequence[Config]]]
"""Starts services for as long as the server runs, and gives their configs."""


def run_server(
    serve: Callable[[Runtime], Awaitable[None]],
    *,
    targets: Sequence[ConfigSource],
    labs: Sequence[EmbeddedLab],
    **options: Any,
) -> None:
    """Run `serve` on a runtime for the targets, until it returns or a signal asks to stop.

    `options` are those of `Runtime`.
    """

    async def main() -> None:
        with cancel_on_stop_signal():  # while `serve` runs, it handles these signals itself
            async with AsyncExitStack() as stack:
                embedded = [config for start in labs for config in await stack.enter_async_context(start())]
                runtime = current_lab().runtime(*embedded, *targets, **options)
                gc.freeze()  # see `start_server`
                await serve(runtime)

    with suppress(asyncio.CancelledError):
        asyncio.run(main())
