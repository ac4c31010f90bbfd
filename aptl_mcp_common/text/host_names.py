"""Compares the names of hosts, without looking them up."""

from contextlib import suppress
from ipaddress import ip_address


def canonical_host(host: str) -> str:
    """Return one spelling of a host's name or address. Those of this machine's loopback give `localhost`."""
    name = host.lower().strip("[]").removesuffix(".")
    with suppress(ValueError):
        name = str(ip_address(name))
    return "localhost" if name in ("127.0.0.1", "::1") else name
