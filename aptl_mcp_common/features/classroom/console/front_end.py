"""Serves `/console`: it logs instructors in, and passes their requests to the pages."""

import getpass
from contextlib import suppress
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import cast
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import Send

from aptl_mcp_common import plugins
from aptl_mcp_common.dispatch.callers import Caller
from aptl_mcp_common.errors import AptlError, RequestRefusedError
from aptl_mcp_common.runtime import Runtime
from aptl_mcp_common.serving.access.grants import new_token
from aptl_mcp_common.serving.web.front_end import FrontEnd, with_headers
from aptl_mcp_common.serving.web.gate import Gate
from aptl_mcp_common.serving.web.server import HttpServer, HttpSettings

from .logins import PATH, Login, Logins, refuse_other_origins, require_csrf_token, require_origin, set_cookie
from .pages import OwnPages, context_of, frame_context
from .rendering import packages, render
from .state import Console, ConsoleSettings, Visit, url
from .streams import stream_page

MAX_FORM_BYTES = 2**15
SECURITY_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_LOGIN = "aptl_mcp.console_login"
_NOT_AN_INSTRUCTOR = "Only an instructor whose access is not paused can use the console."


class ConsoleFrontEnd(FrontEnd):
    """The instructor's pages. Its cookie is read only here, so it is worth nothing at `/mcp`."""

    path = PATH

    def __init__(self, runtime: Runtime, gate: Gate, settings: ConsoleSettings) -> None:
        super().__init__(runtime, gate)
        self._console = Console(runtime, gate.authenticator, settings)
        self._sections = [kind(self._console) for kind in (OwnPages, *plugins.hooks("console_section"))]
        self.pages = {path: page for one in self._sections for path, page in one.pages.items()}
        self.downloads = {path: send for one in self._sections for path, send in one.downloads.items()}
        self.actions = {path: act for one in self._sections for path, act in one.actions.items()}
        self._console.menu = {path: page.label for path, page in self.pages.items() if page.label}
        self._console.statuses = [one.status for one in self._sections if one.status]
        self._logins = Logins()
        self._uses_links = False

    def login_link(self, console_url: str, caller: Caller) -> str:
        """Return a link that logs an instructor in, once."""
        self._uses_links = True
        return f"{console_url}/login?key={self._logins.new_link_key(caller)}"

    async def answer_without_token(self, request: Request) -> Response | None:
        refuse_other_origins(request)
        if self.gate.is_closing:
            return self.refusal_response(RequestRefusedError(503, "The server is stopping."))
        path = _path_of(request)
        if static := _static_files().get(path):
            return _secured(Response(static, media_type=_MEDIA_TYPES[path.rpartition(".")[2]]))
        if path == "/login":
            return _secured(await self._answer_login(request))
        self.gate.authenticator.refresh()
        if not self.gate.authenticator.file_error and (login := self._logins.from_cookie(request)):
            request.scope[_LOGIN] = login
        elif not {"authorization", "x-api-key"} & set(request.headers):
            if path == "/logout":  # another tab has logged out already
                return _secured(RedirectResponse(url("/login"), 303))
            here = url(path) + (f"?{query}" if (query := request.url.query) else "")
            return _secured(self._login_page(here if request.method == "GET" else PATH, 401))
        return None

    def logged_in_caller(self, request: Request) -> Caller:
        login: Login | None = request.scope.get(_LOGIN)
        return login.caller if login else self.gate.authenticate(request)

    async def handle(self, request: Request, caller: Caller, send: Send) -> None:
        if not Login(caller).is_valid:
            raise RequestRefusedError(403, _NOT_AN_INSTRUCTOR)
        login = request.scope.get(_LOGIN) or self._logins.from_header(caller)
        is_change = request.method not in ("GET", "HEAD")
        values = await self._read_form(request, caller) if is_change else _fields(request.url.query)
        csrf_token = values.pop("csrf", "")
        visit = Visit(console=self._console, login=login, path=_path_of(request), values=values)
        with self.runtime.secrets.activate():
            if is_change:
                require_origin(request)
                if visit.path != "/logout":  # a tab from an earlier login has that login's token
                    require_csrf_token(login, csrf_token)
                response = await self._change(visit, request)
            elif "text/event-stream" in request.headers.get("accept", ""):
                visit.is_stream = True
                page = self.pages.get(visit.path)
                await stream_page(
                    page, visit, self._logins, self.gate, request, with_headers(send, SECURITY_HEADERS)
                )
                return
            else:
                response = await self._show(visit)
        if not (login.is_valid or is_change):  # it ended while the page was being made
            raise RequestRefusedError(403, _NOT_AN_INSTRUCTOR)
        await _secured(response)(request.scope, request.receive, send)

    def refusal_response(self, refusal: RequestRefusedError) -> Response:
        page = render("refusal.html", {"reason": refusal.reason})
        return _secured(HTMLResponse(page, refusal.status, refusal.headers))

    def rights_changed(self, caller: Caller) -> None:
        self._logins.end_invalid()

    async def close(self) -> None:
        self._logins.end_all()
        await self._console.screens.close()
        for section in self._sections:
            await section.close()

    async def _show(self, visit: Visit) -> Response:
        if not visit.path:
            wanted = "/debrief" if self._console.settings.opened_file else "/class"
            return RedirectResponse(url(wanted if wanted in self.pages else "/timeline"), 303)
        if page := self.pages.get(visit.path):
            context = await context_of(page, visit) | await frame_context(visit)
            if "problem" not in context:
                return HTMLResponse(render(page.template, context))
            return HTMLResponse(render("problem.html", context), 400)
        if not (download := self.downloads.get(visit.path)):
            return await _problem_page(visit, "This console has no such page. Choose one from the menu.", 404)
        try:
            return await download(visit)
        except AptlError as error:
            return await _problem_page(visit, str(error), 400)

    async def _change(self, visit: Visit, request: Request) -> Response:
        if request.method != "POST" or not (visit.path in self.actions or visit.path == "/logout"):
            raise RequestRefusedError(405, "The console has no such action.")
        if not visit.login.is_valid:  # it ended while the form was arriving
            raise RequestRefusedError(403, _NOT_AN_INSTRUCTOR)
        wants_json = "application/json" in request.headers.get("accept", "")
        try:
            if visit.path == "/logout":
                return self._log_out(visit, request)
            message = await self.actions[visit.path](visit)
        except AptlError as error:
            self._record_failure(visit, error)
            if wants_json:
                return JSONResponse({"message": str(error)}, 400)
            return await _problem_page(visit, str(error), 400)
        if wants_json:
            return JSONResponse({"message": message})
        page = visit.path.rpartition("/")[0]
        return RedirectResponse(url(page if page in self.pages else ""), 303)

    def _record_failure(self, visit: Visit, error: AptlError) -> None:
        if not visit.is_recorded:
            details = {**visit.values, "action": visit.path}
            recording = self.runtime.recorder.action("console.action", visit.name, details, essential=True)
            with suppress(AptlError), recording:
                raise error

    def _log_out(self, visit: Visit, request: Request) -> Response:
        self._logins.end(visit.login)
        visit.record("console.logout", essential=True)
        response = RedirectResponse(url("/login"), 303)
        set_cookie(response, request, None)
        return response

    async def _answer_login(self, request: Request) -> Response:
        is_form = request.method == "POST"
        values = await self._read_form(request, None) if is_form else _fields(request.url.query)
        destination = values.get("next", "")
        if not destination.startswith(f"{PATH}/"):
            destination = PATH
        if is_form:
            caller = self.gate.authenticator.identify(values.get("token", "").encode())
            refusal = RequestRefusedError(401, "That is not the token of an instructor who has access now.")
        elif "key" in values and request.method == "GET":
            caller = self._logins.spend_link_key(values["key"])
            refusal = RequestRefusedError(401, "That link has been used, or is from an earlier run.")
        else:
            return self._login_page(destination, 200)
        if not (caller and Login(caller).is_valid):
            self.gate.record_refusal(refusal, caller, request)
            return self._login_page(destination, refusal.status, refusal.reason)
        address = request.client.host if request.client else None
        self.runtime.recorder.event("console.login", caller.name, {"from": address}, essential=True)
        if earlier := self._logins.from_cookie(request):  # logging out could no longer reach its tabs
            self._logins.end(earlier)
        response = RedirectResponse(destination, 303)
        set_cookie(response, request, self._logins.start(caller))
        return response

    def _login_page(self, destination: str, status: int, error: str | None = None) -> Response:
        if self.gate.authenticator.file_error:
            status, error = 503, "The server cannot check tokens now. Its log says why."
        page = render("login.html", {"next": destination, "error": error, "uses_links": self._uses_links})
        return HTMLResponse(page, status, {"www-authenticate": "Bearer"} if status == 401 else None)

    async def _read_form(self, request: Request, caller: Caller | None) -> dict[str, str]:
        headers = request.headers
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_FORM_BYTES:
            raise RequestRefusedError(
                413, f"A form must state its length, of at most {MAX_FORM_BYTES:,} bytes."
            )
        return _fields((await self.gate.read_body(request, caller)).decode(errors="replace"))


