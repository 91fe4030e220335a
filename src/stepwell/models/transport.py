"""How the OpenAI client connects."""

import asyncio
import threading
from typing import Any

from stepwell.extras import needs_extra

with needs_extra("models"):
    import openai

_CONNECT_SECONDS = 10


def timeouts(seconds: float) -> openai.Timeout:
    """A host that is down should not hold up the fallbacks for as long as a model may think."""
    return openai.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS))


class PerLoopClient(openai.DefaultAsyncHttpxClient):
    """Keeps connections apart for each event loop.

    A connection belongs to the loop that opened it, while a model is usually made once and then
    used from several threads' loops, or from one `asyncio.run` after another.
    """

    def __init__(self) -> None:
        super().__init__()
        self._by_loop: dict[asyncio.AbstractEventLoop, Any] = {}
        self._by_loop_lock = threading.Lock()

    async def send(self, request: Any, **kwargs: Any) -> Any:
        loop = asyncio.get_running_loop()
        with self._by_loop_lock:
            if loop not in self._by_loop:
                alive = {key: value for key, value in self._by_loop.items() if not key.is_closed()}
                self._by_loop = {**alive, loop: openai.DefaultAsyncHttpxClient()}
            client = self._by_loop[loop]
        return await client.send(request, **kwargs)
