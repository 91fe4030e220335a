"""The events of runs, kept in memory for those who listen now or rejoin later."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from typing import NamedTuple

ATTEMPT = 10**9
"""The ids of an attempt's events count up from its number times this."""
END = 2**62
"""The id of a run's last event."""

_RUN_BYTES, _FINISHED_BYTES = 16 * 2**20, 64 * 2**20
_CHANNEL_OVERHEAD, _EVENT_OVERHEAD = 1200, 200


class Event(NamedTuple):
    id: int
    name: str
    data: bytes


class Channel:
    """The newest events of one run. A slow reader misses old ones, and never holds up the run."""

    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.size, self.last_id, self.readers = _CHANNEL_OVERHEAD, 0, 0
        self.ended_at = 0.0
        self._waiters: list[asyncio.Future[None]] = []

    def add(self, event: Event) -> None:
        if event.id <= self.last_id:
            return
        self.events.append(event)
        self.last_id = event.id
        self.size += len(event.data) + _EVENT_OVERHEAD
        while self.size > _RUN_BYTES and len(self.events) > 2:
            self.size -= len(self.events.popleft().data) + _EVENT_OVERHEAD
        self.wake()

    def wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    def after(self, last_id: int) -> list[Event]:
        return list(takewhile(lambda event: event.id > last_id, reversed(self.events)))[::-1]

    async def changed(self, seconds: float) -> None:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await waiter
        finally:
            self._waiters.remove(waiter)


class Streams:
    def __init__(self) -> None:
        self.channels: dict[str, Channel] = {}
        self.is_closed = False
        self._finished: OrderedDict[str, Channel] = OrderedDict()
        self._finished_bytes = 0

    def _channel(self, run_id: str) -> Channel:
        if (channel := self.channels.get(run_id)) is None:
            channel = self.channels[run_id] = Channel()
        return channel

    async def publish(self, run_id: str, event: Event) -> None:
        channel = self._channel(run_id)
        if channel.ended_at:
            return
        channel.add(event)
        if event.id == END:
            channel.ended_at = time.time()
            self._finished[run_id] = channel
            self._finished_bytes += channel.size
            self._drop(before=0)

    async def flush(self) -> None:
        """Return once every reader can see what has been published."""

    async def catch_up(self, run_id: str) -> None:
        """Bring a channel that is being read up to date."""

    @contextmanager
    def reading(self, run_id: str) -> Iterator[Channel]:
        channel = self._channel(run_id)
        channel.readers += 1
        try:
            yield channel
        finally:
            channel.readers -= 1
            if not channel.readers and not self._keeps(channel):
                self.channels.pop(run_id, None)

    def _keeps(self, channel: Channel) -> bool:
        return bool(channel.events)

    async def forget(self, before: float) -> None:
        self._drop(before)

    def _drop(self, before: float) -> None:
        while self._finished:
            run_id, oldest = next(iter(self._finished.items()))
            if oldest.ended_at >= before and self._finished_bytes <= _FINISHED_BYTES:
                return
            self._finished_bytes -= oldest.size
            del self._finished[run_id]
            self.channels.pop(run_id, None)

    def close(self) -> None:
        self.is_closed = True
        for channel in self.channels.values():
            channel.wake()
