"""The ASGI application."""

import os
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import Lifespan

from stepwell.checkpoint import open_saver
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.errors import ConcurrencyError
from stepwell.graph.compiled import AnyGraph
from stepwell.inspector.inbox import Inbox
from stepwell.inspector.threads import Threads
from stepwell.server import page
from stepwell.server.auth import Auth
from stepwell.server.guard import Guard, refusal
from stepwell.server.limits import Limits
from stepwell.server.routes import (
    assistants,
    crons,
    inspector,
    runs,
    states,
    steering,
    store,
    system,
    threads,
)
from stepwell.server.service import Service

_SHOWN_PROBLEMS = 5


def create_app(
    graphs: Mapping[str, AnyGraph],
    db: str | os.PathLike[str] | BaseCheckpointSaver = "stepwell.db",
    *,
    auth: Auth | None = None,
    allow_origins: Collection[str] = (),
    limits: Limits | None = None,
    temporal: str | None = None,
) -> FastAPI:
    """Serve `graphs`, each under its name. An app that mounts this one must run its lifespan."""
    if "*" in allow_origins:
        raise ValueError("Name each origin to allow, as in http://localhost:3000, and not '*'.")
    saver = db if isinstance(db, BaseCheckpointSaver) else open_saver(db)
    service = Service(graphs, saver, limits or Limits(), temporal)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        try:
            async with service.running():
                yield
        finally:
            if saver is not db:
                saver.close()

    modules = runs, crons, threads, states, assistants, store, system, steering
    app = _app(saver, service, [module.router for module in modules], lifespan)
    origins = [origin.rstrip("/") for origin in allow_origins]
    app.add_middleware(Guard, service=service, auth=auth, origins=origins)
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_credentials=True,
            expose_headers=["Content-Location", "Location"],
        )
    return app


def create_viewer(saver: BaseCheckpointSaver, *, auth: Auth | None = None) -> FastAPI:
    """The inspector alone, on any saver. It has no route that writes."""
    app = _app(saver, None, [])
    app.add_middleware(Guard, service=None, auth=auth, origins=())
    return app


def _app(
    saver: BaseCheckpointSaver,
    service: Service | None,
    routers: list[APIRouter],
    lifespan: Lifespan[FastAPI] | None = None,
) -> FastAPI:
    app = FastAPI(
        title="Stepwell",
        version=version("stepwell"),
        lifespan=lifespan,
        # These pages would load scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={
            RequestValidationError: _invalid,
            HTTPException: _unrouted,
            ConcurrencyError: _conflict,
        },
    )
    app.state.saver, app.state.service = saver, service
    app.state.threads, app.state.inbox = Threads(saver), Inbox(saver)
    for router in (*routers, inspector.router):
        app.include_router(router)
    page.add_to(app)
    return app


async def _invalid(_: Request, error: RequestValidationError) -> Response:
    """Unlike FastAPI's own answer, this does not quote the input, which may hold a secret."""

    def said(problem: Any) -> str:
        is_unknown = problem["type"] == "extra_forbidden"
        cause = "this server does not support it" if is_unknown else problem["msg"]
        return f"{'.'.join(map(str, problem['loc']))}: {cause}"

    return refusal(422, "; ".join(map(said, error.errors()[:_SHOWN_PROBLEMS])))


async def _unrouted(_: Request, error: HTTPException) -> Response:
    is_missing = error.status_code == 404
    message = "This server has no such endpoint; see /openapi.json." if is_missing else error.detail
    return refusal(error.status_code, message, error.headers)


async def _conflict(_: Request, error: ConcurrencyError) -> Response:
    return refusal(409, str(error))
