"""What `serve` and `inspect` share: an address, authentication, and the HTTP server."""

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

from stepwell.extras import needs_extra

if TYPE_CHECKING:
    from stepwell.server.auth import Auth

Host = Annotated[str, typer.Option(help="Any but loopback needs authentication.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")]
AuthHook = Annotated[
    str | None, typer.Option(metavar="MODULE:FUNCTION", help="Says who sent a request.")
]

_KEY_VARIABLES = {"STEPWELL_API_KEYS": False, "STEPWELL_ADMIN_KEYS": True}


def authentication(hook: str | None, host: str) -> Auth | None:
    from stepwell.server import Identity, api_keys
    from stepwell.server.guard import is_loopback

    keys = {}
    for variable, sees_all in _KEY_VARIABLES.items():
        for entry in filter(None, map(str.strip, os.environ.get(variable, "").split(","))):
            name, _, key = entry.partition(":")
            if not name or not key or key in keys:
                raise ValueError(f"{variable} holds name:key,name:key, with no key twice.")
            keys[key] = Identity(name, sees_all)
    if hook is None and not keys and not is_loopback(host):
        raise ValueError(
            f"Listening on {host} needs authentication. Set STEPWELL_API_KEYS or "
            "STEPWELL_ADMIN_KEYS to name:key, or pass --auth."
        )
    if hook is None:
        return api_keys(keys) if keys else None
    if keys:
        raise ValueError("Use --auth or API keys in the environment, not both.")
    sys.path.insert(0, os.getcwd())
    try:
        return pkgutil.resolve_name(hook.replace(".py:", ":"))  # type: ignore[no-any-return]
    except AttributeError as error:
        raise ValueError(f"Cannot load --auth {hook}: {error}.") from None


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        raise OSError(f"{error.strerror}. Choose another --host or --port.") from None


def url_of(host: str, listener: socket.socket) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def run(app: Any, listener: socket.socket, greeting: str) -> None:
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
            if app.state.service is not None:
                await app.state.service.drain()
            await super().shutdown(sockets)

    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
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
