"""What a run was asked to do, as it is stored, and as the arguments of a call to its graph."""

import json
import uuid
from typing import Any

from msgspec import Struct, structs

from stepwell.graph.compiled import AnyGraph
from stepwell.graph.typed import typed
from stepwell.server.database import Database, Sql
from stepwell.server.tables import Run, insert
from stepwell.types import Command, Send


class Order(Struct, kw_only=True):
    input: Any = None
    command: dict[str, Any] | None = None
    checkpoint: dict[str, Any] = {}
    config: dict[str, Any] = {}
    options: dict[str, Any] = {}
    modes: list[str] = []
    """With none, the run streams nothing, and its last event carries its output."""
    subgraphs: bool = False
    actor: str = ""
    is_typed: bool = False
    """The input's fields become the types that the graph declares for them."""
    cancels: bool = False
    """It ends the thread: closes its questions, and undoes its work."""

    def sealed(self, database: Database, run_id: str) -> bytes:
        return database.seal(run_id, json.dumps(structs.asdict(self)))

    @classmethod
    def of(cls, database: Database, run: Run) -> "Order":
        assert run.request is not None
        return cls(**json.loads(database.unseal(run.run_id, run.request)))

    def continued(self) -> "Order":
        """The same order, for a thread that has already taken its input."""
        return structs.replace(self, input=None, command=None, checkpoint={})

    def given(self, graph: AnyGraph) -> Any:
        if self.command is not None:
            return as_command(self.command)
        return typed(graph.plan, graph.plan.input, self.input) if self.is_typed else self.input

    def config_for(self, run: Run) -> dict[str, Any]:
        ids = {
            "thread_id": run.thread_id,
            "run_id": run.run_id,
            "assistant_id": run.assistant_id,
            "graph_id": run.graph_id,
        }
        user = {"langgraph_auth_user_id": self.actor} if self.actor else {}
        configurable = {**self.config.get("configurable", {}), **self.checkpoint, **ids, **user}
        metadata = {**self.config.get("metadata", {}), **json.loads(run.metadata), **ids}
        own = {"configurable": configurable, "metadata": metadata, "run_id": uuid.UUID(run.run_id)}
        return {**self.config, **own}


def add_timer(database: Database, sql: Sql, like: Run, order: Order, due: float) -> Run:
    """Store the run that goes on when a deadline passes, with the config and context of `order`."""
    run_id = str(uuid.uuid4())
    same = like.thread_id, like.owner, like.assistant_id, like.graph_id
    request = order.continued().sealed(database, run_id)
    timer = Run(run_id, *same, '{"deadline": true}', "enqueue", request, status="scheduled")
    timer.start_at = timer.created_at = due
    insert(sql, timer)
    return timer


def as_command(given: dict[str, Any]) -> Command[Any]:
    goto, update = given.get("goto") or [], given.get("update")
    targets = [
        to if isinstance(to, str) else Send(to["node"], to.get("input"))
        for to in (goto if isinstance(goto, list) else [goto])
    ]
    answer = {"resume": given["resume"]} if "resume" in given else {}
    pairs = [tuple(pair) for pair in update] if isinstance(update, list) else update
    return Command(update=pairs, goto=targets, **answer)
