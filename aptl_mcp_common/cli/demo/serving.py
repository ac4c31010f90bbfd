"""Serves the lab over stdio."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from ...config.loading import load_config
from ...config.models import Config
from ...frontends.mcp.server import create_mcp_server
from ...frontends.mcp.stdio import serve_stdio
from ...record.files import require_record_folder
from ...util.logs import logger
from ...util.signals import cancel_on_hangup_or_termination
from .lab import NO_SANDBOX, embedded_lab


def serve_with_lab(targets: Sequence[str], env_file: str | None, *, read_only: bool, record: bool) -> None:
    configs = [load_config(target, env_file=env_file) for target in targets]
    if record:
        require_record_folder()
    logger.warning(NO_SANDBOX)
    with suppress(asyncio.CancelledError):
        asyncio.run(_serve(configs, read_only, record))


async def _serve(configs: Sequence[Config], read_only: bool, record: bool) -> None:
    cancel_on_hangup_or_termination()  # until the transport takes the signals over
    async with embedded_lab() as lab:
        await serve_stdio(create_mcp_server(*lab, *configs, read_only=read_only, record=record))
