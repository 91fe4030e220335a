"""Records to the rows that a back end stores, and back.

A row's body is the record's JSON or, if it is encrypted, a mark, a key's id and the ciphertext.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import msgspec
from xxhash import xxh3_64_intdigest

from stepwell.checkpoint.backend import Backend, Row
from stepwell.errors import CorruptRecordError, StorageError
from stepwell.journal import records
from stepwell.journal.records import Checkpoint, Record

if TYPE_CHECKING:
    from stepwell.checkpoint.encryption import Key

Keys: TypeAlias = bytes | str | Sequence[bytes | str | None] | None
"""A key, or several of which the first is written with. `None` stands for no encryption."""

_MARK = b"\1"
_HEADER_BYTES = 5
_CHECKSUM_BITS = 0xFFFFFFFF


class EncryptionKeyError(StorageError):
    """A record is not under any of the keys that the saver was given."""


class RowCodec:
    def __init__(self, given: Keys = None) -> None:
        keys: list[Key | None] = [None]
        if given is not None:
            from stepwell.checkpoint.encryption import Key

            several: Sequence[Any] = given if isinstance(given, list | tuple) and given else [given]
            keys = [None if one is None else Key(one) for one in several]
        self._keys = {b"" if key is None else _MARK + key.id: key for key in keys}
        self._header, self._key = next(iter(self._keys.items()))

    def guard(self, backend: Backend) -> Backend:
        """The back end, with the metadata of its threads encrypted if its records are."""
        if not any(self._keys):
            return backend
        from stepwell.checkpoint.encryption import SealedMetadata

        return cast(Backend, SealedMetadata(backend, list(self._keys.values())))

    def row(self, thread_id: str, ns: str, seq: int, record: Record) -> Row:
        body = records.encode(record)
        if len(body) > records.MAX_RECORD_BYTES:
            raise records.too_large(record, len(body))
        if self._key is not None:
            body = self._header + self._key.seal(thread_id, ns, seq, body)
        checksum = xxh3_64_intdigest(body) & _CHECKSUM_BITS
        if type(record) is Checkpoint:
            return Row(seq, ns, True, checksum, body, not record.changes)
        return Row(seq, ns, False, checksum, body)

    def record(self, thread_id: str, row: Row) -> Any:
        return self.decoded(
            thread_id, row.ns, row.seq, row.checksum, row.body, records.decode_whole
        )

    def decoded(
        self,
        thread_id: str,
        ns: str,
        seq: int,
        checksum: int,
        body: bytes,
        decode: Callable[[bytes], Any],
    ) -> Any:
        try:
            if xxh3_64_intdigest(body) & _CHECKSUM_BITS != checksum:
                raise ValueError("its checksum does not match")
            if self._key is not None or body[0] == _MARK[0]:
                body = self._opened(thread_id, ns, seq, body)
            try:
                return decode(body)
            except msgspec.ValidationError:
                # This names the cause if it is a newer format.
                records.decode(body)
                raise
        except (msgspec.DecodeError, ValueError, TypeError, IndexError, RecursionError) as error:
            raise CorruptRecordError(
                f"Record {seq} of thread {thread_id!r} is corrupt: {error}. Restore the store "
                "from a backup, or go on from an earlier checkpoint."
            ) from error

    def _opened(self, thread_id: str, ns: str, seq: int, body: bytes) -> bytes:
        header = body[:_HEADER_BYTES] if body[:1] == _MARK else b""
        if header not in self._keys:
            raise self._no_key(thread_id, header)
        key = self._keys[header]
        return body if key is None else key.open(thread_id, ns, seq, body[_HEADER_BYTES:])

    def _no_key(self, thread_id: str, header: bytes) -> EncryptionKeyError:
        if not header:
            return EncryptionKeyError(
                f"Thread {thread_id!r} has records that are not encrypted. To read them, pass "
                "encryption_key=[key, None], and call reencrypt() to encrypt them."
            )
        given = ", ".join(known[1:].hex() for known in self._keys if known) or "no key"
        return EncryptionKeyError(
            f"Thread {thread_id!r} is encrypted with the key whose id is {header[1:].hex()}, but "
            f"this saver was given {given}. Pass the right key as encryption_key."
        )
