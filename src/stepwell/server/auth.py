"""Who is calling."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from starlette.requests import Request

_SHORTEST_KEY = 16


@dataclass(frozen=True)
class Identity:
    """`name` is recorded as the actor, and owns what the caller creates."""

    name: str
    sees_all: bool = False
    """It may also read and act on what others own."""

    def sees(self, owner: str) -> bool:
        return self.sees_all or owner == self.name


ANYONE = Identity("", sees_all=True)
"""The caller of a server that has no authentication."""

Verdict: TypeAlias = Identity | str | None
Auth: TypeAlias = Callable[[Request], Verdict | Awaitable[Verdict]]


def api_keys(keys: Mapping[str, Identity | str]) -> Auth:
    """Admit callers who send one of `keys` as `X-Api-Key` or as a bearer token."""
    if not keys or any(len(key) < _SHORTEST_KEY for key in keys):
        raise ValueError(
            f"An API key has at least {_SHORTEST_KEY} characters. Make one with: "
            "openssl rand -hex 24"
        )
    # The time that a look-up by digest takes tells nothing about a key.
    known = {hashlib.sha256(key.encode()).digest(): who for key, who in keys.items()}

    async def check(request: Request) -> Verdict:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        given = (token if scheme.lower() == "bearer" else "", request.headers.get("x-api-key", ""))
        found = (known.get(hashlib.sha256(key.encode()).digest()) for key in given)
        return next(filter(None, found), None)

    return check
