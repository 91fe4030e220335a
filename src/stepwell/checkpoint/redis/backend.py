"""The storage primitives on Redis. Each is one call of `journal.lua`, and safe to repeat."""

from __future__ import annotations

import hashlib
import logging
import struct
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.resources import files
from typing import Any

import msgspec

from stepwell.checkpoint import remote
from stepwell.checkpoint.backend import (
    LEASE_SECONDS,
    Append,
    Backend,
    Claim,
    Query,
    Row,
    ThreadRow,
    label,
    new_epoch,
)
from stepwell.connections.redis import RedisDatabase
from stepwell.errors import CorruptRecordError
from stepwell.extras import needs_extra
from stepwell.journal.records import FORMAT, check_format

with needs_extra("redis"):
    from redis.exceptions import NoScriptError, ResponseError

_SCRIPT = files(__package__).joinpath("journal.lua").read_bytes()
_SHA = hashlib.sha1(_SCRIPT, usedforsecurity=False).hexdigest()
_HEADER = struct.Struct(">I?I")
_LOST = -1
_STRETCH = 1000


class _Packed(ThreadRow):
    labels: dict[str, str] | tuple[()] = ()
    """Lua packs an empty table as a list."""


_unpack = msgspec.msgpack.Decoder(_Packed).decode


class RedisBackend(Backend):
    blocking = True

    def __init__(
        self, database: RedisDatabase, prefix: str, ttl: float | None, refresh_on_read: bool
    ) -> None:
        self._server, self._prefix = database, prefix
        self._ttl, self._refresh_on_read = ttl or 0, refresh_on_read

    @cached_property
    def _database(self) -> RedisDatabase:
        key = f"{self._prefix}format"

        def open_store(client: Any) -> None:
            if (found := client.get(key)) is None:
                client.set(key, FORMAT, nx=True)
            check_format(int(found or FORMAT))
            _warn_if_forgetful(client)

        self._server.run(open_store)
        return self._server

    def setup(self) -> None:
        _ = self._database

    def _call(self, verb: str, given: object, *binary: bytes) -> Any:
        request = msgspec.msgpack.encode((verb, self._prefix, self._ttl, LEASE_SECONDS, given))

        def call(client: Any) -> Any:
            try:
                return client.execute_command("EVALSHA", _SHA, 0, request, *binary)
            except NoScriptError:
                return client.execute_command("EVAL", _SCRIPT, 0, request, *binary)

        return self._database.run(call)

    def claim(self, claims: Sequence[Claim]) -> list[ThreadRow]:
        return list(map(_thread, self._call("claim", claims)))

    def renew(self, claims: Sequence[Claim]) -> None:
        self._call("renew", claims)

    def append(self, appends: Sequence[Append]) -> list[bool]:
        items = [
            _about(append, append.rows, append.release.metadata if append.release else {})
            | {"release": append.release}
            for append in appends
        ]
        members = [_member(row) for append in appends for row in append.rows]
        return [
            _whole(append.thread_id, outcome) == 1 or remote.is_stored(self, append)
            for append, outcome in zip(appends, self._call("append", items, *members), strict=True)
        ]

    def read(
        self, thread_id: str, ns: str, low: int, high: int, limit: int, newest_first: bool
    ) -> list[Row]:
        name = ns.encode() + b"\0"
        bounds = b"[" + name + max(low, 0).to_bytes(4), b"(" + name + high.to_bytes(4) + b"\2"
        command = "ZREVRANGEBYLEX" if newest_first else "ZRANGEBYLEX"
        given = {"thread_id": thread_id, "command": command, "limit": limit}
        members = self._call("read", given, *(bounds[::-1] if newest_first else bounds))
        rows = []
        for member in _whole(thread_id, members):
            seq, is_checkpoint, checksum = _HEADER.unpack_from(member, len(name))
            rows.append(Row(seq, ns, is_checkpoint, checksum, member[len(name) + _HEADER.size :]))
        return rows

    def thread(self, thread_id: str) -> ThreadRow | None:
        found = self._call("thread", {"thread_id": thread_id, "refresh": self._refresh_on_read})
        return _thread(found) if found else None

    def threads(self, query: Query) -> list[ThreadRow]:
        groups, (start, stop) = _groups(query), _range(query)
        given = {
            "order": query.order,
            "groups": groups,
            "command": "ZREVRANGEBYLEX" if query.order == "updated_at" else "ZRANGEBYLEX",
            "limit": min(query.limit, _STRETCH),
            "stretch": _STRETCH if len(groups) > 1 else min(query.limit, _STRETCH),
        }
        found: list[ThreadRow] = []
        while len(found) < query.limit:
            last, *rows = self._call("threads", given, start, stop)
            found += filter(query.matches, map(_thread, rows))
            if not last:
                break
            start = b"(" + last
        return found[: query.limit]

    def namespaces(self, thread_id: str) -> list[str]:
        names = self._call("namespaces", {"thread_id": thread_id})
        return [name.decode() for name in _whole(thread_id, names)]

    def rewrite(
        self, claim: Claim, rows: Sequence[Row], sealed: int, metadata: Mapping[str, Any]
    ) -> bool:
        given = _about(claim, rows, metadata) | {"epoch": new_epoch(), "sealed": sealed}
        return bool(self._call("rewrite", given, *map(_member, rows)))

    def delete(self, claim: Claim) -> bool:
        return remote.deleted(self, claim.thread_id, lambda: bool(self._call("delete", claim)))

    def put_shape(self, key: str, body: bytes) -> None:
        self._call("put_shape", key, body)

    def shape(self, key: str) -> bytes | None:
        return self._call("shape", key) or None

    def close(self) -> None:
        self._server.close()


