"""Health, readiness and metrics."""

import asyncio

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from stepwell.server import tables
from stepwell.server.errors import RefusedError, log
from stepwell.server.routes.common import Call, Json, new_router
from stepwell.server.service import Service

router = new_router("system")

_PROBE_SECONDS = 3


@router.get("/ok")
async def health() -> Response:
    """The process is alive. This needs no key."""
    return Json({"ok": True})


@router.get("/ready")
async def readiness(request: Request) -> Response:
    """It can take runs: its database answers, and Temporal if it has one. This needs no key."""
    service: Service = request.app.state.service
    if not service.is_ready:
        raise RefusedError(503, "The server is starting or stopping.")
    try:
        # Shielded, since cancelling a query would wait for as long as the query does.
        checks = asyncio.gather(service.database.rows("SELECT 1"), service.dispatcher.check())
        await asyncio.wait_for(asyncio.shield(checks), _PROBE_SECONDS)
    except Exception as error:
        log.warning("Not ready: %r", error)
        raise RefusedError(503, "The database or the queue does not answer.") from None
    return Json({"ok": True})


@router.get("/info")
async def info(call: Call) -> Response:
    flags = {"assistants": True, "crons": True, "strict_resume": True}
    return Json({"server": "stepwell", "version": call.request.app.version, "flags": flags})


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(call: Call) -> Response:
    call.service.metrics.unfinished.set(await call.database.read(tables.count_active))
    return Response(generate_latest(call.service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
