"""The workflow. Credit, risk and compliance assess an application side by side; rules decide."""

import operator
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, TypedDict

from stepwell.graph import END, START, StateGraph
from stepwell.rules import Rules
from stepwell.types import Command, interrupt

RULES = Path(__file__).with_name("rules.yaml")
AGENTS = ["credit", "risk", "compliance"]
LOWEST_SCORE = 600
YEARLY_RATES = {740: Decimal("0.045"), 680: Decimal("0.065"), 0: Decimal("0.095")}
MOST_DEBT_TO_INCOME = Decimal("0.50")
TIME_FOR_PROOF = timedelta(days=14)
LONGEST_TERM = 60
BARRED_PURPOSES = ("gambling", "crypto", "stock trading", "赌博", "虚拟货币", "炒股", "首付")


@dataclass(frozen=True)
class Application:
    application_id: str
    purpose: str
    amount: Decimal
    term_months: int
    annual_income: Decimal
    monthly_debt: Decimal
    credit_score: int
    income_verified: bool


@dataclass(frozen=True)
class Finding:
    agent: str
    verdict: Literal["pass", "fail"]
    reason: str


class Loan(TypedDict, total=False):
    application: Application
    findings: Annotated[list[Finding], operator.add]
    decision: Literal["approved", "rejected"]


def credit(loan: Loan) -> Loan:
    score = loan["application"].credit_score
    if score < LOWEST_SCORE:
        return {"findings": [Finding("credit", "fail", f"score {score} is under {LOWEST_SCORE}")]}
    reason = f"score {score} earns a rate of {yearly_rate(score):.1%}"
    return {"findings": [Finding("credit", "pass", reason)]}


def risk(loan: Loan) -> Loan:
    return {"findings": [affordability(loan["application"])]}


def compliance(loan: Loan) -> Loan:
    asked, findings = loan["application"], []
    if any(word in asked.purpose.casefold() for word in BARRED_PURPOSES):
        findings.append(
            Finding("compliance", "fail", f"no loans for this purpose: {asked.purpose}")
        )
    if asked.term_months > LONGEST_TERM:
        findings.append(Finding("compliance", "fail", f"the term is over {LONGEST_TERM} months"))
    return {"findings": findings or [Finding("compliance", "pass", "within policy")]}


def ask_for_proof(loan: Loan) -> Command[Literal["risk", "decide"]]:
    # The run ends here, and so may the process. With the answer, this node starts again.
    income = interrupt(
        "What annual income do the documents prove?",
        response_schema=Decimal,
        timeout=TIME_FOR_PROOF,
        default=None,
    )
    if income is None:
        late = Finding("compliance", "fail", "no proof of income came in time")
        return Command(update={"findings": [late]}, goto="decide")
    proven = replace(loan["application"], annual_income=income, income_verified=True)
    return Command(update={"application": proven}, goto="risk")


def stressed_risk(loan: Loan) -> Loan:
    """A candidate for `risk`: could the applicant still pay after losing half the income?"""
    asked = loan["application"]
    return {"findings": [affordability(replace(asked, annual_income=asked.annual_income / 2))]}


def yearly_rate(score: int) -> Decimal:
    return next(rate for lowest, rate in YEARLY_RATES.items() if score >= lowest)


def affordability(asked: Application) -> Finding:
    if asked.annual_income <= 0:
        return Finding("risk", "fail", "no income")
    rate = yearly_rate(asked.credit_score) / 12
    payment = asked.amount * rate / (1 - (1 + rate) ** -asked.term_months)
    share = (payment + asked.monthly_debt) * 12 / asked.annual_income
    reason = (
        f"with {payment:,.2f} a month, debts take {share:.1%} of {asked.annual_income:,.2f} a year"
        f" (limit {MOST_DEBT_TO_INCOME:.0%})"
    )
    return Finding("risk", "pass" if share <= MOST_DEBT_TO_INCOME else "fail", reason)


def intake(loan: Loan) -> str | list[str]:
    """Two commands may race to submit one application. The later must not assess it again."""
    if "decision" in loan:
        return END
    return "decide" if loan["findings"] else AGENTS


def build(rules: Path = RULES) -> StateGraph:
    """No agent can decide, or change the application: each node owns what it `writes`."""
    builder = StateGraph(Loan)
    for agent in credit, risk, compliance:
        builder.add_node(agent, reads=["application"], writes=["findings"])
        builder.add_edge(agent.__name__, "decide")
    builder.add_node("decide", lambda loan: None, writes=[])
    builder.add_node(ask_for_proof, writes=["application", "findings"])
    builder.add_node("approve", lambda loan: {"decision": "approved"}, writes=["decision"])
    builder.add_node("reject", lambda loan: {"decision": "rejected"}, writes=["decision"])
    builder.add_conditional_edges(START, intake, [*AGENTS, "decide", END])
    builder.add_conditional_edges("decide", Rules(rules), ["approve", "reject", "ask_for_proof"])
    return builder


builder = build()
