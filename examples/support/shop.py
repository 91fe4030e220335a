"""The shop's database, and the tools that reach it. The rules are here, not in a prompt."""

from contextlib import closing
from pathlib import Path

from examples.common import open_tables

RETURN_DAYS = 30
TABLES = """
CREATE TABLE IF NOT EXISTS orders (
    id TEXT PRIMARY KEY, customer TEXT NOT NULL, item TEXT, price TEXT, status TEXT, delivered TEXT
);
CREATE TABLE IF NOT EXISTS returns (
    order_id TEXT PRIMARY KEY REFERENCES orders, reason TEXT, opened TEXT DEFAULT CURRENT_DATE
);
INSERT OR IGNORE INTO orders VALUES
    ('A1001', 'C1', 'Wireless headphones', '399.00', 'delivered', date('now', '-5 days')),
    ('A1002', 'C1', '机械键盘', '259.00', 'shipped', NULL),
    ('A1003', 'C1', 'Desk lamp', '89.00', 'delivered', date('now', '-70 days')),
    ('B2001', 'C2', '电饭煲', '329.00', 'delivered', date('now', '-2 days'))
"""
ORDERS = """
SELECT id, item, price, status, delivered, opened AS return_opened,
       CAST(julianday('now') - julianday(delivered) AS INTEGER) AS days_since_delivery
FROM orders LEFT JOIN returns ON order_id = id WHERE customer = ?
"""


def tools_for(shop: Path, customer: str) -> list:
    """The customer is fixed here, so that no words in the chat can reach another's orders."""

    def query(sql: str, *values: str) -> list[dict]:
        with closing(open_tables(shop, TABLES)) as database, database:
            return [dict(row) for row in database.execute(sql, values)]

    def list_orders() -> list[dict] | str:
        """List the customer's orders."""
        return query(ORDERS, customer) or "This customer has no orders."

    def look_up_order(order_id: str) -> dict | str:
        """Give the status of one order."""
        found = query(f"{ORDERS} AND id = ? COLLATE NOCASE", customer, order_id.strip())
        return found[0] if found else f"This customer has no order {order_id}."

    def open_return(order_id: str, reason: str) -> str:
        """Open a return for a delivered order."""
        if isinstance(order := look_up_order(order_id), str):
            return order
        if order["return_opened"]:
            return f"A return for {order['id']} is already open, since {order['return_opened']}."
        if order["days_since_delivery"] is None:
            return f"Refused: {order['id']} has not been delivered yet."
        if order["days_since_delivery"] > RETURN_DAYS:
            return f"Refused: {order['id']} was delivered more than {RETURN_DAYS} days ago."
        # The key makes this safe to repeat, should the process die before the step is stored.
        query("INSERT OR IGNORE INTO returns (order_id, reason) VALUES (?, ?)", order["id"], reason)
        return f"A return for {order['id']} is open. {order['price']} is refunded on arrival."

    return [list_orders, look_up_order, open_return]
