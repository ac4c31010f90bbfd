"""Models of the `api`, `endpoints` and `tools` blocks, which describe services reached over HTTP."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from .base import Blank, Block, Deferred, LocalPath, Secret, folder_of
from .expressions import Expression
from .problems import Place
from .typed import ADDRESS, ByType, TypedBlock, texts_of_type

DEFAULT_TIMEOUT_MS = 30_000
DEFAULT_MAX_RESPONSE_BYTES = 16 * 1024 * 1024

HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


def _absolute_url(url: str) -> str:
    # No message quotes the URL, as it may hold a password.
    try:
        parts = urlsplit(url := url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[\s\\]", parts.netloc):
        raise ValueError("must have the form https://host:port/path or http://host:port/path")
    if "@" in parts.netloc:
        raise ValueError("must not hold credentials; put them in auth")
    if "{" in parts.netloc:
        raise ValueError("must not have a {placeholder} in its host, or a caller could choose the host")
    return parts._replace(path=_collapse_slashes(parts.path), fragment="").geturl()


def _collapse_slashes(path: str) -> str:
    """Replace repeated slashes with one. `${URL}/path` has two if the variable ends with a slash."""
    return re.sub("/{2,}", "/", path)


def _base_url(url: str) -> str:
    if "?" in url:
        raise ValueError("must not have a query string")
    return _absolute_url(url).rstrip("/")


def _absolute_url_or_path(url: str) -> str:
    return url if url.startswith("/") and not url.startswith("//") else _absolute_url(url)


def _header_name(name: str) -> str:
    if not HEADER_NAME.fullmatch(name):
        raise ValueError("is not a valid header name")
    return name


def _upper(value: object) -> object:
    return value.upper() if isinstance(value, str) else value


def _resolve_factory(given: object, as_text: ValidatorFunctionWrapHandler, info: ValidationInfo) -> str:
    """Check a `module:factory` reference. A module beside the config is replaced by its file's path."""
    reference: str = as_text(given)
    module, _, name = reference.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), name)):
        raise ValueError("must have the form module:factory")
    file = folder_of(given, info) / f"{module}.py"
    return f"{file}:{name}" if "." not in module and file.is_file() else reference


def _with_base_path(url: str, info: ValidationInfo) -> str:
    path = f"/{info.data.get('base_path', '').strip('/')}".rstrip("/")
    return url if urlsplit(url).path.endswith(path) else url + path


BaseUrl = Annotated[str, AfterValidator(_base_url), ADDRESS]
Factory = Annotated[str, WrapValidator(_resolve_factory)]
Url = Annotated[str, AfterValidator(_absolute_url_or_path), ADDRESS]
HeaderName = Annotated[str, AfterValidator(_header_name)]
Method = Annotated[Literal["GET", "POST", "PUT", "PATCH", "DELETE"], BeforeValidator(_upper)]
ResponseType = Literal["json", "text"]
Positive = Annotated[int, Field(gt=0)]


class Auth(TypedBlock):
    """The base of an auth type. Its fields are the keys of an `auth` block."""

    extension_kind = "auth"

    @abstractmethod
    def headers(self) -> Mapping[str, str]:
        """Return the headers that carry the credentials. Each value is treated as a secret."""

    @cached_property
    def login_urls(self) -> dict[Place, str]:
        """The values of its `Url` keys, which get credentials as the service does."""
        return texts_of_type(type(self), self, ADDRESS)


def uses_tls(base_url: str, auth: Auth | None) -> bool:
    """Whether a service or its login may be reached with HTTPS, so that the TLS settings apply."""
    urls = base_url, *(auth.login_urls.values() if auth else ())
    return not all(url.startswith(("http:", "/")) for url in urls)


class AuthAndTLS(Block):
    """Authentication and TLS settings. A query inherits from its endpoint any that it does not set."""

    auth: Annotated[Auth, ByType()] | None = None
    """How to authenticate to the service."""
    verify_ssl: Deferred[bool | Literal["if_ca_given"]] = True
    """Whether to verify the service's certificate. Without a CA file, `if_ca_given` pins the first one."""
    ca_cert_path: Deferred[Annotated[LocalPath | None, Blank]] = None
    """A PEM file with the only certificates to trust. By default, the system's CAs are trusted."""
    tls_server_name: Deferred[Annotated[str | None, Blank]] = None
    """The name to expect in the service's certificate. By default, the URL's host."""
    protected_network: Deferred[bool] = False
    """States that a tunnel or a private network protects `http://` traffic, so credentials may be in it."""


class ReplyRules(Block):
    """Rules for interpreting a service's response. A query's rules apply first, then its endpoint's."""

    error: Expression | None = None
    """JMESPath. If it gives a value, the call fails despite a 2xx status, with that value as the reason."""
    partial: Expression | None = None
    """JMESPath. If it gives a value, the result is marked incomplete, with that value as the warning."""
    hide: list[Annotated[str, Field(min_length=1)]] = []
    """Keys to remove from the response, at any depth."""


class SetupWarning(Block):
    """Two values of which the first must not be set without the second, such as a key and its address."""

    if_set: Annotated[Secret | None, Blank]
    """A value such as `${API_KEY:-}`. It is never shown."""
    unless_set: Annotated[str | None, Blank]
    """A value such as `${API_URL:-}`."""
    text: str
    """What is wrong, and what to do about it."""


class Api(AuthAndTLS, ReplyRules):
    """An HTTP service, and how to connect to it."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    base_path: str = ""
    """A path to append to `baseUrl` unless it is already there, so that users may give the URL either way."""
    base_url: Deferred[Annotated[BaseUrl, AfterValidator(_with_base_path)]] = Field(alias="baseUrl")
    """The URL of the service. The path of each request is appended to it."""
    default_headers: dict[HeaderName, Deferred[str]] = {}
    """Headers to send with every request. A header with an empty value is not sent."""
    timeout: Deferred[Positive] = DEFAULT_TIMEOUT_MS
    """Milliseconds that a call may take, from waiting for a connection to the response's last byte."""
    max_response_bytes: Deferred[Positive] = DEFAULT_MAX_RESPONSE_BYTES
    """The largest response to accept, before and after decompression. A larger one fails the call."""
    pin_file: Deferred[Annotated[LocalPath | None, Blank]] = None
    """The file of the certificates that `if_ca_given` pins. By default, one in the state folder."""
    advice: dict[Annotated[str, Field(pattern=r"^[45][0-9][0-9]$")], str] = {}
    """Maps an HTTP status to the next step that its error names, in place of the general advice."""
    warning: SetupWarning | None = None
    """Says when the credentials may go to the wrong service. While it applies, calls fail with its text."""

    @property
    def setup_warning(self) -> str | None:
        """The text of `warning`, if it applies."""
        warning = self.warning
        return warning.text if warning and warning.if_set and not warning.unless_set else None
