"""The program that the commands are tried on."""

import asyncio
import operator
from pathlib import Path
from typing import Annotated, TypedDict

from stepwell.config import get_store
from stepwell.controls import Secret, explain
from stepwell.func import entrypoint
from stepwell.graph import START, MessagesState, StateGraph
from stepwell.types import Send, interrupt


class Order(TypedDict, total=False):
    item: str
    card: Annotated[str, Secret]
    receipt: str
    seconds: float
    approved: bool
    log: Annotated[list[str], operator.add]


def reserve(order):
    print("reserving")
    explain(order["item"])
    return {"log": ["reserved"], "receipt": f"paid with {order.get('card')}"}


def release(order):
    if Path("stuck").exists():
        raise RuntimeError("the warehouse is closed")
    Path("released").write_text(order["item"])


def review(order):
    asked = interrupt(
        order["item"], response_schema=bool, timeout=order.get("seconds"), default=False
    )
    return {"approved": asked}


async def ship(order):
    await asyncio.sleep(60 if Path("slow").exists() else 0)
    if Path("down").exists():
        raise RuntimeError(f"no carrier for {order['item']} on {order.get('card')}")
    return {"log": ["shipped" if order["approved"] else "dropped"]}


def _orders(**undo):
    builder = StateGraph(Order).add_node(reserve, reads=["item", "card"], **undo).add_node(review)
    builder.add_node(ship, reads=["item", "card", "approved"])
    return (
        builder.add_edge(START, "reserve").add_edge("reserve", "review").add_edge("review", "ship")
    )


orders = _orders().compile(name="orders")
undoable = _orders(undo=release).compile(name="undoable")


class Poll(TypedDict, total=False):
    votes: Annotated[list, operator.add]


votes = StateGraph(Poll).add_node("vote", lambda name: {"votes": [[name, interrupt(name)]]})
votes.add_conditional_edges(START, lambda _: [Send("vote", "bo"), Send("vote", "cy")], ["vote"])

inner = StateGraph(Poll).add_node("ask", lambda _: {"votes": [interrupt("inside?")]})
inner.add_edge(START, "ask")
nested = StateGraph(Poll).add_node("committee", inner.compile()).add_edge(START, "committee")


def reply(state, runtime):
    seen = get_store().get(("chat",), "turns")
    turns = (seen.value["n"] if seen else 0) + 1
    get_store().put(("chat",), "turns", {"n": turns})
    return {"messages": [("ai", f"你好 {runtime.context['name']} {turns}")]}


chat = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")


@entrypoint()
def doubler(number):
    return number * interrupt("by?")
