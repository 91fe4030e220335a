"""`stepwell serve`."""

from __future__ import annotations

from typing import Annotated

import typer

from stepwell.cli.listening import AuthHook, Host, Port, authentication, listen, run, url_of
from stepwell.cli.project import Db, Drain, Running, Specs, load_graphs
from stepwell.cli.stores import open_store

Keep = Annotated[
    float, typer.Option(min=1, help="How long events, and runs without a thread, can be joined.")
]


def command(
    graphs: Specs = None,
    host: Host = "127.0.0.1",
    port: Port = 2024,
    db: Db = "stepwell.db",
    auth: AuthHook = None,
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
    """Serve graphs over HTTP, in the protocol of LangGraph's clients, with the inspector.

    API keys go in STEPWELL_API_KEYS and STEPWELL_ADMIN_KEYS, as name:key,name:key.
    """
    from stepwell.server import Limits, create_app

    loaded = load_graphs(graphs)
    check = authentication(auth, host)
    limits = Limits(
        running=max_running,
        queued=max_queued,
        drain_seconds=drain_seconds,
        keep_seconds=keep_seconds,
    )
    with listen(host, port) as listener, open_store(db, create=True) as saver:
        origins = allow_origin or ()
        app = create_app(
            loaded, saver, auth=check, allow_origins=origins, limits=limits, temporal=temporal
        )
        url = url_of(host, listener)
        greeting = f"Serving {', '.join(loaded)} at {url}\nThe inspector is at {url}/inspector/"
        run(app, listener, greeting)
