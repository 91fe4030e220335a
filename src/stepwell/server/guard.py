"""What every request passes before a route sees it: where it is from, who sent it, its size."""

import inspect
import ipaddress
from collections.abc import Collection
from typing import Any

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepwell.server.auth import ANYONE, Auth, Identity
from stepwell.server.errors import RefusedError, is_outage, log
from stepwell.server.limits import Limits
from stepwell.server.page import is_page
from stepwell.server.service import Service

_PROBES = ("/ok", "/ready")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def refusal(status: int, message: str, headers: Any = None) -> JSONResponse:
    """Python's client shows `message`; `detail` is where FastAPI's users look."""
    text = message.encode(errors="replace").decode()
    return JSONResponse({"detail": text, "message": text}, status, headers)


class Guard:
    """A viewer, which runs nothing, has no `service`."""

    def __init__(
        self, app: ASGIApp, service: Service | None, auth: Auth | None, origins: Collection[str]
    ) -> None:
        self._app, self._service, self._auth, self._origins = app, service, auth, origins
        self._limits = service.limits if service else Limits(body_bytes=0)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        status = 0

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, await self._admit(Request(scope, receive)), watched)
        except ClientDisconnect:
            return
        except Exception as error:
            if status:
                raise
            await _answer(error)(scope, receive, watched)
        if self._service and (route := getattr(scope.get("route"), "path", None)):
            method = scope["method"] if status != 405 else "other"
            self._service.metrics.requests.labels(method, route, status).inc()

    async def _admit(self, request: Request) -> Receive:
        scope = request.scope
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if path in _PROBES:
            return request.receive
        self._check_source(request)
        if is_page(path):
            # It holds no data, and is what asks for the key.
            return request.receive
        scope["stepwell.identity"] = await self._identify(request)
        if self._service and not self._service.is_ready:
            raise RefusedError(503, "The server is stopping, or its lifespan has not been started.")
        unread = [{"type": "http.request", "body": await self._body(request)}]

        async def replay() -> Message:
            return unread.pop() if unread else await request.receive()

        return replay

    def _check_source(self, request: Request) -> None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if self._auth is None:
            # Another name for this address is how a web page reaches it by DNS rebinding.
            name = host if host.endswith("]") else host.rsplit(":", 1)[0]
            if not is_loopback(name) or (request.client and not is_loopback(request.client.host)):
                raise RefusedError(403, "Without authentication, only localhost is served.")
        if (
            origin is not None
            and origin not in self._origins
            and origin.partition("://")[2] != host
        ):
            raise RefusedError(403, f"Pages of {origin} are not served. See --allow-origin.")

    async def _identify(self, request: Request) -> Identity:
        if self._auth is None:
            return ANYONE
        # With no way to receive, a hook cannot use up the body.
        bare = Request(request.scope)
        is_async = inspect.iscoroutinefunction(self._auth)
        verdict: Any = self._auth(bare) if is_async else await run_in_threadpool(self._auth, bare)
        verdict = await verdict if inspect.isawaitable(verdict) else verdict
        who = Identity(verdict) if isinstance(verdict, str) else verdict
        if not isinstance(who, Identity) or not who.name:
            raise RefusedError(401, "Send a valid key as X-Api-Key or as a bearer token.")
        return who

    async def _body(self, request: Request) -> bytes:
        limits, parts, size = self._limits, [], 0
        declared = int(request.headers.get("content-length", 0))
        if declared <= limits.body_bytes:
            async for part in request.stream():
                parts.append(part)
                if (size := size + len(part)) > limits.body_bytes:
                    break
        if max(size, declared) > limits.body_bytes:
            raise RefusedError(413, f"The body is over the limit of {limits.body_bytes:,} bytes.")
        if body := b"".join(parts):
            _check_json(body, limits.nesting)
        return body


def _check_json(body: bytes, nesting: int) -> None:
    too_deep = RefusedError(422, f"The body is nested deeper than the limit of {nesting} levels.")
    try:
        level = [msgspec.json.decode(body)]
    except RecursionError:
        raise too_deep from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise RefusedError(422, f"The body is not JSON in UTF-8: {error}.") from None
    for _ in range(nesting + 1):
        if not (level := [one for one in level if type(one) in (dict, list)]):
            return
        level = [item for one in level for item in (one.values() if type(one) is dict else one)]
    raise too_deep


def _answer(error: Exception) -> JSONResponse:
    if isinstance(error, RefusedError):
        return refusal(error.status, str(error))
    if isinstance(error, HTTPException):
        return refusal(error.status_code, str(error.detail), error.headers)
    log.error("A request failed", exc_info=error)
    if is_outage(error):
        return refusal(503, "The database cannot be used now. The server's log has the cause.")
    return refusal(500, "The server failed. Its log has the cause.")
