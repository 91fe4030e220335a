"""`stepwell serve`."""

from __future__ import annotations

import gc
import logging
import os
import pkgutil
import socket
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepwell.cli.project import Db, Drain, Running, Specs, load_graphs
from stepwell.cli.stores import open_store, plain_errors
from stepwell.extras import needs_extra

if TYPE_CHECKING:
    from stepwell.server.auth import Auth

Keep = Annotated[
    float, typer.Option(min=1, help="How long events, and runs without a thread, can be joined.")
]

_KEY_VARIABLES = {"STEPWELL_API_KEYS": False, "STEPWELL_ADMIN_KEYS": True}


def command(
    graphs: Specs = None,
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 2024,
    db: Db = "stepwell.db",
    auth: Annotated[
        str | None, typer.Option(metavar="MODULE:FUNCTION", help="Says who sent a request.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, typer.Option(help="A web origin whose pages may call. Repeatable.")
    ] = None,
    temporal: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Leave the runs to `stepwell worker`.")
    ] = None,
    max_running: Running = 2000,
    max_queued: Annotated[int, typer.Option(min=1, help="Unfinished runs in all.")] = 10_000,
    drain_seconds: Drain = 25,
    keep_seconds: Keep = 600,
) -> None:
    """Serve graphs over HTTP, in the protocol of LangGraph's clients.

    API keys go in STEPWELL_API_KEYS and STEPWELL_ADMIN_KEYS, as name:key,name:key.
    """
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    with plain_errors():
        from stepwell.server import Limits, create_app
        from stepwell.server.guard import is_loopback

        loaded, check = load_graphs(graphs), _authentication(auth)
        if check is None and not is_loopback(host):
            raise ValueError(
                f"Listening on {host} needs authentication. Set STEPWELL_API_KEYS=name:key, or "
                "pass --auth."
            )
        limits = Limits(
            running=max_running,
            queued=max_queued,
            drain_seconds=drain_seconds,
            keep_seconds=keep_seconds,
        )
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with (
            socket.create_server((host, port), family=family, backlog=4096) as listener,
            open_store(db, create=True) as saver,
        ):
            origins = allow_origin or ()
            app = create_app(
                loaded, saver, auth=check, allow_origins=origins, limits=limits, temporal=temporal
            )
            shown = f"[{host}]" if ":" in host else host
            url = f"http://{shown}:{listener.getsockname()[1]}"
            _run(app, listener, f"Serving {', '.join(loaded)} at {url}")


def _authentication(hook: str | None) -> Auth | None:
    from stepwell.server import Identity, api_keys

    keys = {}
    for variable, sees_all in _KEY_VARIABLES.items():
        for entry in filter(None, map(str.strip, os.environ.get(variable, "").split(","))):
            name, _, key = entry.partition(":")
            if not name or not key or key in keys:
                raise ValueError(f"{variable} holds name:key,name:key, with no key twice.")
            keys[key] = Identity(name, sees_all)
    if hook is None:
        return api_keys(keys) if keys else None
    if keys:
        raise ValueError("Use --auth or API keys in the environment, not both.")
    sys.path.insert(0, os.getcwd())
    try:
        return pkgutil.resolve_name(hook.replace(".py:", ":"))  # type: ignore[no-any-return]
    except AttributeError as error:
        raise ValueError(f"Cannot load --auth {hook}: {error}.") from None


def _run(app: Any, listener: socket.socket, greeting: str) -> None:
    with needs_extra("server"):
        import uvicorn

    class Server(uvicorn.Server):
        async def _serve(self, sockets: list[socket.socket] | None = None) -> None:
            # Entered here and not by uvicorn, which would bury a failure in a traceback.
            async with app.router.lifespan_context(app):
                # Collecting among all that has been imported would stall every request.
                gc.freeze()
                print(greeting, flush=True)
                await super()._serve(sockets)

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            # uvicorn waits for open streams, and those end only when their runs have drained.
            await app.state.service.drain()
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=3,
    )
    with suppress(KeyboardInterrupt):
        Server(config).run([listener])
