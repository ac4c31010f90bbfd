"""Finds the hosts, ports and URLs among a program's arguments."""

import ipaddress
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise, repeat
from operator import contains
from typing import NamedTuple

from ..spellings import HOST, PORT, URL, WHOLE_URL, WILDCARD, IPAddress, bare_user, decode_url, parse_address
from . import programs
from .hosts import Hosts
from .options import read_options

_EMBEDDED_URL = re.compile(rf"""{URL}(?P<path>[/?][^\s#'"]*+)?""", re.IGNORECASE)
_BARE_HOST = re.compile(rf"(?://|\\\\|/dev/(?:tcp|udp)/|(?P<user>[^\s@]*+)@)?{HOST}{PORT}(?P<path>[:/\\].*)?")
_DOMAIN = re.compile(r"(?>(?:[a-z0-9-]++\.)+)(?:com|net|org|io|local|lab|lan|internal|corp|test|example)")
_NUMERIC = re.compile(r"\d++\.[\d./*-]++|\[?[0-9a-fA-F]*+:\S*+")
_OCTET_RANGE = re.compile(r"(\d++\.\d++\.\d++\.)(?:(\d++)-(\d++)|\*)")
_PORT_RANGE = re.compile(r"(?:[TU]:)?(\d{1,5})(?:-(\d{1,5}))?")
_VARIED = re.compile(r"\{[\w.-]*+,[\w,.-]*+\}|\[(?:\d++-\d++|[a-z]-[a-z])(?::\d++)?\]|FUZZ")
"""The parts of a URL that curl or a fuzzer varies."""
_PROXY_FLAGS = frozenset({"-x", "--proxy", "--socks5", "--socks5-hostname"})
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY")
_VARYING_FLAGS = programs.names(
    "-L --location -K --config -: --next --spider --method --post-data --post-file -N -m --mirror"
)
"""With one of these, the line does not show the method of every request."""
_QUERY_FLAGS = frozenset({"-G", "--get", "--url-query"})
_RECURSIVE_FLAGS = frozenset({"-r", "--recursive", "-m", "--mirror", "-p", "--page-requisites"})
_DECOY_FLAGS = ("-D", "-S")
_NOT_TARGETS = {"nmap": (*_DECOY_FLAGS, "--exclude"), "openssl": ("-servername",)}
"""The flags whose value is a host that the program does not connect to."""
_CLIENT_VALUE_FLAGS = programs.letters("cdDehHiILpPsW")
_GUESTS = ("anonymous logon", "guest")
"""A client of Windows may try these besides the user that it is given."""

Ports = tuple[range, ...]


class Endpoint(NamedTuple):
    """Something that a command connects to."""

    host: str | None
    """The machine's name, or the network as it was typed. It is `None` if a variable hides it."""
    network: tuple[IPAddress, IPAddress] | None = None
    """The first and last address, if several are meant."""
    ports: Ports | None = None
    """`None` if the command may use any port."""
    url: str | None = None
    """The path and query, decoded. It may hold `WILDCARD`."""
    requests_only_url: bool = False
    may_speak_http: bool = True
    origin: str | None = None
    """The host that connects. It is `None` for red's own machine."""
    name: str | None = None
    """The name that is looked up, unless an address was typed."""
    proxy: str | None = None
    """The proxy or jump host through which it connects."""
    method: str | None = None
    """The method of its request, if that is sure."""
    users: tuple[str, ...] = ()
    """The only users as whom a client other than ssh logs in, in lower case, if its flags show that."""

    def allows_port(self, port: int) -> bool:
        return self.ports is None or any(map(contains, self.ports, repeat(port)))


