"""Where the HTTP server listens, and which Host and Origin headers it accepts."""

import re
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from typing import NamedTuple, Self

from ...errors import ConfigError

_AUTHORITY = re.compile(r"(?:\[(?P<ip>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::(?P<port>[0-9]{1,5}))?")
_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://([^/]+)/?")
_DEFAULT_PORTS = {"http": 80, "https": 443}


class Authority(NamedTuple):
    """A host and an optional port, as in a URL or a Host header."""

    host: str
    port: int | None

    @classmethod
    def parse(cls, text: str) -> Self | None:
        found = _AUTHORITY.fullmatch(text.strip().lower())
        if not found or int(found["port"] or 0) > 65_535:
            return None
        return cls(found["ip"] or found["name"], int(found["port"]) if found["port"] else None)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"


class Addresses:
    """The address to listen on, and the allowed hosts and origins. A malformed one raises `ConfigError`."""

    def __init__(self, address: str, hosts: Iterable[str], origins: Iterable[str]) -> None:
        bound = Authority.parse(address)
        if not bound or bound.port is None:
            raise ConfigError(f"--http takes HOST:PORT, such as 127.0.0.1:8000 or [::1]:8000, not {address}.")
        self.bound = bound
        self._family = socket.AF_INET6 if ":" in bound.host else socket.AF_INET
        self.origins = {_parse_origin(one) for one in _split_at_commas(origins)}
        self._hosts = {_parse_host(one) for one in _split_at_commas(hosts)}

    def require_loopback(self) -> None:
        """Raise `ConfigError` if another machine could connect, because the server has no TLS."""
        with self._as_config_error():
            found = socket.getaddrinfo(*self.bound, self._family, socket.SOCK_STREAM)
        if not all(ip_address(address[0]).is_loopback for *_, address in found):
            raise ConfigError(
                f"On {self.bound}, tokens would cross the network in the clear. Give --tls-cert and "
                f"--tls-key, or listen on 127.0.0.1:{self.bound.port}. If a proxy with TLS, a VPN or the "
                "network itself protects this port, say so with --protected-network."
            )

    def listen(self) -> socket.socket:
        with self._as_config_error():
            listener = socket.create_server(self.bound, family=self._family, backlog=2048)
        # Accepted connections inherit this option. Without it, a body is sent 40 ms after its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def accepts_host(self, header: str, local_ip: str) -> bool:
        """Whether a Host header is allowed.

        `local_ip` is the server's end of the connection. It is a real address even when the server
        listens on 0.0.0.0.
        """
        given = Authority.parse(header)
        if not given:
            return False
        if given.host in (self.bound.host, local_ip):  # any port is accepted, as a tunnel may change it
            return True
        if given.host == "localhost" and ip_address(local_ip).is_loopback:
            return True
        return given in self._hosts or (given.host, None) in self._hosts

    @contextmanager
    def _as_config_error(self) -> Iterator[None]:
        try:
            yield
        except (OSError, UnicodeError) as error:
            raise ConfigError(f"Cannot listen on {self.bound}: {error}.") from None


def _split_at_commas(options: Iterable[str]) -> list[str]:
    # A lone string must not be iterated, or each of its letters would become an allowed name.
    options = [options] if isinstance(options, str) else options
    return [item.strip() for option in options for item in option.split(",")]


def _parse_host(text: str) -> Authority:
    if host := Authority.parse(text):
        return host
    raise ConfigError(f"--allow-host takes NAME or NAME:PORT, with no scheme or wildcard, not {text!r}.")


def _parse_origin(text: str) -> str:
    """Return the origin as a browser sends it: in lower case, and without a default port."""
    found = _ORIGIN.fullmatch(text.lower())
    if not (found and (authority := Authority.parse(found[2]))):
        raise ConfigError(
            f"--allow-origin takes one origin, such as https://lab.example, and no wildcard, not {text!r}."
        )
    port = None if authority.port == _DEFAULT_PORTS.get(found[1]) else authority.port
    return f"{found[1]}://{authority._replace(port=port)}"
