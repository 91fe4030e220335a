"""The graphs that the tests serve. Files tell what ran, and decide when a node may end."""

import asyncio
import operator
import os
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.language_models import GenericFakeChatModel

from stepwell.config import get_stream_writer
from stepwell.controls.secrets import Secret
from stepwell.graph import MessagesState, StateGraph
from stepwell.types import interrupt


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    gate: str
    seconds: float


@dataclass
class Context:
    colour: str = "none"


def chain(*nodes, state=State, **options):
    builder = StateGraph(state, context_schema=Context).add_sequence(nodes)
    return builder.set_entry_point(nodes[0].__name__).compile(**options)


def note(state, name):
    if state.get("gate"):
        with open(f"{state['gate']}.calls", "a") as calls:
            print(name, os.getpid(), file=calls)
    return {"log": [name]}


def first(state):
    get_stream_writer()({"进度": 1})
    return note(state, "first")


async def held(state):
    update = note(state, "held")
    while state.get("gate") and not Path(state["gate"]).exists():
        await asyncio.sleep(0.01)
    return update


def last(state):
    return note(state, "last")


def ask(state):
    note(state, "ask")
    return {"log": [interrupt("批准吗？", timeout=state.get("seconds"), default="too late")]}


def ask_again(state):
    return {"log": [interrupt("Sure?")]}


def colour(state, config, runtime):
    given = config["configurable"]
    shade = runtime.context.colour if runtime.context else None
    found = runtime.store.get(("paint",), "pot")
    return {
        "log": [
            shade,
            given.get("size"),
            given.get("langgraph_auth_user_id"),
            found and found.value,
        ]
    }


def fail(state):
    raise ValueError(f"no luck with {os.environ['VENDOR_API_KEY']} at db://me:hunter2@there")


def die(state):
    note(state, "die")
    os.kill(os.getpid(), signal.SIGKILL)


async def reply(state):
    model = GenericFakeChatModel(messages=iter([f"你好 {state['messages'][-1].content}"]))
    return {"messages": [await model.ainvoke(state["messages"])]}


def confirm(state):
    if state["messages"][-2].content == "pay":
        return {"messages": [("ai", f"paid: {interrupt('Pay?')}")]}
    return None


class Vault(TypedDict, total=False):
    card: Annotated[str, Secret]
    remark: str


def quote(state):
    return {"remark": f"charged {state['card']}"}


def check(state):
    interrupt(f"Is {state['remark']} right?")


steps = chain(first, held, last)
asks = chain(first, ask, last)
asks_twice = chain(ask, held, ask_again)
colours = chain(colour)
fails = chain(first, fail)
dies = chain(first, die)
chat = chain(reply, confirm, state=MessagesState)
nested = StateGraph(State).add_node("inner", asks).set_entry_point("inner").compile()
vault = (
    StateGraph(Vault)
    .add_node(quote, reads=["card"])
    .add_node(check)
    .set_entry_point("quote")
    .add_edge("quote", "check")
    .compile()
)
