"""Running statements on PostgreSQL from any thread, through lost connections and poolers."""

import inspect
import os
import queue
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

from stepwell.connections.closing import Closing
from stepwell.connections.formats import check_format
from stepwell.connections.retry import PATIENCE_SECONDS, retrying
from stepwell.extras import needs_extra

with needs_extra("postgres"):
    import psycopg
    from psycopg.adapt import Transformer
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.generators import execute
    from psycopg.pq.abc import PGresult
    from psycopg.rows import tuple_row
    from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolClosed, PoolTimeout

T = TypeVar("T")
Connection: TypeAlias = psycopg.Connection[Any]
Parameters = Sequence[Any] | Mapping[str, Any]

_MODE = {"autocommit": True, "row_factory": tuple_row, "cursor_factory": psycopg.Cursor}
# Without these, a server that vanishes with no reset blocks its clients for hours.
_TIMEOUTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
}
_MOST_PREPARED = 100
_TIMED_OUT = b"57014", b"55P03"
_FAILED, _IDLE = psycopg.pq.ExecStatus.FATAL_ERROR, psycopg.pq.TransactionStatus.IDLE
# The settings of a session that decide which tables a statement means, and who may use them.
_SESSION = ("search_path", "role")
_READ_SESSION = "SELECT " + ", ".join(f"current_setting('{name}')" for name in _SESSION)


class PostgresDatabase(Closing):
    """A database named by a URL, a psycopg connection or a psycopg pool, sync or async.

    A sync pool is borrowed from. Anything else only tells how to connect: we keep up to `max_size`
    connections of our own, with the same parameters, search path and role. So the caller's
    transaction is never touched, and no call depends on the caller's event loop.
    Nothing is opened before the first statement.
    """

    def __init__(
        self, source: Any, *, max_size: int = 10, options: Mapping[str, Any] | None = None
    ) -> None:
        self._pool: _OwnPool | _BorrowedPool
        if isinstance(source, ConnectionPool):
            self._pool = _BorrowedPool(source)
        else:
            self._pool = _OwnPool(_connector(source, options or {}), max_size)
        self._reached = False
        self._prepares = isinstance(self._pool, _OwnPool)

    def execute(self, sql: str, parameters: Parameters | None = None) -> list[Any]:
        """Run and commit one statement, and return its rows. It must be safe to repeat."""

        def work(connection: Connection) -> list[Any]:
            cursor = connection.execute(sql, parameters)
            return [] if cursor.rownumber is None else cursor.fetchall()

        return self.run(work)

    def execute_often(self, sql: str, parameters: Sequence[str | float | None]) -> list[Any]:
        """`execute`, by the shortcut where it works. The SQL must imply each parameter's type."""
        texts = [
            p.encode() if isinstance(p, str) else None if p is None else str(p).encode()
            for p in parameters
        ]
        result = self.shortcut(*_numbered(sql), texts, None, is_interruptible=True)
        if result is None:
            return self.execute(sql, parameters)
        loader = Transformer()
        loader.set_pgresult(result)
        return loader.load_rows(0, result.ntuples, tuple)

    def shortcut(
        self,
        name: bytes,
        sql: bytes,
        values: Sequence[Any],
        formats: Sequence[int] | None,
        is_interruptible: bool = False,
    ) -> PGresult | None:
        """Try once to run a prepared statement through libpq alone, with none of psycopg's work.

        After None, whatever the reason, go the ordinary way, which retries and explains. Unless it
        `is_interruptible`, Ctrl-C takes effect when the statement has ended.
        """
        if not self._prepares:
            return None
        try:
            connection = self._pool.take()
        except psycopg.OperationalError:
            return None
        try:
            prepared = connection.prepared  # type: ignore[attr-defined]
            if name not in prepared:
                self._prepares = connection.prepare_threshold is not None
                if not self._prepares or len(prepared) >= _MOST_PREPARED:
                    return None
                connection.pgconn.prepare(name, sql)
                prepared.add(name)
            if is_interruptible:
                connection.pgconn.send_query_prepared(name, values, formats)
                result: PGresult = connection.wait(execute(connection.pgconn))[-1]
            else:
                result = connection.pgconn.exec_prepared(name, values, formats)
            if result.status == _FAILED:
                if result.error_field(psycopg.pq.DiagnosticField.SQLSTATE) in _TIMED_OUT:
                    raise psycopg.errors.error_from_result(result)
                # Perhaps it is gone: after a rollback, psycopg drops every prepared statement.
                prepared.discard(name)
                return None
            self._reached = True
            return result
        except (psycopg.errors.QueryCanceled, psycopg.errors.LockNotAvailable):
            raise
        except psycopg.OperationalError:
            return None
        finally:
            self._pool.give_back(connection)

    def run(self, work: Callable[[Connection], T], patience: float = PATIENCE_SECONDS) -> T:
        """Call `work` with an autocommitting connection whose rows are tuples.

        It is called again if the connection is lost, perhaps after its commit went through.
        It must keep no state in the session, which a pooler may hand to someone else.
        """
        lost = False

        def attempt() -> T:
            nonlocal lost
            # A server that we never reached is more likely a wrong URL than an outage.
            lost = self._reached
            connection = self._pool.take()
            self._reached = True
            try:
                return work(connection)
            finally:
                lost = connection.closed
                self._pool.give_back(connection)

        def may_pass(error: Exception) -> bool:
            if isinstance(error, PoolClosed):
                return False
            if lost:
                return isinstance(error, psycopg.OperationalError)
            return isinstance(
                error, psycopg.errors.DeadlockDetected | psycopg.errors.SerializationFailure
            )

        try:
            return retrying(attempt, may_pass, patience)
        except psycopg.OperationalError:
            # One call has waited out the outage. Those queued behind it need not do so again.
            self._reached = self._reached and not lost
            raise

    def create_tables(self, name: str, version: int, statements: Sequence[str]) -> None:
        """Run `statements` once for the schema, noting their format in the table `<name>_format`.

        Where the tables exist, this needs no right to create any.
        """
        table = f"{name}_format"
        exists = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = %s"

        def create(connection: Connection) -> None:
            with taking_turns(connection):
                if not connection.execute(exists, (table,)).fetchall():
                    for statement in statements:
                        connection.execute(statement)
                    connection.execute(f"CREATE TABLE {table} AS SELECT {version} AS version")

        if not self.execute(exists, (table,)):
            self.run(create)
        check_format(name, self.execute(f"SELECT version FROM {table}")[0][0], version)

    def close(self) -> None:
        if isinstance(self._pool, _OwnPool):
            self._pool.close()


