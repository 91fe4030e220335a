"""Calling a user's async function from blocking code."""

import asyncio
import os
import threading
from collections.abc import Awaitable
from functools import cache
from typing import TypeVar

T = TypeVar("T")


def wait_for(awaitable: Awaitable[T]) -> T:
    """Block until `awaitable` is done. Safe on a thread that is running an event loop."""

    async def result() -> T:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(result(), _loop(os.getpid())).result()


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One lasting loop a process, since async clients tie their sockets to the loop they ran on."""
    loop = asyncio.SelectorEventLoop()
    threading.Thread(target=loop.run_forever, name="stepwell-loop", daemon=True).start()
    return loop
