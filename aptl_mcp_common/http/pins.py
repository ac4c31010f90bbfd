"""The certificates that were trusted on first use, kept in a file as host keys are."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from ..config.files import absolute, is_file, read_text
from ..errors import ConfigError, Problem, ToolError, UnusableFileError
from ..files.writing import make_private_folder, replace_file, state_folder
from ..text.invocation import command_line

MAX_PIN_FILE_BYTES = 1024 * 1024

_LOCK_SECONDS = 10
_PIN = re.compile(r"(https://\S+)\s+((?:[0-9a-f]{2}:?){32})(?:\s+#.*)?", re.IGNORECASE)


class Pins:
    """A file with a line for each service: its address, and the SHA-256 fingerprint of its certificate."""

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
