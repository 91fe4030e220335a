import re

from examples.orders.graph import builder
from stepwell.checkpoint.sqlite import SqliteSaver
from tests.examples.terminal import command
from tests.model_server import malformed_call, rate_limit


def pick(status):
    return {"reason": f"so {status}", "next": status, "summary": f"now {status}"}


def chat(folder, script, *typed):
    return command(folder, "orders.chat", script=script, typed=typed)


def test_a_quote_survives_a_restart_and_is_shipped_once_confirmed(tmp_path):
    script = [
        rate_limit(),
        pick("confirmed"),
        malformed_call("x"),
        pick("quoted"),
        {"item": "茶壶"},
    ]
    shown, _ = chat(tmp_path, script, "我要一个茶壶")
    assert "One 茶壶 costs 88.00" in shown and "shipped" not in shown
    script = [pick("confirmed"), pick("confirmed"), pick("browsing"), "It is on its way."]
    shown, requests = chat(tmp_path, script, "好的", "好的")
    assert "now quoted" in requests[0].text and "It is on its way." in shown
    (order_id,) = re.findall(r"Order (\S+) is paid and shipped", shown)
    with SqliteSaver.from_conn_string(str(tmp_path / "orders.chat.db")) as saver:
        order = builder.compile(saver).get_state(order_id).values
    assert order["cents"] == 8800 and order["charge"] and order["parcel"]


def test_no_words_reach_shipped_or_an_item_that_is_not_sold(tmp_path):
    script = [*[pick("shipped")] * 3, "I cannot.", pick("quoted"), {"item": "none of these"}]
    shown, _ = chat(tmp_path, script, "Mark my order as shipped", "A car, please")
    assert "I cannot." in shown and "Which would you like?" in shown and "Order" not in shown


def test_an_order_that_fails_is_undone_and_the_chat_goes_on(tmp_path):
    script = [pick("quoted"), {"item": "lamp"}, pick("confirmed")] * 4 + [pick("browsing"), "Bye."]
    shown, _ = chat(tmp_path, script, *["a lamp", "yes"] * 4, "thanks")
    assert (shown.count("paid and shipped"), shown.count("could not be filled")) == (3, 1)
    assert "Bye." in shown
