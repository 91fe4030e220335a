"""A user's program, which strict type checkers accept. Each line marked `wrong` they refuse."""

import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict, assert_type

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from pydantic import BaseModel

from stepwell.checkpoint import open_saver
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.checkpoint.postgres import PostgresSaver
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.checkpoint.sqlite.aio import AsyncSqliteSaver
from stepwell.config import get_stream_writer
from stepwell.controls import Budget, Secret, explain
from stepwell.errors import ConcurrencyError
from stepwell.func import entrypoint, task
from stepwell.graph import END, START, MessagesState, StateGraph
from stepwell.graph.state import CompiledStateGraph
from stepwell.prebuilt import ToolNode, create_react_agent, tools_condition
from stepwell.runtime import Runtime
from stepwell.store.memory import InMemoryStore
from stepwell.types import Command, RetryPolicy, Send, StateSnapshot, interrupt


class Loan(TypedDict):
    amount: int
    card: Annotated[str, Secret]
    notes: Annotated[list[str], operator.add]


@dataclass
class Context:
    limit: int


class Summary(BaseModel):
    notes: Annotated[list[str], operator.add] = []


def decide(loan: Loan, runtime: Runtime[Context]) -> Command[Literal["review", "__end__"]]:
    assert_type(runtime.context.limit, int)
    explain("compared", limit=runtime.context.limit)
    if loan["amount"] > runtime.context.limit:
        return Command(goto="review", update={"notes": [runtime.idempotency_key]})
    return Command(goto=END)


async def review(loan: Loan, config: RunnableConfig) -> dict[str, list[str]]:
    get_stream_writer()(config.get("tags"))
    return {"notes": [str(interrupt(loan["amount"], response_schema=bool, timeout=60))]}


def spread(loan: Loan) -> list[Send]:
    return [Send("decide", loan)]


builder = StateGraph(Loan, Context, output_schema=Summary)
builder.add_node(decide, retry_policy=RetryPolicy(max_attempts=2)).add_node("review", review)
builder.add_conditional_edges(START, spread, ["decide"]).add_edge("review", END)
graph = builder.compile(InMemorySaver(), store=InMemoryStore(), budget=Budget(tokens=9))


def plain(saver: SqliteSaver | PostgresSaver) -> CompiledStateGraph[Loan]:
    return StateGraph(Loan).add_sequence([review]).set_entry_point("review").compile(saver)


def answer(thread: str) -> StateSnapshot | None:
    config: RunnableConfig = {"configurable": {"thread_id": thread}}
    with SqliteSaver.from_conn_string("a.db") as saver, open_saver("b.db") as other:
        assert_type(other.threads(status="waiting")[0].thread_id, str)
        plain(saver).update_state(config, {"amount": 1}, actor="clerk")
    try:
        graph.invoke({"amount": 5, "card": "", "notes": []}, config, context=Context(1))
        graph.invoke(Command(resume=True), thread, durability="sync", on_busy="wait")
    except ConcurrencyError:
        return None
    return next(graph.get_state_history(config, limit=1))


async def watch() -> str:
    async with AsyncSqliteSaver.from_conn_string("a.db") as saver:
        async for chunk in plain(saver).astream(None, "t", stream_mode=["updates", "custom"]):
            print(chunk)
    return (await graph.aget_state("t")).interrupts[0].id


def weather(city: str) -> str:
    """Tell the weather."""
    return city


def reply(state: MessagesState) -> dict[str, Any]:
    return {"messages": [AIMessage(state["messages"][-1].text)]}


def chat(model: BaseChatModel) -> None:
    tools = StateGraph(MessagesState).add_node(reply).add_node("tools", ToolNode([weather]))
    tools.add_edge(START, "reply").add_conditional_edges("reply", tools_condition).compile()
    create_react_agent(model, [weather], prompt="Be brief.").invoke({"messages": [("user", "hi")]})


@task(retry_policy=RetryPolicy())
def double(number: int) -> int:
    return number * 2


@entrypoint(checkpointer=InMemorySaver())
def flow(number: int) -> int:
    doubled: int = double(number).result()
    return doubled


assert flow.invoke(21, "t") == 42

if TYPE_CHECKING:
    graph.invoke(5, "t")  # wrong
    graph.invoke(None, "t", durability="later")  # wrong
    builder.add_edge(START, review)  # wrong
    builder.compile(checkpointer="a.db")  # wrong
    double("2")  # wrong
