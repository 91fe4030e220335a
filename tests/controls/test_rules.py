import threading
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, TypedDict

import pytest
from pydantic import BaseModel

from stepwell.checkpoint.audit import audit
from stepwell.controls import Secret
from stepwell.graph import START, StateGraph
from stepwell.rules import Rules, RulesError

GOOD = """\
version: 1.10
rules:
  - name: small
    when: amount < 1000
    goto: approve
    reason: 小额贷款
  - when: amount > 9000
    goto: END
  - otherwise: review
"""


class Loan(TypedDict, total=False):
    amount: Any
    客户: Any
    card: Annotated[str, Secret]
    outcome: str


def loans(rules, saver=None, schema=Loan, paths=None):
    graph = StateGraph(schema)
    graph.add_node("score", lambda state: None).add_edge(START, "score")
    for name in ("approve", "review"):
        graph.add_node(name, lambda state, name=name: {"outcome": name})
    return graph.add_conditional_edges("score", rules, paths).compile(checkpointer=saver)


def outcome(app, amount):
    return app.invoke({"amount": amount}).get("outcome")


def one_rule(when):
    return Rules(lambda: {"rules": [{"when": when, "goto": "approve"}, {"otherwise": "review"}]})


@pytest.fixture
def file(tmp_path):
    (tmp_path / "rules.yaml").write_text(GOOD, "utf-8")
    return tmp_path / "rules.yaml"


def test_each_decision_records_its_rule_and_version_in_a_subgraph(file, call, reopen):
    rules = Rules(file)
    outer = StateGraph(Loan).add_node("loan", loans(rules)).add_edge(START, "loan")
    app, versions = outer.compile(checkpointer=reopen()), []
    for thread, expected in (("a", "approve"), ("b", "review")):
        config = {"configurable": {"thread_id": thread}}
        assert call(app, "invoke", {"amount": 500}, config)["outcome"] == expected
        versions.append(rules.version)
        file.write_text(GOOD.replace("1000", "100"), "utf-8")
    a, b = ([why for entry in audit(reopen(), t) for why in entry.why] for t in "ab")
    assert a == [
        {"node": "score", "reason": "小额贷款", "rule": "small", "rules_version": versions[0]}
    ]
    assert (b[0]["rule"], b[0]["rules_version"]) == ("otherwise", versions[1])
    assert versions[0] != versions[1]
    assert versions[0].startswith("1.10+")


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("amount < 1000", "amount <", "no expression"),
        ("amount < 1000", "amuont < 1", "'amount'"),
        ("amount < 1000", "card == '1'", "'card', which is not a field"),
        ("amount < 1000", "amount.pop()", "calls amount.pop"),
        ("amount < 1000", "9 ** 9 ** 9", "Pow"),
        ("amount < 1000", "", "empty"),
        ("amount < 1000", "-" * 9000 + "1", "too deeply"),
        ("goto: approve", "goto: aprove", "'approve'"),
        ("goto: approve", "go: approve", "unknown field `go`"),
        ("  - when: amount >", "    when: amount >", "twice"),
        ("rules:", "rules: [", "not YAML"),
        ("rules:", "#" * 600_000 + "\nrules:", "larger"),
    ],
    ids=lambda text: text[:16],
)
def test_a_bad_edit_keeps_the_last_good_rules_and_is_reported_once(file, caplog, old, new, said):
    rules = Rules(file)
    app = loans(rules)
    assert outcome(app, 9999) is None
    file.write_text(GOOD.replace(old, new), "utf-8")
    assert [outcome(app, 5), outcome(app, 5000)] == ["approve", "review"]
    assert said in rules.error
    assert [record.levelname for record in caplog.records] == ["ERROR"]
    file.write_text(GOOD.replace("1000", "1"), "utf-8")
    assert (outcome(app, 5), rules.error) == ("review", None)


def test_no_part_of_a_file_is_taken_for_the_whole(file):
    rules = Rules(file)
    app, edited = loans(rules), GOOD.replace("1000", "1").strip().encode()
    for size in range(len(edited)):
        file.write_bytes(edited[:size])
        assert outcome(app, 5) == "approve"
        assert rules.error
    file.unlink()
    assert outcome(app, 5) == "approve"


@pytest.mark.parametrize("bad", ["rules: [", GOOD.replace("approve", "nowhere")])
def test_a_restart_with_bad_rules_needs_the_kept_ones(file, tmp_path, bad):
    first = Rules(file, last_good=tmp_path / "kept.yaml")
    outcome(loans(first), 5)
    file.write_text(bad, "utf-8")
    again = Rules(file, last_good=tmp_path / "kept.yaml")
    assert (outcome(loans(again), 5), again.version) == ("approve", first.version)
    assert again.error
    with pytest.raises(RulesError, match="cannot be used"):
        outcome(loans(Rules(file)), 5)


def test_a_slow_or_failing_service_holds_up_no_other_run():
    asked, release = threading.Event(), threading.Event()

    def service():
        if threading.current_thread().name != "slow":
            return GOOD
        asked.set()
        release.wait(60)
        raise ConnectionError("down")

    rules = Rules(service, every=0)
    app, results = loans(rules), []
    outcome(app, 5)
    slow = threading.Thread(target=lambda: results.append(outcome(app, 5)), name="slow")
    slow.start()
    assert asked.wait(60)
    assert (outcome(app, 5), results) == ("approve", [])
    release.set()
    slow.join()
    assert (results, rules.error) == (["approve"], "ConnectionError: down")
    assert (outcome(app, 5), rules.error) == ("approve", None)


def test_a_path_map_limits_where_rules_can_go(file):
    app = loans(Rules(file), paths=["approve", "review"])
    with pytest.raises(RulesError, match="goes to 'END'"):
        outcome(app, 5)


@dataclass
class Customer:
    city: str
    debts: list


class LoanModel(BaseModel):
    amount: Decimal
    客户: Customer
    outcome: str = ""


@pytest.mark.parametrize("schema", [Loan, LoanModel])
@pytest.mark.parametrize(
    "when",
    [
        "客户.city in ['上海', '北京'] and 1.5 < amount * 2 <= 20",
        "any(debt.late for debt in 客户.debts)\nand not outcome",
        "sum(debt['sum'] for debt in 客户.debts) == 3 and get(客户, 'age') == null",
    ],
)
def test_conditions_read_nested_data(schema, when):
    given = {"amount": Decimal(10), "客户": Customer("上海", [{"late": True, "sum": 3}])}
    assert loans(one_rule(when), schema=schema).invoke(given)["outcome"] == "approve"


@pytest.mark.parametrize("when", ["outcome < 1", "amount.__class__", "'x' * amount"])
def test_a_rule_that_cannot_be_applied_stops_the_run(when):
    with pytest.raises(RulesError, match=r"'rule 1' .* cannot be applied"):
        outcome(loans(one_rule(when)), 5)
