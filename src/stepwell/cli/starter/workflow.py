"""Refunds. A small one is paid at once, and a large one waits for a person."""

import operator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from stepwell.controls import explain
from stepwell.graph import END, START, StateGraph
from stepwell.runtime import Runtime
from stepwell.types import interrupt

LIMIT = 100


class Request(BaseModel):
    """The input. The inspector makes a form from it."""

    customer: str
    amount: int = Field(gt=0)


class Refund(Request):
    """The state, which is stored after every step."""

    approved: bool = False
    # A node's list is added to this one. Other fields are replaced.
    log: Annotated[list[str], operator.add] = []


class Decision(BaseModel):
    """The answer to the question in `review`."""

    approved: bool
    reason: str = ""


def assess(refund: Refund) -> dict[str, Any]:
    return {"approved": refund.amount <= LIMIT, "log": ["assessed"]}


def route(refund: Refund) -> Literal["pay", "review"]:
    explain("within the limit" if refund.approved else "over the limit", limit=LIMIT)
    return "pay" if refund.approved else "review"


def review(refund: Refund) -> dict[str, Any]:
    # The run stops here, for days if need be. With an answer, this node runs again from its start.
    decision = interrupt(f"Refund {refund.amount} to {refund.customer}?", response_schema=Decision)
    return {"approved": decision.approved, "log": [decision.reason or "reviewed"]}


def is_approved(refund: Refund) -> bool:
    return refund.approved


def pay(refund: Refund, runtime: Runtime) -> dict[str, Any]:
    # A crash in a node makes it run again. Pass this key to the payment service, to pay only once.
    return {"log": [f"paid {refund.amount} under the key {runtime.idempotency_key}"]}


builder = StateGraph(Refund, input_schema=Request)
builder.add_node("assess", assess)
builder.add_node("review", review)
builder.add_node("pay", pay)
builder.add_edge(START, "assess")
builder.add_conditional_edges("assess", route)
builder.add_conditional_edges("review", is_approved, {True: "pay", False: END})
builder.add_edge("pay", END)

# `stepwell run` and `stepwell serve` give it the store in STEPWELL_DB.
graph = builder.compile(name="refunds")
