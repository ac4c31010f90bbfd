"""`HTTPClient`, for programs that call a service without a config or a server."""

import math
from collections.abc import Mapping
from os import PathLike
from typing import Any, Literal, Self

from pydantic import ValidationError

from ..config.api import DEFAULT_MAX_RESPONSE_BYTES, DEFAULT_TIMEOUT_MS, Api
from ..config.problems import faults_in
from ..errors import ConfigError
from ..logs import redact_in_logs
from ..redaction.secrets import Secrets
from .service import Service


class HTTPClient(Service):
    """An async client for one service. It sends its credentials to that service only.

    The arguments are the keys of a config's `api` block, but `timeout` is in seconds. Nothing is
    read or opened before the first request.

    Raises:
        ConfigError: An argument cannot be used.
    """

    def __init__(
        self,
        base_url: str,
        *,
        auth: Mapping[str, Any] | None = None,
        verify_ssl: bool | Literal["if_ca_given"] = True,
        ca_cert_path: str | PathLike[str] | None = None,
        tls_server_name: str | None = None,
        pin_file: str | PathLike[str] | None = None,
        protected_network: bool = False,
        default_headers: Mapping[str, str] | None = None,
        timeout: float = DEFAULT_TIMEOUT_MS / 1000,
        max_response_bytes: int = DEFAULT_MAX_RESPONSE_BYTES,
    ) -> None:
        if not 0 < timeout < math.inf:
            raise ConfigError("timeout: must be a positive number of seconds.")
        block = {
            "baseUrl": base_url,
            "auth": auth,
            "verify_ssl": verify_ssl,
            "ca_cert_path": ca_cert_path,
            "tls_server_name": tls_server_name,
            "pin_file": pin_file,
            "protected_network": protected_network,
            "default_headers": default_headers or {},
            "timeout": math.ceil(timeout * 1000),
            "max_response_bytes": max_response_bytes,
        }
        secrets = Secrets()
        try:
            api = Api.model_validate(block, context={"secrets": secrets})
        except ValidationError as error:
            faults = (fault.as_problem("") for fault in faults_in(block, error))
            problems = " ".join(f"{one.key}: {secrets.redact(one.message)}" for one in faults)
            raise ConfigError(problems.replace("baseUrl", "base_url")) from None
        super().__init__(api, secrets)
        redact_in_logs(self._secrets)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
