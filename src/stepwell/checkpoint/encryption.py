"""Encryption at rest.

A record is encrypted with AES-GCM under a random nonce. Each
thread has a key of its own, derived from the user's, so the limit of 2**32 random nonces a key is
out of reach. The namespace and the seq are authenticated, so a record cannot be moved.

A value of a thread's metadata is encrypted with AES-SIV. That gives equal values equal
ciphertexts, which lets an index find them.
"""

from __future__ import annotations

import heapq
import hmac
import os
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from copy import copy
from functools import lru_cache
from itertools import product
from typing import Any

from msgspec.json import decode
from msgspec.structs import replace

from stepwell.checkpoint.backend import Append, Backend, Claim, Query, Row, ThreadRow, label
from stepwell.extras import needs_extra

with needs_extra("encryption"):
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESSIV

_NONCE_BYTES = 12
_FROM_URL_SAFE = str.maketrans("-_", "+/")


class Key:
    def __init__(self, given: bytes | str) -> None:
        try:
            if isinstance(given, str):
                given = b64decode(given.strip().translate(_FROM_URL_SAFE), validate=True)
        except ValueError:
            given = b""
        if not isinstance(given, bytes) or len(given) != 32:
            raise ValueError(
                "An encryption key is 32 random bytes, or those in base64. Make one with: "
                "openssl rand -base64 32"
            )
        self._secret = given
        self.id = self._derive("id")[:4]
        self._labels = AESSIV(self._derive("metadata"))
        self._tag = f"encrypted:{self.id.hex()}:"
        self._cipher = lru_cache(1024)(lambda thread: AESGCM(self._derive(f"thread {thread}")[:32]))

    def _derive(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, purpose.encode(), "sha512")

    def seal(self, thread_id: str, ns: str, seq: int, body: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher(thread_id).encrypt(nonce, body, f"{seq} {ns}".encode())

    def open(self, thread_id: str, ns: str, seq: int, sealed: bytes) -> bytes:
        nonce, text = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
        try:
            return self._cipher(thread_id).decrypt(nonce, text, f"{seq} {ns}".encode())
        except InvalidTag:
            raise ValueError("it was altered, or moved here from another place") from None

    def seal_value(self, name: str, value: object) -> str:
        sealed = self._labels.encrypt(label(name, value).encode(), None)
        return self._tag + b64encode(sealed).decode()

    def open_value(self, value: Any) -> Any:
        """What this key did not encrypt is returned as it is."""
        if type(value) is not str or not value.startswith(self._tag):
            return value
        try:
            return decode(self._labels.decrypt(b64decode(value[len(self._tag) :]), None))[1]
        except (InvalidTag, ValueError):
            return value


class SealedMetadata:
    """A back end that stores the values of threads' metadata under the first of `keys`."""

    def __init__(self, backend: Backend, keys: Sequence[Key | None]) -> None:
        self._backend, self._keys = backend, keys

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def _sealed(self, metadata: Mapping[str, Any]) -> dict[str, Any]:
        return {name: _under(self._keys[0], name, value) for name, value in metadata.items()}

    def _opened(self, thread: ThreadRow) -> ThreadRow:
        for key in filter(None, self._keys):
            thread.metadata = {name: key.open_value(v) for name, v in thread.metadata.items()}
        return thread

    def claim(self, claims: Sequence[Claim]) -> list[ThreadRow]:
        return list(map(self._opened, self._backend.claim(claims)))

    def append(self, appends: Sequence[Append]) -> list[bool]:
        sealed = list(appends)
        for index, append in enumerate(appends):
            if append.release is not None and append.release.metadata:
                release = copy(append.release)
                release.metadata = self._sealed(release.metadata)
                sealed[index] = replace(append, release=release)
        return self._backend.append(sealed)

    def thread(self, thread_id: str) -> ThreadRow | None:
        found = self._backend.thread(thread_id)
        return found and self._opened(found)

    def threads(self, query: Query) -> list[ThreadRow]:
        """During a rotation each value may be under any of the keys."""
        spellings = (
            [(name, _under(key, name, value)) for key in self._keys]
            for name, value in query.metadata.items()
        )
        pages = [
            self._backend.threads(replace(query, metadata=dict(m))) for m in product(*spellings)
        ]
        found = heapq.merge(*pages, key=query.position, reverse=query.order == "updated_at")
        return list(map(self._opened, found))[: query.limit]

    def rewrite(
        self, claim: Claim, rows: Sequence[Row], sealed: int, metadata: Mapping[str, Any]
    ) -> bool:
        return self._backend.rewrite(claim, rows, sealed, self._sealed(metadata))


def _under(key: Key | None, name: str, value: object) -> object:
    return value if key is None else key.seal_value(name, value)
