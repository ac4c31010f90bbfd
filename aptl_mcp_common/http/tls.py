"""Which certificates a service may present: any, the first one seen, or those that a trusted CA signed."""

import asyncio
import hashlib
import os
import re
import ssl
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from ..config.api import Api
from ..config.files import absolute, is_file, read_text
from ..errors import CAFileError, ConfigError, Problem, ToolError, UnusableFileError
from ..files.writing import make_private_folder, replace_file, state_folder
from ..text.invocation import command_line

MAX_CA_FILE_BYTES = 4 * 1024 * 1024
MAX_PIN_FILE_BYTES = 1024 * 1024

_NAME_MISMATCH = {62, 64}  # OpenSSL's codes, for a host name and for an address
_OUT_OF_DATE = {9, 10}
_LOCK_SECONDS = 10
_PIN = re.compile(r"(https://\S+)\s+((?:[0-9a-f]{2}:?){32})(?:\s+#.*)?", re.IGNORECASE)


class Pins:
    """The certificates that were trusted on first use, kept in a file as host keys are.

    It has a line for each service: its address, and the SHA-256 fingerprint of its certificate.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path = absolute(path) if path else state_folder() / "known_certificates"

    def verify(self, service: str, certificate: bytes) -> str:
        """Return the fingerprint of a certificate in DER form if it is the pinned one. The first is pinned.

        Raises:
            ToolError: Another certificate is pinned, or the file cannot be used.
        """
        found = _colons(hashlib.sha256(certificate).hexdigest())
        try:
            pinned = self._pins_of(service) or self._pin_first(service, found)
        except ConfigError as error:
            raise ToolError(
                f"The certificate of {service} cannot be checked, so nothing was sent. {error} The operator "
                "can repair that, set APTL_STATE_DIR to a writable folder, or give the service a CA file.",
            ) from None
        if found not in pinned:
            remedy = command_line("trust", "--file", str(self.path), service, found)
            raise ToolError(
                f"The certificate of {service} has changed from {' or '.join(pinned)} to {found}. Nothing "
                f"was sent. If the service was rebuilt, the operator accepts the new one with: {remedy}",
            )
        return found

    def replace(self, service: str, fingerprint: str) -> str:
        """Make this the only trusted certificate of `service`, and return its fingerprint as it is stored."""
        digits = fingerprint.rpartition("=")[2].strip().replace(":", "")  # openssl prints a label before it
        if not re.fullmatch("[0-9A-Fa-f]{64}", digits):
            raise ConfigError(
                "That is not a SHA-256 fingerprint, as `openssl x509 -fingerprint -sha256` prints."
            )
        with self._locked():
            self._write(service, _colons(digits))
        return _colons(digits)

    def _pin_first(self, service: str, fingerprint: str) -> list[str]:
        with self._locked():  # another connection or server may be making its first use too
            if pinned := self._pins_of(service):
                return pinned
            self._write(service, fingerprint)
        return [fingerprint]

    def _pins_of(self, service: str) -> list[str]:
        return [fingerprint for name, fingerprint, _ in self._entries() if name == service]

    def _write(self, service: str, fingerprint: str) -> None:
        kept = [line for name, _, line in self._entries() if name != service]
        replace_file(self.path.resolve(), "\n".join([*kept, f"{service} {fingerprint}\n"]))

    def _entries(self) -> Iterator[tuple[str, str, str]]:
        """Yield each line's service, fingerprint and text. The first two are empty for a comment."""
        if not os.path.lexists(self.path):
            return
        if not is_file(self.path):
            raise UnusableFileError([Problem(str(self.path), "it is not a file.")])
        for number, line in enumerate(read_text(self.path, MAX_PIN_FILE_BYTES).splitlines(), 1):
            if line.strip()[:1] in ("", "#"):
                yield "", "", line
            elif (pin := _PIN.fullmatch(line.strip())) and (service := service_name(pin[1])):
                yield service, _colons(pin[2].replace(":", "")), line
            else:  # skipping it might lose a pin, and the next certificate would then pass as the first
                fault = "write https://HOST:PORT and a SHA-256 fingerprint, or delete the line."
                raise UnusableFileError([Problem(str(self.path), fault, line=number)])

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock  # slow to import, and only a new pin needs it

        try:
            path = self.path.resolve()
            make_private_folder(path.parent)
            with FileLock(f"{path}.lock", timeout=_LOCK_SECONDS):
                yield
        except OSError as error:
            raise ConfigError(f"Cannot change {self.path}: {error.strerror or 'it is locked'}.") from None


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


def service_name(url: str, server_name: str | None = None) -> str | None:
    """Return the name under which the certificate at a URL is pinned, or `None` if the URL is malformed.

    One address may have a certificate for each `server_name`, so that follows a `#`.
    """
    try:
        parts = urlsplit(url)
        host, port, name = parts.hostname, parts.port or 443, server_name or parts.fragment
    except ValueError:
        return None
    if parts.scheme != "https" or not host or re.search(r"\s", host + name):
        return None
    return f"https://{f'[{host}]' if ':' in host else host}:{port}{'#' if name else ''}{name.lower()}"


def _colons(digits: str) -> str:
    return bytes.fromhex(digits).hex(":").upper()
