"""`stepwell worker`."""

from __future__ import annotations

import signal
from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli.options import Db
from stepwell.cli.project import Drain, Running, Specs, load_graphs
from stepwell.cli.stores import open_store

if TYPE_CHECKING:
    from stepwell.server.service import Service


def command(
    temporal: Annotated[str, typer.Option(metavar="ADDRESS", help="Temporal's host:port.")],
    db: Db,
    graphs: Specs = None,
    max_running: Running = 200,
    drain_seconds: Drain = 25,
    metrics: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where to show Prometheus metrics.")
    ] = None,
) -> None:
    """Execute the runs of `stepwell serve --temporal`. Give it the same graphs and database."""
    import asyncio
    import logging

    from stepwell.server import Limits
    from stepwell.server.service import Service

    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    loaded, limits = load_graphs(graphs), Limits(running=max_running, drain_seconds=drain_seconds)
    with open_store(db, create=True) as saver:
        service = Service(loaded, saver, limits, temporal, is_worker=True)
        if metrics is not None:
            from prometheus_client import start_http_server

            host, _, port = metrics.rpartition(":")
            start_http_server(int(port), host or "127.0.0.1", service.metrics.registry)
        asyncio.run(_work(service))


async def _work(service: Service) -> None:
    import asyncio

    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with service.running():
        print(f"Executing runs of {', '.join(service.graphs)}", flush=True)
        await stopping.wait()
