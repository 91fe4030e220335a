"""Events on their way from a worker to any API replica, through PostgreSQL, in batches."""

import asyncio

from stepwell.server.database import Database
from stepwell.server.errors import log
from stepwell.server.streams import Channel, Event, Streams

_PAUSE_SECONDS, _BACKLOG_BYTES, _PAGE = 0.025, 4 * 2**20, 200
_WRITE = """INSERT INTO stepwell_api_events (run_id, id, name, data)
    SELECT * FROM unnest(?::text[], ?::bigint[], ?::text[], ?::bytea[]) ON CONFLICT DO NOTHING"""
_READ = f"""SELECT run_id, id, name, data FROM unnest(?::text[], ?::bigint[]) AS seen (run, last),
    LATERAL (SELECT * FROM stepwell_api_events WHERE run_id = run AND id > last
        ORDER BY id LIMIT {_PAGE}) AS page ORDER BY id"""


class Relay(Streams):
    """One query reads for all of a replica's clients. Unlike LISTEN, that passes any pooler."""

    def __init__(self, database: Database) -> None:
        super().__init__()
        self._database = database
        self._backlog: list[tuple[str, int, str, bytes]] = []
        self._backlog_bytes = 0
        self._writing = asyncio.Lock()

    async def publish(self, run_id: str, event: Event) -> None:
        sealed = self._database.seal(run_id, event.data.decode())
        self._backlog.append((run_id, event.id, event.name, sealed))
        self._backlog_bytes += len(sealed)
        if self._backlog_bytes > _BACKLOG_BYTES:
            await self.flush()

    async def flush(self) -> None:
        async with self._writing:
            if batch := self._backlog[:]:
                await self._database.rows(_WRITE, *map(list, zip(*batch, strict=True)))
                del self._backlog[: len(batch)]
                self._backlog_bytes -= sum(len(row[3]) for row in batch)

    async def _read(self, channels: dict[str, Channel]) -> int:
        seen = [channel.last_id for channel in channels.values()]
        rows = await self._database.rows(_READ, list(channels), seen)
        for run_id, event_id, name, sealed in rows:
            data = self._database.unseal(run_id, sealed).encode()
            channels[run_id].add(Event(event_id, name, data))
        return len(rows)

    async def catch_up(self, run_id: str) -> None:
        while await self._read({run_id: self.channels[run_id]}) == _PAGE:
            pass

    def _keeps(self, channel: Channel) -> bool:
        return False

    async def forget(self, before: float) -> None:
        await self._database.rows(
            "DELETE FROM stepwell_api_events WHERE at < to_timestamp(?)", before
        )

    async def pump(self) -> None:
        while True:
            await asyncio.sleep(_PAUSE_SECONDS)
            try:
                await self.flush()
                if self.channels:
                    await self._read(dict(self.channels))
            except Exception:
                log.exception("Could not relay events")
                await asyncio.sleep(1)
