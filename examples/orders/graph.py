"""The workflow. Each step is one request to the shop, and all but the last can be undone."""

import json
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import TypedDict

from stepwell.graph import START, StateGraph
from stepwell.runtime import Runtime
from stepwell.types import RetryPolicy


class Order(TypedDict, total=False):
    order_id: str
    item: str
    cents: int
    charge: str
    reservation: str
    parcel: str


@dataclass(frozen=True)
class Shop:
    """The run's context: where the service listens."""

    port: int


class RefusedError(Exception):
    """The shop said no, so the request had no effect. Asking again would not help."""


def post(runtime: Runtime[Shop], action: str, order: Order) -> str:
    """After a `ConnectionError`, nobody knows whether the request took effect."""
    connection = HTTPConnection("127.0.0.1", runtime.context.port, timeout=10)
    # The key is the same on every retry and after a crash, so the shop acts on it only once.
    headers = {"Idempotency-Key": runtime.idempotency_key}
    try:
        connection.request("POST", f"/{action}", json.dumps(order).encode(), headers)
        reply = connection.getresponse()
        text = reply.read().decode()
    except (OSError, HTTPException) as error:
        raise ConnectionError(f"{action}: no reply") from error
    finally:
        connection.close()
    if reply.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        raise ConnectionError(f"{action}: {text}")
    if reply.status != HTTPStatus.OK:
        raise RefusedError(text)
    return text


def create(order: Order, runtime: Runtime[Shop]) -> None:
    post(runtime, "create", order)


def void(order: Order, runtime: Runtime[Shop]) -> None:
    """Close the order, and have the shop give back whatever it still holds for it.

    A charge may go through although every reply is lost. Then `pay` never finishes, and `refund`
    never runs. So the step before it answers for that charge, by the order's id.
    """
    post(runtime, "void", order)


def pay(order: Order, runtime: Runtime[Shop]) -> Order:
    return {"charge": post(runtime, "charge", order)}


def refund(order: Order, runtime: Runtime[Shop]) -> None:
    post(runtime, "refund", order)


def reserve(order: Order, runtime: Runtime[Shop]) -> Order:
    return {"reservation": post(runtime, "reserve", order)}


def release(order: Order, runtime: Runtime[Shop]) -> None:
    post(runtime, "release", order)


def ship(order: Order, runtime: Runtime[Shop]) -> Order:
    return {"parcel": post(runtime, "ship", order)}


BRIEFLY = RetryPolicy(
    initial_interval=0.02, max_interval=1, max_attempts=4, jitter=False, retry_on=ConnectionError
)
# Nothing undoes these two if their replies are lost, so they ask until they know.
PATIENTLY = BRIEFLY._replace(max_attempts=1000)

builder = StateGraph(Order, Shop)
builder.add_node(create, undo=void, retry_policy=PATIENTLY)
builder.add_node(pay, undo=refund, retry_policy=BRIEFLY)
builder.add_node(reserve, undo=release, retry_policy=BRIEFLY)
builder.add_node(ship, retry_policy=PATIENTLY)
builder.add_edge(START, "create").add_edge("create", "pay")
builder.add_edge("pay", "reserve").add_edge("reserve", "ship")
