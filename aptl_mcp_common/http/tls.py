"""Which certificates a service may present: any, those of one CA, or those of the system's CAs."""

import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..config.api import AuthAndTLS
from ..errors import CAFileError

_NAME_MISMATCH = {62, 64}  # OpenSSL's codes, for a host name and for an address
_OUT_OF_DATE = {9, 10}


@dataclass(frozen=True)
class TLSPolicy:
    """How the certificate of one service is verified."""

    verify: bool
    ca_file: Path | None
    server_name: str | None

    @classmethod
    def of(cls, settings: AuthAndTLS) -> Self:
        """Return the policy that an endpoint or query configures."""
        verify = settings.ca_cert_path if settings.verify_ssl == "if_ca_given" else settings.verify_ssl
        return cls(bool(verify), settings.ca_cert_path, settings.tls_server_name)

    def context(self) -> ssl.SSLContext:
        """Return a new SSL context. The CA file is read each time."""
        if self.verify and not self.ca_file:
            return ssl.create_default_context()
        # A context made this way trusts nothing, whatever SSL_CERT_FILE says. It also lacks Python
        # 3.13's strict flag, which refuses a home-made CA that has no keyUsage extension.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not self.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
            return context
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the pinned CA need not be a root
        try:
            context.load_verify_locations(self.ca_file)
        except ssl.SSLError:
            raise CAFileError(f"{self.ca_file} holds no certificate in PEM form.") from None
        except OSError as error:
            raise CAFileError(f"cannot read {self.ca_file}: {error.strerror}.") from None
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
