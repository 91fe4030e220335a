"""Namespaces and values as the caches outside the process hold them."""

from functools import lru_cache
from json import dumps

from stepwell.cache.base import Namespace

FORMAT = 1


@lru_cache(maxsize=1024)
def namespace_text(namespace: Namespace) -> str:
    """Text that differs for any two namespaces, and of which none begins another."""
    return dumps(namespace, separators=(",", ":"))


def checked(value: bytes) -> bytes:
    if not isinstance(value, bytes):
        raise TypeError(f"This cache holds bytes, not {type(value).__name__}. Encode the value.")
    return value
