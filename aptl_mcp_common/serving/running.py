"""Builds the runtime for `serve`, with the demo lab if it is asked for, and hands it to a front end."""

import asyncio
import gc
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

from ..concurrency.signals import cancel_on_stop_signal
from ..config.loading import ConfigSource
from ..config.models import Config
from ..features.lilrae.option import new_runtime
from ..logs import logger
from ..runtime import Runtime


def run_server(
    serve: Callable[[Runtime], Awaitable[None]],
    *,
    targets: Sequence[ConfigSource],
    demo: bool,
    **options: Any,
) -> None:
    """Run `serve` on a runtime for the targets, until it returns or a signal asks to stop.

    `options` are those of `Runtime`.
    """

    async def main() -> None:
        with cancel_on_stop_signal():  # while `serve` runs, it handles these signals itself
            async with AsyncExitStack() as stack:
                demo_configs = await _start_demo_lab(stack) if demo else []
                runtime = new_runtime(*demo_configs, *targets, **options)
                gc.freeze()  # see `start_server`
                await serve(runtime)

    with suppress(asyncio.CancelledError):
        asyncio.run(main())


async def _start_demo_lab(stack: AsyncExitStack) -> Sequence[Config]:
    from ..features.demo.lab import NO_SANDBOX, embedded_lab

    logger.warning(NO_SANDBOX)
    return await stack.enter_async_context(embedded_lab())
