import uuid

import pytest

from examples.orders.__main__ import ENDINGS, drill, ending
from examples.orders.graph import Shop, builder
from examples.orders.service import Service, serving
from examples.orders.worker import ITEMS, settle
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.runtime import Runtime

ORDER = {"order_id": "O-1", "item": "茶壶", "cents": 1999}


class Deaf(Service):
    """Acts on every request, but loses the first replies to one action."""

    def __init__(self, action, lost, stock=1):
        super().__init__({"茶壶": stock})
        self.action, self.lost = action, lost

    def handle(self, action, key, order):
        reply = super().handle(action, key, order)
        self.lost -= action == self.action
        return None if action == self.action and self.lost >= 0 else reply


def test_the_ledger_balances_after_faults_and_kills(tmp_path):
    service = Service(dict.fromkeys(ITEMS, 10), faults=0.3, seed=1)
    endings, killed = drill(service, 40, 4, tmp_path / "orders.db")
    assert (endings.keys(), endings.total(), killed) == (ENDINGS.keys(), 40, 4)
    assert service.stock.total() == 30 - endings["shipped"]


@pytest.mark.parametrize(
    ("action", "lost", "stock", "expected"),
    [
        ("charge", 3, 1, "shipped"),
        ("charge", 99, 1, "refunded"),
        ("reserve", 99, 1, "refunded, stock released"),
        ("ship", 5, 1, "shipped"),
        ("refund", 5, 0, "refunded"),
    ],
)
def test_lost_replies(action, lost, stock, expected):
    service, graph = Deaf(action, lost, stock), builder.compile(InMemorySaver())
    with serving(service) as port:
        settle(graph, Shop(port), ORDER)
    assert ending(graph.get_status("O-1"), service.ledger["O-1"]) == expected


def test_the_check_finds_the_double_charge_that_fresh_keys_would_cause(monkeypatch):
    monkeypatch.setattr(Runtime, "idempotency_key", property(lambda _: uuid.uuid4().hex))
    service = Deaf("charge", 1)
    with serving(service) as port:
        builder.compile().invoke(ORDER, context=Shop(port))
    assert ending("completed", service.ledger["O-1"]) == (
        "WRONG: completed after create charge charge reserve ship"
    )
