"""The server's own tables, in the database that holds the journal."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from stepwell.checkpoint.backend import Row
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.batcher import Batcher, Turn
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.effects import Io
from stepwell.journal import records
from stepwell.server.wire import contains
from stepwell.store.base import BaseStore

T = TypeVar("T")

FORMAT = 1
UNFINISHED = "status IN ('pending', 'running', 'scheduled')"
_TABLES = (
    """CREATE TABLE stepwell_api_threads (
        thread_id TEXT PRIMARY KEY, owner TEXT NOT NULL, graph_id TEXT NOT NULL,
        metadata TEXT NOT NULL, status TEXT NOT NULL, is_temporary INTEGER NOT NULL,
        created_at {time}, updated_at {time})""",
    "CREATE INDEX stepwell_api_threads_owner ON stepwell_api_threads (owner, created_at)"
    " WHERE is_temporary = 0",
    "CREATE INDEX stepwell_api_threads_age ON stepwell_api_threads (is_temporary, created_at)",
    """CREATE TABLE stepwell_api_runs (
        run_id TEXT PRIMARY KEY, thread_id TEXT NOT NULL, owner TEXT NOT NULL,
        assistant_id TEXT NOT NULL, graph_id TEXT NOT NULL, metadata TEXT NOT NULL,
        strategy TEXT NOT NULL, request {bytes}, fingerprint TEXT NOT NULL, answers TEXT NOT NULL,
        status TEXT NOT NULL, cancel TEXT NOT NULL, error {bytes}, attempt INTEGER NOT NULL,
        crashes INTEGER NOT NULL, base BIGINT NOT NULL, reached BIGINT NOT NULL,
        is_sent INTEGER NOT NULL, start_at {time}, created_at {time}, updated_at {time})""",
    "CREATE INDEX stepwell_api_runs_thread ON stepwell_api_runs (thread_id, created_at)",
    "CREATE INDEX stepwell_api_runs_open ON stepwell_api_runs (thread_id, status)"
    f" WHERE {UNFINISHED}",
    """CREATE TABLE stepwell_api_documents (
        kind TEXT NOT NULL, id TEXT NOT NULL, owner TEXT NOT NULL, parent TEXT NOT NULL,
        body {bytes}, PRIMARY KEY (kind, id))""",
    "CREATE INDEX stepwell_api_documents_owner ON stepwell_api_documents (kind, owner)",
    "CREATE INDEX stepwell_api_documents_parent ON stepwell_api_documents (kind, parent)",
)
_EVENTS = (
    """CREATE TABLE stepwell_api_events (
        run_id TEXT NOT NULL, id BIGINT NOT NULL, name TEXT NOT NULL, data BYTEA NOT NULL,
        at TIMESTAMPTZ NOT NULL DEFAULT now(), PRIMARY KEY (run_id, id))""",
    "CREATE INDEX stepwell_api_events_at ON stepwell_api_events (at)",
)
_IN_USE = (
    "Another server is executing the runs of this database. Stop it, or use --temporal to share "
    "the work between processes."
)


class Sql(Protocol):
    def __call__(self, statement: str, /, *values: Any) -> list[Any]:
        """Run a statement with `?` for each value, and return its rows."""


class Database:
    has_metadata: str
    """A condition: the column `metadata` contains a JSON value."""

    def __init__(self, saver: BaseCheckpointSaver) -> None:
        self.saver = saver

    async def transact(self, work: Callable[[Sql], T]) -> T:
        """Run `work` off the loop, and commit all of it or none. It may be run again."""
        raise NotImplementedError

    async def read(self, work: Callable[[Sql], T]) -> T:
        raise NotImplementedError

    def exclusively(self) -> Any:
        """A context manager that one process at a time is in."""
        raise NotImplementedError

    def open_store(self) -> BaseStore:
        raise NotImplementedError

    def close(self) -> None:
        """Close what the saver does not own."""

    async def discard(self, thread_ids: list[str]) -> None:
        """Delete from the journal threads that nobody will use again."""
        await self.saver.aprune(thread_ids, strategy="delete")

    async def rows(self, statement: str, *values: Any) -> list[Any]:
        return await self.read(lambda sql: sql(statement, *values))

    def seal(self, name: str, text: str) -> bytes:
        """Inputs and outputs wait in these tables, so they are encrypted if the journal is."""
        record = records.Booked(records.FORMAT, "server", text)
        row = self.saver.codec.row(name, "server", 0, record)
        return row.checksum.to_bytes(8, signed=True) + row.body

    def unseal(self, name: str, sealed: bytes) -> str:
        row = Row(0, "server", False, int.from_bytes(sealed[:8], signed=True), sealed[8:])
        record = self.saver.codec.record(name, row)
        assert isinstance(record, records.Booked)
        return str(record.value)


@dataclass
class _Job:
    work: Callable[[Sql], Any]
    result: Any = None
    error: Exception | None = None


class _Sqlite(Database):
    has_metadata = "stepwell_contains(metadata, ?)"

    def __init__(self, saver: SqliteSaver) -> None:
        super().__init__(saver)
        # A second connection would sleep in SQLite's busy handler whenever the saver writes.
        self._database = saver.database
        tables = [one.format(time="REAL NOT NULL", bytes="BLOB") for one in _TABLES]
        self._database.create_tables("stepwell_api", FORMAT, tables)
        self._database.connection.create_function(
            "stepwell_contains",
            2,
            lambda whole, part: contains(json.loads(whole), json.loads(part)),
        )
        self._batcher = Batcher(self._commit, blocking=True)

    def _sql(self, statement: str, /, *values: Any) -> list[Any]:
        return self._database.execute(statement, values)

    def _commit(self, jobs: list[_Job]) -> None:
        try:
            with self._database.transaction():
                for job in jobs:
                    try:
                        with self._database.transaction():
                            job.result = job.work(self._sql)
                    except sqlite3.Error:
                        raise
                    except Exception as error:
                        job.error = error
        except Exception as error:
            for job in jobs:
                job.error = error

    async def transact(self, work: Callable[[Sql], T]) -> T:
        job = _Job(work)
        await Turn(self._batcher, job).arun()
        if job.error is not None:
            raise job.error
        return job.result  # type: ignore[no-any-return]

    async def read(self, work: Callable[[Sql], T]) -> T:
        return await self.saver.off_loop(lambda: work(self._sql))

    async def discard(self, thread_ids: list[str]) -> None:
        # The saver shrinks the file after each thread, which cannot keep up with new runs.
        delete = (
            f"DELETE FROM stepwell_threads WHERE thread_id IN ({', '.join('?' * len(thread_ids))})"
        )
        await self.transact(lambda sql: sql(delete, *thread_ids))

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        path = self._database.path and f"{self._database.path}-lock"
        with closing(sqlite3.connect(path, timeout=1, check_same_thread=False)) as lock:
            try:
                lock.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError:
                raise ValueError(_IN_USE) from None
            yield

    def open_store(self) -> BaseStore:
        from stepwell.store.sqlite import SqliteStore

        return SqliteStore(self._database.path or ":memory:")


class _Postgres(Database):
    has_metadata = "metadata::jsonb @> ?::jsonb"

    def __init__(self, saver: Any) -> None:
        from stepwell.connections.postgres import PostgresDatabase

        super().__init__(saver)
        self._source = saver.conn
        self._database = PostgresDatabase(self._source)
        tables = [one.format(time="DOUBLE PRECISION NOT NULL", bytes="BYTEA") for one in _TABLES]
        self._database.create_tables("stepwell_api", FORMAT, [*tables, *_EVENTS])

    @staticmethod
    def _on(connection: Any) -> Sql:
        def sql(statement: str, /, *values: Any) -> list[Any]:
            cursor = connection.execute(statement.replace("?", "%s"), values)
            return [] if cursor.rownumber is None else list(cursor.fetchall())

        return sql

    async def transact(self, work: Callable[[Sql], T]) -> T:
        def whole(connection: Any) -> T:
            with connection.transaction():
                # A frozen worker must not keep its row locks from the one that takes over.
                connection.execute("SET LOCAL idle_in_transaction_session_timeout = '8s'")
                return work(self._on(connection))

        return await Io(lambda: self._database.run(whole)).arun()  # type: ignore[no-any-return]

    async def read(self, work: Callable[[Sql], T]) -> T:
        return await self.saver.off_loop(lambda: self._database.run(lambda c: work(self._on(c))))

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        from stepwell.connections.postgres import PostgresDatabase

        key = "hashtext('stepwell serve'), hashtext(current_schema())"
        with closing(PostgresDatabase(self._source, max_size=1)) as lock:
            if not lock.execute(f"SELECT pg_try_advisory_lock({key})")[0][0]:
                raise ValueError(_IN_USE)
            try:
                yield
            finally:
                lock.execute(f"SELECT pg_advisory_unlock({key})")

    def open_store(self) -> BaseStore:
        from stepwell.store.postgres import PostgresStore

        return PostgresStore(self._source)

    def close(self) -> None:
        self._database.close()


def open_database(saver: BaseCheckpointSaver, *, is_shared: bool) -> Database:
    if isinstance(saver, SqliteSaver) and not is_shared:
        return _Sqlite(saver)
    if any(cls.__name__ == "PostgresSaver" for cls in type(saver).__mro__):
        return _Postgres(saver)
    raise ValueError(
        "With Temporal, the journal must be PostgreSQL: give --db postgresql://host/database."
        if is_shared
        else "The server keeps its runs in SQLite or PostgreSQL. Give a path or postgresql://..."
    )