def endpoints_of(program: str, arguments: Sequence[str], hosts: Hosts) -> list[Endpoint]:
    """Return what a program connects to, as far as its arguments show."""
    arguments = [_VARIED.sub(WILDCARD, one) for one in arguments]
    if program in programs.FETCHERS:
        return list(_fetched(program, arguments, hosts))
    flagged_ports = _flagged_ports(program, arguments)
    default_ports = programs.DEFAULT_PORTS.get(program)
    found, users = [], _users_of(program, arguments)
    for flag, argument, following in zip(["", *arguments], arguments, [*arguments[1:], ""], strict=False):
        is_short_flag = argument.startswith("-") and len(argument) <= 3
        if argument.isdecimal() or is_short_flag or flag in _NOT_TARGETS.get(program, ()):
            continue
        found += [_from_url(url, hosts) for url in _urls_in(argument)]
        if "://" not in argument and (endpoint := bare_endpoint(argument.rpartition("=")[2], hosts)):
            ports = endpoint.ports or flagged_ports or parse_ports(following)
            if ports is None and default_ports is not None:
                ports = tuple(range(port, port + 1) for port in default_ports)
            found.append(endpoint._replace(ports=ports, may_speak_http=default_ports is None, users=users))
    return found


def decoys_of(program: str, arguments: Sequence[str], hosts: Hosts) -> list[str]:
    """Return the machines from which nmap makes its probes seem to come."""
    lists = (value for flag, value in pairwise(arguments) if flag in _DECOY_FLAGS and program == "nmap")
    names = (hosts.name(one) for value in lists for one in value.split(","))
    return [one for one in names if hosts.addresses(one) and one not in hosts.red]


def _users_of(program: str, arguments: Sequence[str]) -> tuple[str, ...]:
    flags = programs.LOGIN_FLAGS.get(program)
    given = flags and read_options(arguments, flags | _CLIENT_VALUE_FLAGS).value(*flags)
    user = bare_user(given.partition("%")[0].rpartition("/")[2]) if given else ""
    return (user, *_GUESTS) if user and WILDCARD not in user else ()


def proxy_of(arguments: Sequence[str], variables: Mapping[str, str], hosts: Hosts) -> str | None:
    """Return the host of the proxy that a fetcher's flags or variables name."""
    if not variables and _PROXY_FLAGS.isdisjoint(arguments):
        return None
    flagged = (value for flag, value in pairwise(arguments) if flag in _PROXY_FLAGS)
    proxy = next(flagged, None) or next(filter(None, map(variables.get, _PROXY_VARIABLES)), "")
    url = WHOLE_URL.fullmatch(proxy if "://" in proxy else f"http://{proxy}")
    return hosts.name(url["host"]) if url and WILDCARD not in url["host"] else None


def bare_endpoint(word: str, hosts: Hosts) -> Endpoint | None:
    """Return the endpoint that a word such as `web1:22`, `user@web1` or `192.0.2.0/24` names."""
    if _NUMERIC.fullmatch(word):
        if parse_address(word):
            return Endpoint(hosts.name(word))
        if network := _parse_network(word):
            return Endpoint(word, network)
    if not (match := _BARE_HOST.fullmatch(word)):
        return None
    name = hosts.name(match["host"])
    is_socket = word.startswith("/dev/")
    is_certain = is_socket or match["user"] or hosts.is_listed(name) or hosts.is_loopback(name)
    if not (is_certain or parse_address(name) or _DOMAIN.fullmatch(name)):
        return None
    port = (match["path"] or "")[1:] if is_socket else match["port"]
    return endpoint_at(match["host"], hosts, parse_ports(port or ""))


def endpoint_at(host: str, hosts: Hosts, ports: Ports | None, *, may_speak_http: bool = True) -> Endpoint:
    """Return the endpoint at a name or an address, as it was typed."""
    name, looked_up = _names_of(host, hosts)
    return Endpoint(name, ports=ports, may_speak_http=may_speak_http, name=looked_up)


def _names_of(host: str, hosts: Hosts) -> tuple[str | None, str | None]:
    """Return the machine's name, and the name that is looked up."""
    if WILDCARD in host:
        return None, None
    return hosts.name(host), None if parse_address(host) else host.lower().rstrip(".")


