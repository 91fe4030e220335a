"""The rows of threads and runs.

A run is `pending`, then `running`, then `success`, `error` or `interrupted`. A `scheduled` run is
the timer of a question's deadline, and clients see it only once it has begun. Whatever changes a
thread's runs first locks the thread's row.
"""

import json
import time
from typing import Any

from msgspec import Struct, field
from msgspec.structs import astuple

from stepwell.server.database import UNFINISHED, Sql
from stepwell.server.dispatch import Ticket
from stepwell.server.wire import moment


class Thread(Struct):
    thread_id: str
    owner: str
    graph_id: str = ""
    metadata: str = "{}"
    status: str = "idle"
    """As its last run left it."""
    is_temporary: int = 0
    created_at: float = field(default_factory=time.time)
    updated_at: float = field(default_factory=time.time)


class Run(Struct):
    run_id: str
    thread_id: str
    owner: str
    assistant_id: str
    graph_id: str
    metadata: str
    strategy: str
    request: bytes | None
    """Sealed, and dropped when the run ends."""
    fingerprint: str = ""
    answers: str = ""
    """The ids of the questions that it answers."""
    status: str = "pending"
    cancel: str = ""
    error: bytes | None = None
    attempt: int = 0
    """Only the worker that began the latest attempt may end the run."""
    crashes: int = 0
    base: int = 0
    """The journal's last record before the run."""
    reached: int = 0
    """The journal's last record before this attempt."""
    is_sent: int = 0
    start_at: float = field(default_factory=time.time)
    created_at: float = field(default_factory=time.time)
    updated_at: float = field(default_factory=time.time)

    @property
    def is_over(self) -> bool:
        return self.status not in ("pending", "running", "scheduled")

    @property
    def ticket(self) -> Ticket:
        start_at = 0.0 if self.attempt else self.start_at
        is_timer = self.status == "scheduled"
        return Ticket(self.thread_id, self.run_id, start_at, bool(self.cancel), is_timer)

    def shown(self) -> dict[str, Any]:
        return {
            "run_id": self.run_id,
            "thread_id": self.thread_id,
            "assistant_id": self.assistant_id,
            "created_at": moment(self.created_at),
            "updated_at": moment(self.updated_at),
            "status": self.status,
            "metadata": json.loads(self.metadata),
            "multitask_strategy": self.strategy,
        }


THREAD = ", ".join(Thread.__struct_fields__)
RUN = ", ".join(Run.__struct_fields__)
_RUN_WITHOUT_REQUEST = RUN.replace("request", "NULL")


def insert(sql: Sql, row: Thread | Run) -> bool:
    """False if the id is in use."""
    table, columns = ("threads", THREAD) if isinstance(row, Thread) else ("runs", RUN)
    values = astuple(row)
    marks = ", ".join("?" * len(values))
    into = f"stepwell_api_{table} ({columns})"
    return bool(
        sql(f"INSERT INTO {into} VALUES ({marks}) ON CONFLICT DO NOTHING RETURNING 1", *values)
    )


def thread(sql: Sql, thread_id: str) -> Thread | None:
    found = sql(f"SELECT {THREAD} FROM stepwell_api_threads WHERE thread_id = ?", thread_id)
    return Thread(*found[0]) if found else None


def lock(sql: Sql, thread_id: str) -> Thread | None:
    touch = "UPDATE stepwell_api_threads SET updated_at = ? WHERE thread_id = ?"
    found = sql(f"{touch} RETURNING {THREAD}", time.time(), thread_id)
    return Thread(*found[0]) if found else None


def update(sql: Sql, row: Thread | Run, **changes: Any) -> None:
    table, key = ("threads", "thread_id") if isinstance(row, Thread) else ("runs", "run_id")
    changes["updated_at"] = time.time()
    columns = ", ".join(f"{name} = ?" for name in changes)
    statement = f"UPDATE stepwell_api_{table} SET {columns} WHERE {key} = ?"
    sql(statement, *changes.values(), getattr(row, key))
    for name, value in changes.items():
        setattr(row, name, value)


def run(sql: Sql, run_id: str, *, with_request: bool = False) -> Run | None:
    columns = RUN if with_request else _RUN_WITHOUT_REQUEST
    found = sql(f"SELECT {columns} FROM stepwell_api_runs WHERE run_id = ?", run_id)
    return Run(*found[0]) if found else None


def runs(sql: Sql, condition: str, *values: Any) -> list[Run]:
    found = sql(f"SELECT {_RUN_WITHOUT_REQUEST} FROM stepwell_api_runs WHERE {condition}", *values)
    return [Run(*row) for row in found]


ACTIVE = f"{UNFINISHED} AND status != 'scheduled'"


def active(sql: Sql, thread_id: str) -> list[Run]:
    return runs(sql, f"thread_id = ? AND {ACTIVE} ORDER BY created_at", thread_id)


def count_active(sql: Sql) -> int:
    return int(sql(f"SELECT count(*) FROM stepwell_api_runs WHERE {ACTIVE}")[0][0])


def delete_run(sql: Sql, run_id: str) -> None:
    sql("DELETE FROM stepwell_api_runs WHERE run_id = ?", run_id)


def delete_threads(sql: Sql, *thread_ids: str) -> None:
    marks = ", ".join("?" * len(thread_ids))
    for table in ("runs", "threads"):
        sql(f"DELETE FROM stepwell_api_{table} WHERE thread_id IN ({marks})", *thread_ids)
