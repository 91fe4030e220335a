import os
import subprocess
import sys
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest

from examples.loan_approval.__main__ import SAMPLE
from examples.loan_approval.graph import RULES, build, builder
from examples.loan_approval.reading import InputError, money, read_applications
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.errors import InvalidUpdateError
from stepwell.types import Command

CHECKOUT = Path(__file__).parents[2]
TEXT = SAMPLE.read_text("utf-8")
APPLICATIONS = read_applications(SAMPLE)


@pytest.fixture
def run(tmp_path):
    def command(*words, **env):
        return subprocess.run(
            [sys.executable, "-m", "examples.loan_approval", *map(str, words)],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": str(CHECKOUT), "PYTHONIOENCODING": "utf-8", **env},
            capture_output=True,
            encoding="utf-8",
        )

    return command


def test_demo_pauses_answers_and_does_not_apply_twice(run, tmp_path):
    (tmp_path / "demo.db").write_text("left from before")
    done = run("demo")
    assert done.stdout.endswith("stepwell inspect demo.db\n")
    assert done.returncode == 0, done.stderr
    _, applied, answered, history, backtested, again = done.stdout.split("\n$ python ")
    assert [line.split(" (")[0] for line in applied.splitlines() if line.startswith("L-")] == [
        "L-1001: approved",
        "L-1002: waiting for proof of income",
        "L-1003: rejected",
        "L-1004: rejected",
        "L-1005: rejected",
        "L-1006: approved",
    ]
    assert "no loans for this purpose: 炒股" in applied
    assert "with 3,569.63 a month, debts take 20.2%" in applied
    assert "L-1002: approved" in answered
    assert "compliance, credit, risk" in history and history.endswith("approve\n")
    assert "needs verified income (rules 1+" in history and "prove? 138000.00" in history
    assert "1 of 6 would go another way" in backtested and "'L-1002': differs" in backtested
    assert "decision: 'approved' -> 'rejected'" in backtested
    assert "L-1002: already on file, approved" in again
    assert again.count("already on file") == 6
    with SqliteSaver.from_conn_string(str(tmp_path / "demo.db")) as saver:
        assert len(list(builder.compile(saver).get_state_history("L-1001"))) == 5


def test_apply_finishes_a_thread_that_was_cut_short(run, tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "loans.db")) as saver:
        builder.compile(saver).invoke(
            {"application": APPLICATIONS[0]}, "L-1001", interrupt_before=["decide"]
        )
    printed = run("apply", SAMPLE, PYTHONIOENCODING="ascii").stdout
    assert printed.startswith("L-1001: approved")
    assert printed.split("L-1002")[0].count("credit") == 1
    assert "no open question: it is approved" in run("answer", "L-1001", "1").stderr
    assert "No application has the id 'L-9'" in run("history", "L-9").stderr


@pytest.mark.parametrize(("income", "decision"), [(138000, "approved"), (60000, "rejected")])
def test_the_proven_income_decides_even_if_the_application_came_twice(income, decision):
    graph, given = builder.compile(InMemorySaver()), {"application": APPLICATIONS[1]}
    graph.invoke(given, "t")
    assert len(graph.invoke(given, "t")["findings"]) == 3
    loan = graph.invoke(Command(resume=Decimal(income)), "t")
    assert (loan["decision"], loan["application"].annual_income) == (decision, income)
    assert graph.invoke(given, "t")["findings"] == loan["findings"]


@pytest.mark.parametrize(
    ("change", "failed"),
    [
        ({"credit_score": 600}, []),
        ({"credit_score": 599}, ["credit"]),
        ({"annual_income": Decimal(0)}, ["risk"]),
        ({"term_months": 61}, ["compliance"]),
        ({"purpose": "Buying CRYPTO"}, ["compliance"]),
    ],
)
def test_rules(change, failed):
    loan = builder.compile().invoke({"application": replace(APPLICATIONS[0], **change)})
    assert [finding.agent for finding in loan["findings"] if finding.verdict == "fail"] == failed
    assert loan["decision"] == ("rejected" if failed else "approved")


def test_without_proof_in_time_the_loan_is_rejected(run, tmp_path, monkeypatch):
    with SqliteSaver.from_conn_string(str(tmp_path / "loans.db")) as saver:
        graph = builder.compile(saver, name="loan_approval")
        graph.invoke({"application": APPLICATIONS[1]}, "in time")
        monkeypatch.setattr("examples.loan_approval.graph.TIME_FOR_PROOF", 0.001)
        graph.invoke({"application": APPLICATIONS[1]}, "late")
    assert "deadline" in run("answer", "late", "138000").stderr
    printed = run("expire").stdout
    assert printed.startswith("late: rejected") and printed.endswith("came in time\n")


def test_an_edit_of_the_rules_applies_at_once_unless_it_is_bad(tmp_path):
    rules, text = tmp_path / "rules.yaml", RULES.read_text()
    rules.write_text(text)
    graph, given = build(rules).compile(InMemorySaver()), {"application": APPLICATIONS[1]}
    assert "__interrupt__" in graph.invoke(given, "before")
    for edited in (text.replace("20000", "90000"), text.replace("goto: reject", "goto: rejcet")):
        rules.write_text(edited)
        assert graph.invoke(given, str(hash(edited)))["decision"] == "approved"


def test_an_agent_cannot_decide(monkeypatch):
    def risk(loan):
        return {"decision": "approved"}

    monkeypatch.setattr("examples.loan_approval.graph.risk", risk)
    with pytest.raises(InvalidUpdateError, match="'risk' wrote 'decision'"):
        build().compile().invoke({"application": APPLICATIONS[2]})


def read(tmp_path, text, saved_as="utf-8", **options):
    (tmp_path / "a.csv").write_bytes(text.encode(saved_as))
    return read_applications(tmp_path / "a.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        "贷款申请\n\n" + TEXT.replace("\n", "\n,,,\n"),
        TEXT.replace(",", ";").replace("Van;", "Van,").replace(".", ","),
        TEXT.replace("application_id", " Application ID").replace("yes", "是"),
        TEXT + TEXT.splitlines()[1],
    ],
)
def test_a_file_as_spreadsheets_save_it_reads_the_same(tmp_path, text):
    assert read(tmp_path, text) == APPLICATIONS


def test_another_encoding_must_be_named(tmp_path):
    with pytest.raises(InputError, match="--encoding gb18030"):
        read(tmp_path, TEXT, "gb18030")
    assert read(tmp_path, TEXT, "gb18030", encoding="gb18030") == APPLICATIONS


@pytest.mark.parametrize("text", ["85000.5", "85,000.50", "85.000,50", "85 000,5", "￥85000.50"])
def test_spellings_of_money(text):
    assert money(text) == Decimal("85000.50")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("炒股", "\x1b[2J炒股", "Line 5: purpose .* control character"),
        ("120000,36", "120.000,36", "Line 2: amount .* decimals or thousands"),
        ("120000,36", "1.2E+05,36", "Line 2: amount .* exponent"),
        ("120000,36", "-5,36", "Line 2: amount"),
        ("120000,36", "120,000,36", "Line 2 has more cells"),
        (",742,", ",,", "Line 2: credit_score is empty"),
        ("L-1003", "L-1001", "Line 4: the id L-1001 is already used"),
        ("monthly_debt", "debt", "columns monthly_debt"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, TEXT.replace(old, new))