def _about(
    writer: Append | Claim, rows: Sequence[Row], metadata: Mapping[str, Any]
) -> dict[str, Any]:
    return {
        "thread_id": writer.thread_id,
        "owner": writer.owner,
        "count": len(rows),
        "first": rows[0].seq if rows else 0,
        "last": rows[-1].seq if rows else 0,
        "labels": {name: label(name, value) for name, value in metadata.items()},
    }


def _member(row: Row) -> bytes:
    header = _HEADER.pack(row.seq, row.is_checkpoint, row.checksum)
    return b"".join((row.ns.encode(), b"\0", header, row.body))


def _thread(packed: bytes) -> ThreadRow:
    thread = _unpack(packed)
    if isinstance(thread.labels, dict):
        thread.metadata = dict(map(msgspec.json.decode, thread.labels.values()))
    return thread


def _whole(thread_id: str, reply: Any) -> Any:
    if reply == _LOST:
        raise CorruptRecordError(
            f"Records of thread {thread_id!r} are missing from Redis, most likely evicted. Set "
            "maxmemory-policy to noeviction. Restore a backup, or delete the thread."
        )
    return reply


def _entry(time: float, thread_id: str = "") -> bytes:
    """Doubles that are not negative sort as their bytes do."""
    return struct.pack(">d", max(0.0, time)) + thread_id.encode()


def _groups(query: Query) -> list[str]:
    names = [f"label:{label(name, value)}" for name, value in query.metadata.items()]
    names += ["held"] if query.held else []
    names += [] if query.status is None else [f"status:{query.status}"]
    names += [] if query.graph is None else [f"graph:{query.graph}"]
    return names or ["all"]


def _range(query: Query) -> tuple[bytes, bytes]:
    """Where to start and to stop in an index of the query's order."""
    after = query.after
    if query.due_before is not None:
        return b"(" + _entry(*after) if after else b"-", b"(" + _entry(query.due_before) + b"\xff"
    if query.prefix is not None:
        prefix = query.prefix.encode()
        return b"(" + after[1].encode() if after else b"[" + prefix, b"(" + prefix + b"\xff"
    tops = [_entry(*after)] if after else []
    tops += [] if query.updated_before is None else [_entry(query.updated_before)]
    return b"(" + min(tops) if tops else b"+", b"[" + _entry(query.updated_since or 0)


def _warn_if_forgetful(client: Any) -> None:
    try:
        info = client.info()
    except ResponseError:
        return
    evicts = info.get("maxmemory") and info.get("maxmemory_policy") != "noeviction"
    if evicts or info.get("aof_enabled") == 0:
        logging.getLogger("stepwell").warning(
            "This Redis server can lose threads. To keep every step, set appendonly yes, "
            "appendfsync always and maxmemory-policy noeviction."
        )
