"""The console's logins, and the checks that a request comes from one of its own pages."""

import hmac
import secrets
import time
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.responses import Response

from aptl_mcp_common.concurrency.waiting import ChangeNotifier
from aptl_mcp_common.dispatch.callers import Caller
from aptl_mcp_common.errors import RequestRefusedError

PATH = "/console"
LOGIN_SECONDS = 12 * 3600
MAX_LOGINS = 20
"""The most logins that one instructor may have. A further one ends the oldest."""


@dataclass(eq=False)
class Login:
    """One instructor's use of the console from one browser."""

    caller: Caller
    id: str = field(default_factory=secrets.token_urlsafe, repr=False)
    """The value of the cookie."""
    csrf_token: str = field(default_factory=secrets.token_urlsafe, repr=False)
    expires: float = field(default_factory=lambda: time.time() + LOGIN_SECONDS)
    was_ended: bool = False

    @property
    def is_valid(self) -> bool:
        caller = self.caller
        is_admitted = caller.is_instructor and not (caller.is_revoked or caller.refusal)
        return is_admitted and not self.was_ended and time.time() < self.expires


class Logins:
    """The logins of one server. They are kept in memory, so a restart ends them all."""

    def __init__(self) -> None:
        self.changes = ChangeNotifier()
        """Is notified when a login ends."""
        self._by_id: dict[str, Login] = {}
        self._by_header: dict[Caller, Login] = {}
        self._by_link_key: dict[str, Caller] = {}

    def start(self, caller: Caller) -> Login:
        own = [login for login in self._by_id.values() if login.caller is caller]
        if len(own) >= MAX_LOGINS:
            self.end(own[0])
        login = Login(caller)
        self._by_id[login.id] = login
        return login

    def from_cookie(self, request: Request) -> Login | None:
        login = self._by_id.get(request.cookies.get(_cookie_name(request), ""))
        return login if login and login.is_valid else None

    def from_header(self, caller: Caller) -> Login:
        """Return the login that a caller's requests share when they carry its token instead of a cookie."""
        if not ((login := self._by_header.get(caller)) and login.is_valid):
            login = self._by_header[caller] = self.start(caller)
        return login

    def new_link_key(self, caller: Caller) -> str:
        """Return the secret of a link that logs this caller in, once."""
        key = secrets.token_urlsafe()
        self._by_link_key[key] = caller
        return key

    def spend_link_key(self, key: str) -> Caller | None:
        return self._by_link_key.pop(key, None)

    def end(self, login: Login) -> None:
        login.was_ended = True
        self._by_id.pop(login.id, None)
        self._by_header = {caller: one for caller, one in self._by_header.items() if one is not login}
        self.changes.notify()

    def end_invalid(self) -> None:
        """End the logins of callers that lost their rights, so that regaining them revives none."""
        for login in [login for login in self._by_id.values() if not login.is_valid]:
            self.end(login)

    def end_all(self) -> None:
        for login in list(self._by_id.values()):
            self.end(login)


def set_cookie(response: Response, request: Request, login: Login | None) -> None:
    """Give the browser a login's cookie. `None` removes it."""
    # Behind a proxy that adds TLS, only the browser's Origin shows that it is in use.
    has_tls = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https://")
    response.set_cookie(
        _cookie_name(request),
        login.id if login else "",
        max_age=None if login else 0,
        path=PATH,
        secure=has_tls,
        httponly=True,
        samesite="strict",
    )


def refuse_other_origins(request: Request) -> None:
    """Refuse a request that a page of another origin made. SameSite alone would admit another port's."""
    schemes = ["https"] if request.url.scheme == "https" else ["http", "https"]
    own = [f"{scheme}://{request.headers['host']}".lower() for scheme in schemes]
    if any(origin.lower() not in own for origin in request.headers.getlist("origin")):
        raise RequestRefusedError(
            403, "The request came from another site. If a proxy is in use, it must pass Host on unchanged."
        )


def require_origin(request: Request) -> None:
    """Refuse a change that names no origin, and so may have come from anywhere."""
    if "origin" not in request.headers:
        raise RequestRefusedError(403, "A change needs the Origin header of the console's own pages.")


def require_csrf_token(login: Login, csrf_token: str) -> None:
    if not hmac.compare_digest(csrf_token.encode(), login.csrf_token.encode()):
        raise RequestRefusedError(403, "The form's CSRF token is wrong. Reload the page, and try again.")


def _cookie_name(request: Request) -> str:
    # Cookies ignore ports, so two consoles on one host would otherwise log each other out.
    return f"aptl_console_{request.scope['server'][1]}"
