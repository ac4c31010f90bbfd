"""Serves many callers over Streamable HTTP."""

import asyncio
import gc
import os
import signal
import socket
import ssl
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path

import uvicorn

from ...access.authenticator import TOKEN_VARIABLE, Roster
from ...access.limits import Limits
from ...config.files import absolute
from ...config.models import Config
from ...config.variables import read_variables
from ...errors import ConfigError
from ...record.files import require_record_folder
from ...runtime import Runtime
from ...util.logs import logger
from ..mcp.endpoints import Endpoints
from .addresses import Addresses
from .gate import Gate

DRAIN_SECONDS = 3
_WATCH_SECONDS = 0.25
# Longer than proxies keep an idle connection, or one may send a request as we close it.
_KEEP_ALIVE_SECONDS = 95


@dataclass(frozen=True, kw_only=True)
class HttpSettings:
    address: str
    token: str | None = field(default=None, repr=False)
    access_file: Path | None = None
    hosts: Sequence[str] = ()
    origins: Sequence[str] = ()
    certificate: Path | None = None
    key: Path | None = None
    read_only: bool = False
    limits: Limits = field(default_factory=Limits)


def shared_token(env_file: str | None) -> str | None:
    files = [*filter(os.path.isfile, [Path(".env")]), *([absolute(env_file)] if env_file else [])]
    return read_variables(files, os.environ)[0].get(TOKEN_VARIABLE)


class HttpServer:
    """Makes every check of its settings before it listens.

    `named` holds configs under further names, by which the access file may grant them.
    """

    def __init__(
        self, configs: Sequence[Config], named: Mapping[str, Config], settings: HttpSettings
    ) -> None:
        self._addresses = Addresses(settings.address, settings.hosts, settings.origins)
        self._tls = _tls_context(settings.certificate, settings.key)
        self._runtime = Runtime(*configs)
        self._endpoints = Endpoints(self._runtime, settings.limits)
        self._roster = Roster(
            self._runtime.catalog,
            _by_name(configs, named) if settings.access_file else {},
            token=settings.token,
            file=settings.access_file,
            read_only=settings.read_only,
            limits=settings.limits,
            on_change=self._endpoints.update,
        )
        recorder = self._runtime.recorder
        self._gate = Gate(self._addresses, self._roster, self._endpoints, recorder, settings.limits)
        self._stopping = asyncio.Event()

    async def serve(self) -> None:
        """Serve until a signal asks to stop. Calls in flight then get `DRAIN_SECONDS` to end."""
        async with self._runtime:
            await self._serve()

    async def _serve(self) -> None:
        with self._addresses.listen() as listener:
            require_record_folder()
            with suppress(NotImplementedError, AttributeError):  # Windows has no signal handlers
                for stop in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                    if signal.getsignal(stop) is not signal.SIG_IGN:  # as under nohup
                        asyncio.get_running_loop().add_signal_handler(stop, self._stopping.set)
            web = _WebServer(self._gate, self._tls)
            serving = asyncio.create_task(web.serve([listener]))
            gc.freeze()  # as over stdio
            self._announce(listener)
            try:
                while not (self._stopping.is_set() or serving.done()):
                    self._roster.refresh()  # a revoked caller's shells close though nobody calls
                    await asyncio.sleep(_WATCH_SECONDS)
            finally:
                web.should_exit = self._gate.is_closing = True
                await self._drain()
                await self._endpoints.close()
                await serving

    async def _drain(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_SECONDS):
                while self._endpoints.are_busy:  # noqa: ASYNC110 - an event would cost every call
                    await asyncio.sleep(0.02)

    def _announce(self, listener: socket.socket) -> None:
        host, port = listener.getsockname()[:2]
        if not (self._tls or ip_address(host).is_loopback):
            logger.warning("Tokens cross the network in the clear, unless a proxy adds TLS. See --tls-cert.")
        where = self._addresses.bound._replace(port=port)
        print(f"Serving {'https' if self._tls else 'http'}://{where}/mcp", file=sys.stderr, flush=True)


class _WebServer(uvicorn.Server):
    def __init__(self, gate: Gate, tls: ssl.SSLContext | None) -> None:
        config = uvicorn.Config(
            gate,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS + 2,
        )
        config.load()
        config.ssl = tls
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # its own handlers would end the process before the shells are closed


def _by_name(configs: Sequence[Config], named: Mapping[str, Config]) -> dict[str, Config]:
    servers = dict(named)
    for config in configs:
        if servers.setdefault(config.server.name, config) is not config:
            raise ConfigError(
                f"Two servers are named {config.server.name}, so the access file could not tell them apart. "
                "Change server.name in one."
            )
    return servers


def _tls_context(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if not certificate:
        if key:
            raise ConfigError("--tls-key needs --tls-cert.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")  # or OpenSSL would prompt for one
    except OSError as error:
        raise ConfigError(
            f"Cannot use --tls-cert and --tls-key ({error.strerror}). They take a PEM certificate chain and "
            "its key, without a passphrase."
        ) from None
    return context
