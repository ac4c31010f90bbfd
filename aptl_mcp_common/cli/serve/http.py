"""Starts the HTTP server for `serve --http`."""

from collections.abc import Sequence
from contextlib import AsyncExitStack

from ...config.loading import load_config
from ...config.shipped import shipped_configs
from ...frontends.web.server import HttpServer, HttpSettings
from ...util.logs import logger


async def share(targets: Sequence[str], env_file: str | None, demo: bool, settings: HttpSettings) -> None:
    configs = [load_config(target, env_file=env_file) for target in targets]
    shipped = {name: one for name, one in zip(targets, configs, strict=True) if name in shipped_configs()}
    async with AsyncExitStack() as stack:
        if demo:
            from ..demo.lab import NO_SANDBOX, embedded_lab

            logger.warning(NO_SANDBOX)
            configs[:0] = await stack.enter_async_context(embedded_lab())
        await HttpServer(configs, shipped, settings).serve()