def _fetched(program: str, arguments: Sequence[str], hosts: Hosts) -> Iterator[Endpoint]:
    options = read_options(
        arguments, programs.WGET_VALUE_FLAGS if program == "wget" else programs.CURL_VALUE_FLAGS
    )
    flags = dict(options.flags)
    is_recursive = program == "wget" and not _RECURSIVE_FLAGS.isdisjoint(flags)
    upload = flags.get("-T") or flags.get("--upload-file") if program == "curl" else None
    for argument in options.operands + options.values("--url"):
        if "://" not in argument and (argument.startswith(f"{WILDCARD}/") or bare_endpoint(argument, hosts)):
            argument = f"http://{argument}"
        if url := WHOLE_URL.fullmatch(argument):
            endpoint = _from_url(url, hosts, is_only_url=not is_recursive)
            if upload and endpoint.url and endpoint.url.endswith("/"):
                endpoint = endpoint._replace(url=endpoint.url + upload.rpartition("/")[2])
            if endpoint.url and not _QUERY_FLAGS.isdisjoint(flags):
                endpoint = endpoint._replace(url=endpoint.url + WILDCARD)
            yield (endpoint := endpoint._replace(method=_method_of(program, flags)))
            path, mark, query = (endpoint.url or "").partition("?")
            if "/." in path and "--path-as-is" not in flags:  # a fetcher resolves `..`, unless it is encoded
                yield endpoint._replace(
                    url=posixpath.normpath(path).rstrip("/") + "/" * path.endswith(("/", ".")) + mark + query
                )


def _method_of(program: str, flags: Mapping[str, str]) -> str | None:
    if program not in ("curl", "wget") or not _VARYING_FLAGS.isdisjoint(flags):
        return None
    if program == "wget":
        return "GET"
    if named := flags.get("-X") or flags.get("--request"):
        return named.upper() if named.isalpha() else None
    if "-I" in flags or "--head" in flags:
        return "HEAD"
    if "-T" in flags or "--upload-file" in flags:
        return "PUT"
    has_body = any(flag.startswith(("-d", "-F", "--data", "--form", "--json")) for flag in flags)
    return "POST" if has_body and "-G" not in flags and "--get" not in flags else "GET"


def _urls_in(argument: str) -> list[re.Match[str]]:
    if "://" not in argument:
        return []
    return [whole] if (whole := WHOLE_URL.fullmatch(argument)) else list(_EMBEDDED_URL.finditer(argument))


def _from_url(url: re.Match[str], hosts: Hosts, *, is_only_url: bool = False) -> Endpoint:
    scheme, host, path = url["scheme"].lower(), url["host"], url["path"] or "/"
    port = url["port"] or str(programs.SCHEME_PORTS.get(scheme, ""))
    # A variable at the end of the host or port may hold a port, or the start of the path, too.
    if (url["port"] or host).endswith(WILDCARD):
        port, path = "", path if url["path"] else f"/{WILDCARD}"
    is_http = scheme in ("http", "https")
    target = decode_url(path) if is_http else None
    name, looked_up = _names_of(host, hosts)
    return Endpoint(name, None, parse_ports(port), target, is_only_url, is_http, None, looked_up)


def _flagged_ports(program: str, arguments: Sequence[str]) -> Ports | None:
    if program == "nmap" and ("-O" in arguments or "-A" in arguments):
        return None  # to tell the system, it also probes a closed port
    flags = programs.PORT_FLAGS.get(program, programs.USUAL_PORT_FLAGS)
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        for flag in flags:
            value = argument.removeprefix(flag).removeprefix("=") or following
            if argument.startswith(flag) and (ports := parse_ports(value)):
                return ports
    return None


@lru_cache(maxsize=256)
def parse_ports(text: str) -> Ports | None:
    """Parse `22`, `22,80` or `1-1024`."""
    matches = [_PORT_RANGE.fullmatch(part) for part in text.split(",")]
    ports = tuple(range(int(match[1]), int(match[2] or match[1]) + 1) for match in matches if match)
    return ports if len(ports) == len(matches) else None


def _parse_network(word: str) -> tuple[IPAddress, IPAddress] | None:
    with suppress(ValueError):
        if octets := _OCTET_RANGE.fullmatch(word):
            first, last = octets[1] + (octets[2] or "0"), octets[1] + (octets[3] or "255")
            return ipaddress.ip_address(first), ipaddress.ip_address(last)
        if "/" in word and parse_address(word.partition("/")[0]):
            network = ipaddress.ip_network(word, strict=False)
            return network[0], network[-1]
    return None