@contextmanager
def taking_turns(connection: Connection) -> Iterator[None]:
    """A transaction that one process at a time is in. `IF NOT EXISTS` alone fails in a race."""
    with connection.transaction():
        # Under a stricter default we would not see what the process before us made.
        connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        connection.execute("SELECT pg_advisory_xact_lock(hashtext('stepwell set-up'))")
        yield


class _OwnPool:
    """Connects in the caller's thread, so that a failure is reported with its cause.

    psycopg's pool connects in the background, and tells the caller only that it timed out.
    """

    def __init__(self, connect: Callable[[], Connection], size: int) -> None:
        self._connect = connect
        # A semaphore, but written in C.
        self._slots: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(size):
            self._slots.put(None)
        # Keyed by process: a forked child must neither use nor close its parent's sockets.
        self._idle: dict[int, list[Connection]] = {}
        self._closer = weakref.finalize(self, _close_idle, self._idle)
        self._is_open = True

    def take(self) -> Connection:
        if not self._is_open:
            raise PoolClosed("This saver or store is closed. Use it inside its `with` block.")
        try:
            self._slots.get(timeout=PATIENCE_SECONDS)
        except queue.Empty:
            raise PoolTimeout(
                f"No PostgreSQL connection came free in {PATIENCE_SECONDS:g} s."
            ) from None
        try:
            return self._idle[os.getpid()].pop()
        except LookupError:
            pass
        try:
            return self._connect()
        except BaseException:
            self._slots.put(None)
            raise

    def give_back(self, connection: Connection) -> None:
        if self._is_open and connection.pgconn.transaction_status == _IDLE:
            self._idle.setdefault(os.getpid(), []).append(connection)
        else:
            # What broke one connection has most likely broken those that wait beside it.
            connection.close()
            _close_idle(self._idle)
        self._slots.put(None)

    def close(self) -> None:
        self._is_open = False
        self._closer()


