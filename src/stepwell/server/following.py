"""Following a run from outside: its events, and its end."""

import json
import time
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing

from stepwell.server import tables
from stepwell.server.errors import RefusedError
from stepwell.server.service import Service
from stepwell.server.streams import ATTEMPT, END, Event
from stepwell.server.tables import Run
from stepwell.server.wire import encode

_QUIET_SECONDS = 5
_STOPPING = "The server is stopping. The run is stored and will go on; join it again."


async def _batches(service: Service, run: Run, last_id: int) -> AsyncGenerator[list[Event], None]:
    """The last batch ends with the run's end. An empty one says that all has been quiet."""
    streams = service.streams
    with streams.reading(run.run_id) as channel:
        is_quiet = run.is_over or run.attempt > 0
        while last_id != END:
            if is_quiet and channel.last_id != END:
                # The last event is lost if it has expired, or if its worker died just then.
                now = await service.database.read(lambda sql: tables.run(sql, run.run_id))
                if now is None or now.is_over:
                    await streams.catch_up(run.run_id)
                    events = channel.after(last_id)
                    yield events if channel.last_id == END else [*events, _end(service, run, now)]
                    return
            if events := channel.after(last_id):
                last_id, is_quiet = events[-1].id, False
                yield events
            elif streams.is_closed:
                raise RefusedError(503, _STOPPING)
            else:
                began = time.monotonic()
                await channel.changed(_QUIET_SECONDS)
                if is_quiet := time.monotonic() - began > _QUIET_SECONDS / 2:
                    yield []


def _end(service: Service, run: Run, now: Run | None) -> Event:
    error = service.database.unseal(run.run_id, now.error).encode() if now and now.error else b""
    return Event(END, now.status if now else "interrupted", error)


async def end_of(service: Service, run: Run) -> Event:
    async with aclosing(_batches(service, run, END - 1)) as batches:
        return [events async for events in batches if events][-1][-1]


async def result_of(service: Service, run: Run) -> bytes:
    end = await end_of(service, run)
    if end.name != "error":
        return end.data or await service.output(run)
    error = json.loads(end.data)
    if error["error"] == "UnknownInterruptError":
        raise RefusedError(409, error["message"])
    return encode({"__error__": error})


def _frame(name: str, data: bytes, event_id: int | None = None) -> bytes:
    # A node's name may be any text, and becomes part of the name of a subgraph's event.
    line = name.replace("\n", " ").replace("\r", " ").encode()
    ending = b"\n" if event_id is None else b"id: %d\n\n" % event_id
    return b"event: %b\ndata: %b\n%b" % (line, data, ending)


async def frames(
    service: Service, run: Run, last_id: int, modes: Collection[str] = ()
) -> AsyncGenerator[bytes, None]:
    """Server-sent events. With `modes`, only those of these stream modes."""
    wanted = {"metadata", *(mode.removesuffix("-tuple") for mode in modes)}
    try:
        async with aclosing(_batches(service, run, last_id)) as batches:
            async for events in batches:
                parts = []
                for event in events:
                    if event.id == END:
                        parts += [_frame("error", event.data)] if event.name == "error" else []
                        continue
                    if event.id != last_id + 1 and event.id % ATTEMPT != 1:
                        parts.append(_frame("gap", encode({"run_id": run.run_id})))
                    last_id = event.id
                    if not modes or event.name.partition("|")[0].partition("/")[0] in wanted:
                        parts.append(_frame(event.name, event.data, event.id))
                if parts or not events:
                    yield b"".join(parts) or b": heartbeat\n\n"
    except RefusedError as refusal:
        yield _frame("error", encode({"error": "ServerStopping", "message": str(refusal)}))