async def _problem_page(visit: Visit, problem: str, status: int) -> Response:
    return HTMLResponse(render("problem.html", {**await frame_context(visit), "problem": problem}), status)


def _path_of(request: Request) -> str:
    return str(request.scope["path"]).removeprefix(PATH).rstrip("/")


def _fields(encoded: str) -> dict[str, str]:
    return {key: value.strip() for key, value in parse_qsl(encoded) if value.strip()}


@cache
def _static_files() -> dict[str, bytes]:
    found = (file for package in packages() for file in (files(package) / "static").iterdir())
    served = (file for file in found if file.name.rpartition(".")[2] in _MEDIA_TYPES)
    return {f"/static/{file.name}": file.read_bytes() for file in served}


def _secured(response: Response) -> Response:
    response.headers.update(SECURITY_HEADERS)
    return response


class LocalConsole:
    """A console on loopback, with a link that logs in. It is the only front end, so it calls no tool."""

    def __init__(
        self, runtime: Runtime, settings: ConsoleSettings, port: int = 0, access_file: Path | None = None
    ) -> None:
        # A server needs a token. No one learns this one, and it is no instructor's.
        token = None if access_file else new_token()
        http = HttpSettings(address=f"127.0.0.1:{port}", token=token, access_file=access_file)
        self._server = HttpServer(runtime, http, [partial(ConsoleFrontEnd, settings=settings)])
        self.front_end = cast(ConsoleFrontEnd, self._server.front_ends[0])

    async def serve(self) -> None:
        """Print the link, and serve until a signal asks to stop."""
        person = Caller(_account_name(), tools=set())
        person.is_instructor = True

        def print_link(url: str) -> None:
            link = self.front_end.login_link(url, person)
            print(f"Open this link, which logs in once. Ctrl-C stops the console.\n\n  {link}\n", flush=True)

        await self._server.serve(print_link)


def _account_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user id may have no name
        return "instructor"
