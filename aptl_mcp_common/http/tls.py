"""Which certificates a service may present: any, the first one seen, or those that a trusted CA signed."""

import asyncio
import ssl
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..config.api import Api
from ..errors import CAFileError, ToolError
from .pins import Pins, service_name

MAX_CA_FILE_BYTES = 4 * 1024 * 1024

_NAME_MISMATCH = {62, 64}  # OpenSSL's codes, for a host name and for an address
_OUT_OF_DATE = {9, 10}


@dataclass(frozen=True)
class TLSPolicy:
    """How the certificate of one service is verified."""

    verify: bool
    ca_file: Path | None
    server_name: str | None
    pins: Pins | None = None
    """Where the first certificate is pinned, if that takes the place of a CA."""

    @classmethod
    def of(cls, settings: Api) -> Self:
        """Return the policy that an endpoint or query configures."""
        if settings.verify_ssl == "if_ca_given" and not settings.ca_cert_path:
            return cls(False, None, settings.tls_server_name, Pins(settings.pin_file))
        return cls(bool(settings.verify_ssl), settings.ca_cert_path, settings.tls_server_name)

    async def check_pin(self, url: str, certificate: bytes | None) -> str:
        """Return the fingerprint of the certificate at a URL, or raise `ToolError` if another is pinned."""
        assert self.pins
        if not (certificate and (service := service_name(url.partition("#")[0], self.server_name))):
            raise ToolError("There is no certificate to pin. Check the URL and tls_server_name.")
        return await asyncio.to_thread(self.pins.verify, service, certificate)

    def context(self) -> ssl.SSLContext:
        """Return a new SSL context. The CA file is read each time."""
        if self.verify and not self.ca_file:
            return ssl.create_default_context()
        # A context made this way trusts nothing, whatever SSL_CERT_FILE says. It also lacks Python
        # 3.13's strict flag, which refuses a home-made CA that has no keyUsage extension.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not (self.verify and self.ca_file):
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
            return context
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the pinned CA need not be a root
        _load_certificates(context, self.ca_file)
        return context

    @staticmethod
    def key_to_change(error: ssl.SSLCertVerificationError) -> str | None:
        """Return the config key that `remedy` tells the operator to set, if any."""
        if error.verify_code in _OUT_OF_DATE:
            return None
        return "tls_server_name" if error.verify_code in _NAME_MISMATCH else "ca_cert_path"

    def remedy(self, error: ssl.SSLCertVerificationError) -> str:
        """Return a sentence that tells the operator what to do about a refused certificate."""
        if error.verify_code in _NAME_MISMATCH:
            return "Set tls_server_name to one of the names in the certificate."
        if error.verify_code in _OUT_OF_DATE:
            return "Renew the certificate, or correct this machine's clock."
        trusted = f"Only {self.ca_file} is" if self.ca_file else "The system's CAs are"
        return f"{trusted} trusted. Set ca_cert_path to the CA that signed the service's certificate."


def _load_certificates(context: ssl.SSLContext, file: Path) -> None:
    try:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            raise CAFileError(f"{file} is not a file.")
        if status.st_size > MAX_CA_FILE_BYTES:
            raise CAFileError(f"{file} is larger than the limit of {MAX_CA_FILE_BYTES:,} bytes.")
        context.load_verify_locations(file)
    except ssl.SSLError:
        raise CAFileError(
            f"{file} holds no certificate in PEM form, saved as UTF-8. To convert one, run: "
            "openssl x509 -in FILE -out ca.pem"
        ) from None
    except OSError as error:
        raise CAFileError(f"cannot read {file}: {error.strerror}.") from None
