"""The ASGI application: routes, guards, limits, and errors in LibreTranslate's shape."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib import resources
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from nmt.errors import NmtError
from nmt.serving.access import Access
from nmt.serving.api import Api
from nmt.serving.fields import Fields, read_fields

log = logging.getLogger(__name__)

Handler = Callable[[Fields], Awaitable[Any]]

_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
# The browser itself then holds the page to this server, and refuses to parse any string as HTML.
_PAGE_POLICY = (
    "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)


@dataclass(frozen=True)
class Limits:
    characters: int  # in one request
    requests: int  # that wait or run at one time


def create_app(api: Api, access: Access, limits: Limits) -> ASGIApp:
    gate = _Gate(access, limits)
    handlers: list[Handler] = [api.translate, api.detect, api.generate, api.sentences, api.attention]
    facts = {
        "/languages": api.languages(),
        "/models": api.models(),
        "/frontend/settings": api.settings(limits.characters, bool(access.api_key)),
        "/health": {"status": "ok"},
    }
    routes = [
        *(gate.route(f"/{handler.__name__}", handler) for handler in handlers),
        # Some clients post to /languages, as early LibreTranslate allowed.
        *(_constant(path, JSONResponse(value), ["GET", "POST"]) for path, value in facts.items()),
        *(_constant(path, _page_file(*file), ["GET"]) for path, file in _PAGE_FILES.items()),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _on_refusal})
    # Any origin that `check_caller` lets through may read the answers. No cookie is involved.
    shared = CORSMiddleware(app, allow_origins=["*"], allow_methods=["GET", "POST"], allow_headers=["*"])

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            access.check_caller(Headers(scope=scope))
        except HTTPException as refusal:
            await _error(refusal.status_code, refusal.detail)(scope, receive, send)
        else:
            await shared(scope, receive, send)

    return guarded


class _Gate:
    """What all the routes that take text have in common."""

    def __init__(self, access: Access, limits: Limits) -> None:
        self._access, self._limits, self._admitted = access, limits, 0

    def route(self, path: str, handler: Handler) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                return JSONResponse(await self._answer(request, handler))
            except HTTPException:
                raise
            except NmtError as error:
                return _error(400, str(error))
            except ClientDisconnect:
                return Response(status_code=400)
            except Exception as error:  # its message may quote the user's text, so only its place is logged
                place = "".join(traceback.format_tb(error.__traceback__))
                log.error(f"A request to {path} failed with {type(error).__name__}:\n{place}")
                return _error(500, f"The server failed with {type(error).__name__}. Its log says where.")

        return Route(path, endpoint, methods=["POST"])

    async def _answer(self, request: Request, handler: Handler) -> Any:
        fields = await read_fields(request, self._limits.characters)
        self._access.check_key(fields.values.get("api_key"))
        if self._admitted >= self._limits.requests:
            busy = f"The server is busy: its queue holds {self._limits.requests:,} requests. Try again shortly."
            raise HTTPException(503, busy, {"Retry-After": "1"})
        self._admitted += 1
        # Once the body is read, all that can still be received is that the client has gone. Its work is then dropped.
        answer, departure = asyncio.ensure_future(handler(fields)), asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([answer, departure], return_when=asyncio.FIRST_COMPLETED)
            if not answer.done():
                raise ClientDisconnect
            return answer.result()
        finally:
            self._admitted -= 1
            answer.cancel()
            departure.cancel()


def _constant(path: str, response: Response, methods: list[str]) -> Route:
    async def endpoint(request: Request) -> Response:
        return Response(response.body, headers=response.headers)  # middleware adds to the headers of each

    return Route(path, endpoint, methods=methods)


def _page_file(name: str, media_type: str) -> Response:
    content = (resources.files("nmt.serving") / "page" / name).read_bytes()
    headers = {"Content-Security-Policy": _PAGE_POLICY, "X-Content-Type-Options": "nosniff"}
    return Response(content, headers=headers, media_type=media_type)


async def _on_refusal(request: Request, refusal: Exception) -> Response:
    assert isinstance(refusal, HTTPException)
    hint = ". POST text to /translate or /generate." if refusal.status_code in (404, 405) else ""
    response = _error(refusal.status_code, refusal.detail + hint)
    response.headers.update(refusal.headers or {})
    return response


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)
