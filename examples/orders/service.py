"""A shop's payment, stock and shipping API on loopback. It fails on purpose, and keeps a ledger."""

import json
import random
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .graph import Order

FAULTS = ("error before the effect", "error after the effect", "lost reply")
REFUSALS = {"charge": "card declined", "ship": "address not served"}
REVERSALS = {"charge": "refund", "reserve": "release"}
OUTAGE = 6
"""How many requests in a row an outage lasts: more than `pay` and `reserve` will try."""

Reply = tuple[HTTPStatus, str]


class Service:
    """It knows a repeated request only by its key. Under a new key it would charge again."""

    def __init__(self, stock: dict[str, int], faults: float = 0, seed: int = 0) -> None:
        self.stock, self.faults, self.seed = Counter(stock), faults, seed
        self.ledger: defaultdict[str, list[str]] = defaultdict(list)
        """For each order, the actions that took effect."""
        self.injected: Counter[str] = Counter()
        self.before_reply: Callable[[], None] = lambda: None
        self._replies: dict[str, Reply] = {}
        self._requests: Counter[tuple[str, str]] = Counter()
        self._lock = threading.Lock()

    def handle(self, action: str, key: str, order: Order) -> Reply | None:
        with self._lock:
            fault = self._fault(action, order["order_id"])
            if fault != "error before the effect" and key not in self._replies:
                self._replies[key] = self._act(action, order)
            self.before_reply()
            if fault is None:
                return self._replies[key]
            self.injected[fault] += 1
            return None if fault == "lost reply" else (HTTPStatus.BAD_GATEWAY, "try again")

    def _dice(self, *about: object) -> random.Random:
        """An order meets the same faults, however the requests of different orders interleave."""
        return random.Random(repr((self.seed, *about)))

    def _fault(self, action: str, order_id: str) -> str | None:
        self._requests[action, order_id] += 1
        nth = self._requests[action, order_id]
        if nth <= OUTAGE and self._dice("outage", action, order_id).random() < self.faults / 4:
            return "lost reply"
        dice = self._dice(action, order_id, nth)
        return dice.choice(FAULTS) if dice.random() < self.faults else None

    def _act(self, action: str, order: Order) -> Reply:
        if refusal := self._refusal(action, order):
            self.injected[refusal] += 1
            return HTTPStatus.CONFLICT, refusal
        done = self.ledger[order["order_id"]]
        held = [back for act, back in REVERSALS.items() if done.count(act) > done.count(back)]
        done += [*held, action] if action == "void" else [action]
        if action == "reserve":
            self.stock[order["item"]] -= 1
        elif action == "release" or (action == "void" and "release" in held):
            self.stock[order["item"]] += 1
        if action == "void" and "refund" in held:
            self.injected["charge never confirmed"] += 1
        return HTTPStatus.OK, f"{action}-{len(self._replies) + 1}"

    def _refusal(self, action: str, order: Order) -> str | None:
        if "void" in self.ledger[order["order_id"]]:
            return "order closed"
        if action == "reserve" and self.stock[order["item"]] <= 0:
            return "out of stock"
        is_unlucky = self._dice("refusal", action, order["order_id"]).random() < self.faults / 4
        return REFUSALS.get(action) if is_unlucky else None


@contextmanager
def serving(service: Service) -> Iterator[int]:
    """Serve on a free port, and give its number."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            # A client that is killed leaves half a request, or nobody to reply to.
            with suppress(ConnectionError, json.JSONDecodeError):
                order = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
                if reply := service.handle(self.path[1:], self.headers["Idempotency-Key"], order):
                    self.send_response_only(reply[0])
                    self.send_header("Content-Length", str(len(reply[1].encode())))
                    self.end_headers()
                    self.wfile.write(reply[1].encode())

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
