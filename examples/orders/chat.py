"""Order by talking. The model picks the next status, and only from the legal ones."""

import uuid
from contextvars import Context
from typing import Literal

from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from examples.common import App, chat, options, started
from stepwell.graph import START, MessagesState, StateGraph
from stepwell.prebuilt import guarded_router, structured

from .graph import Order, Shop, builder
from .service import Service, serving
from .worker import settle

CENTS = {"茶壶": 8800, "kettle": 12900, "lamp": 5900}
PRICES = ", ".join(f"{item} {cents / 100:.2f}" for item, cents in CENTS.items())
OPEN = {
    "browsing": "the customer asks or says something, and wants no item now",
    "quoted": "the customer wants to buy an item, or another than the one quoted",
}
# Only a quote leads to payment, and no words lead to "shipped": the workflow alone sets that.
TRANSITIONS = {
    "browsing": OPEN,
    "quoted": {**OPEN, "confirmed": "the customer's last message clearly accepts the quote"},
    "shipped": OPEN,
    "failed": OPEN,
}


class Wish(BaseModel):
    item: Literal[(*CENTS, "none of these")]


class Visit(MessagesState):
    status: str
    summary: str
    order: Order


def build(app: App, shop: Shop):
    orders = builder.compile(app.saver, name="orders")

    def greet(visit: Visit):
        return {"status": visit.get("status", "browsing")}

    def reply(visit: Visit):
        told = f"You are a shop's assistant. It sells: {PRICES}. You cannot change an order."
        return {"messages": [app.write(told, history=visit["messages"])]}

    def quote(visit: Visit):
        prompt = app.prompt("Which item does the customer want now?", history=visit["messages"])
        try:
            item = structured(app.model, Wish).invoke(prompt).item
        except OutputParserException:
            item = None
        if item not in CENTS:
            return said("browsing", f"Which would you like? We sell: {PRICES}.")
        order = {"order_id": f"O-{uuid.uuid4().hex[:12]}", "item": item, "cents": CENTS[item]}
        text = f"One {item} costs {CENTS[item] / 100:.2f}. Shall I place the order?"
        return {"order": order, **said("quoted", text)}

    def place(visit: Visit):
        order_id = visit["order"]["order_id"]
        # In an empty context the order is a thread of its own, so its undoing ends with itself.
        Context().run(settle, orders, shop, visit["order"])
        if orders.get_status(order_id) == "completed":
            return said("shipped", f"Order {order_id} is paid and shipped.")
        return said("failed", f"Order {order_id} could not be filled. Any charge is refunded.")

    router = guarded_router(
        app.model,
        TRANSITIONS,
        fallback="browsing",
        instructions=f"You follow a customer's chat with a shop that sells: {PRICES}.",
        summary_key="summary",
        max_tokens=app.prompt_tokens,
    )
    graph = StateGraph(Visit).add_sequence([greet, ("router", router)]).add_edge(START, "greet")
    graph.add_node(reply).add_node(quote).add_node(place)
    steps = {"browsing": "reply", "quoted": "quote", "confirmed": "place"}
    graph.add_conditional_edges("router", lambda visit: visit["status"], steps)
    return graph.compile(app.saver, name="order_chat")


def said(status: str, text: str):
    return {"status": status, "messages": [AIMessage(text)]}


def main() -> None:
    parser = options("orders.chat", __doc__)
    parser.add_argument("--customer", default="C1", help="each has a conversation of their own")
    args = parser.parse_args()
    with started(args) as app, serving(Service(dict.fromkeys(CENTS, 3))) as port:
        chat(build(app, Shop(port)), f"chat-{args.customer}", f"We sell: {PRICES}.")


if __name__ == "__main__":
    main()
