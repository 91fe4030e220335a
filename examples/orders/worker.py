"""Takes every order to its end. It may be killed at any moment, and started again."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.graph.state import CompiledStateGraph

from .graph import Order, RefusedError, Shop, builder

ITEMS = ("茶壶", "kettle", "lamp")


def sample_orders(count: int) -> list[Order]:
    return [
        {"order_id": f"O-{n}", "item": ITEMS[n % len(ITEMS)], "cents": 1000 + n}
        for n in range(count)
    ]


def settle(graph: CompiledStateGraph, shop: Shop, order: Order) -> None:
    thread = order["order_id"]
    # After a crash or an undo that failed, a run with no input goes on from where it stopped.
    while graph.get_status(thread) not in ("completed", "failed"):
        is_new = graph.get_state(thread).created_at is None
        with suppress(RefusedError, ConnectionError):
            graph.invoke(order if is_new else None, thread, context=shop)


def main(database: str, port: str, count: str) -> None:
    with SqliteSaver.from_conn_string(database) as saver, ThreadPoolExecutor(8) as pool:
        graph = builder.compile(saver, name="orders")
        list(pool.map(partial(settle, graph, Shop(int(port))), sample_orders(int(count))))


if __name__ == "__main__":
    main(*sys.argv[1:])
