"""Gives each machine one name, whichever of its addresses and names a command or an alert uses."""

from functools import lru_cache

from ..model import Exercise
from ..spellings import IPAddress, parse_address


class Hosts:
    """The machines of an exercise. One that the file does not list is named by its address or name."""

    def __init__(self, exercise: Exercise) -> None:
        self._listed = {
            _spelling(alias): host for host, aliases in exercise.hosts.items() for alias in (host, *aliases)
        }
        self._addresses = {
            host: [address for alias in aliases if (address := parse_address(alias))]
            for host, aliases in exercise.hosts.items()
        }
        self.name = lru_cache(maxsize=2**14)(self._name)
        self.red = frozenset(map(self.name, exercise.red.all_addresses))
        """The names of red's own machines."""
        given = exercise.red.addresses
        by_caller = given if isinstance(given, dict) else {}
        self._own = {caller: frozenset(map(_spelling, own)) for caller, own in by_caller.items() if own}
        self._owned = frozenset[str]().union(*self._own.values())

    def is_teammates(self, address: str, caller: str) -> bool:
        """Tell whether the exercise gives an address to other callers, and other addresses to this one."""
        return caller in self._own and _spelling(address) in self._owned - self._own[caller]

    def is_listed(self, name: str) -> bool:
        return name in self._addresses

    def addresses(self, name: str) -> list[IPAddress]:
        """Return the known addresses of the machine with this name."""
        if self.is_listed(name):
            return self._addresses[name]
        return [address] if (address := parse_address(name)) else []

    def is_loopback(self, name: str) -> bool:
        return name == "localhost" or any(address.is_loopback for address in self.addresses(name))

    def _name(self, alias: str) -> str:
        spelling = _spelling(alias)
        if spelling in self._listed or parse_address(spelling):
            return self._listed.get(spelling, spelling)
        return self._listed.get(spelling.partition(".")[0], spelling)  # web1.lab.example is web1


def _spelling(alias: str) -> str:
    return str(parse_address(alias) or alias.lower().rstrip("."))