class _BorrowedPool:
    """Puts a connection of the user's pool in our mode, and back in theirs afterwards."""

    def __init__(self, pool: ConnectionPool[Any]) -> None:
        self._pool = pool
        self._modes: dict[Connection, dict[str, Any]] = {}

    def take(self) -> Connection:
        connection: Connection = self._pool.getconn()
        # The pool may lead to PgBouncer, where a prepared statement belongs to no one.
        ours = {**_MODE, "prepare_threshold": None}
        self._modes[connection] = {name: getattr(connection, name) for name in ours}
        for name, value in ours.items():
            setattr(connection, name, value)
        return connection

    def give_back(self, connection: Connection) -> None:
        theirs = self._modes.pop(connection)
        if connection.pgconn.transaction_status == _IDLE:
            for name, value in theirs.items():
                setattr(connection, name, value)
        else:
            connection.close()
        self._pool.putconn(connection)


@lru_cache(maxsize=_MOST_PREPARED)
def _numbered(sql: str) -> tuple[bytes, bytes]:
    """A name for the statement, and its text with libpq's `$1` for psycopg's `%s`."""
    marks = tuple(f"${n + 1}" for n in range(sql.count("%s")))
    return b"stepwell_%x" % abs(hash(sql)), (sql % marks).encode()


def _close_idle(idle: dict[int, list[Connection]]) -> None:
    waiting = idle.get(os.getpid(), [])
    while True:
        try:
            waiting.pop().close()
        except IndexError:
            return


def _connector(source: Any, options: Mapping[str, Any]) -> Callable[[], Connection]:
    if isinstance(source, str):
        return lambda: _connect(source, options, {})
    if isinstance(source, psycopg.Connection | psycopg.AsyncConnection):
        url, session = source.info.dsn, _session_of(source)
        password = {"password": source.info.password or None}
        return lambda: _connect(url, password, session)
    if isinstance(source, AsyncConnectionPool):
        from stepwell.connections.loop import wait_for

        return lambda: _connect(*wait_for(_recipe_of(source)))
    raise TypeError(
        "Expected a PostgreSQL URL, a psycopg connection or a psycopg pool, "
        f"but got {type(source).__name__}."
    )


def _session_of(source: psycopg.BaseConnection[Any]) -> dict[str, str]:
    """Ask through libpq itself, which needs no event loop and begins no transaction."""
    status = psycopg.pq.TransactionStatus
    ready = source.pgconn.transaction_status in (status.IDLE, status.INTRANS)
    if not ready or source.pgconn.pipeline_status:
        raise psycopg.OperationalError(
            "The PostgreSQL connection is closed, busy, in a pipeline or in a failed transaction. "
            "Pass one that is ready for a statement, or a URL."
        )
    result = source.pgconn.exec_(_READ_SESSION.encode())
    if not result.ntuples:
        raise psycopg.OperationalError(result.error_message.decode(source.info.encoding))
    return {
        name: (result.get_value(0, column) or b"").decode(source.info.encoding)
        for column, name in enumerate(_SESSION)
    }


async def _recipe_of(pool: AsyncConnectionPool[Any]) -> tuple[str, dict[str, Any], dict[str, str]]:
    """How the pool would connect now. It may compute its parameters, for rotating passwords."""

    async def resolved(value: Any) -> Any:
        value = value() if callable(value) else value
        return await value if inspect.isawaitable(value) else value

    url, options = await resolved(pool.conninfo) or "", await resolved(pool.kwargs) or {}
    if pool._configure is None:
        return url, options, {}
    async with await pool.connection_class.connect(url, **options) as sample:
        await pool._configure(sample)
        return url, options, _session_of(sample)


def _connect(url: str, options: Mapping[str, Any], session: Mapping[str, str]) -> Connection:
    given = {name: value for name, value in options.items() if value is not None}
    settings: dict[str, Any] = {**_TIMEOUTS, **conninfo_to_dict(url), **given, **_MODE}
    settings.update(client_encoding="utf8", prepare_threshold=None)
    connection = psycopg.connect(**settings)
    connection.prepared = set()  # type: ignore[attr-defined]
    try:
        for name, value in session.items():
            connection.execute(
                "SELECT set_config(%s, %s, false) WHERE current_setting(%s) <> %s",
                (name, value, name, value),
            )
        # A pooler makes up the process id that it announces. Only a direct session keeps what
        # we prepare in it.
        announced = (connection.info.backend_pid,)
        if connection.execute("SELECT pg_backend_pid()").fetchone() == announced:
            connection.prepare_threshold = options.get("prepare_threshold", 2)
    except BaseException:
        connection.close()
        raise
    return connection
