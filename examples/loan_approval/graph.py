"""The workflow. Credit, risk and compliance assess an application side by side; `decide` rules."""

import operator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Annotated, Literal, TypedDict

from stepwell.graph import END, START, StateGraph
from stepwell.types import interrupt

AGENTS = ["credit", "risk", "compliance"]
LOWEST_SCORE = 600
YEARLY_RATES = {740: Decimal("0.045"), 680: Decimal("0.065"), 0: Decimal("0.095")}
MOST_DEBT_TO_INCOME = Decimal("0.50")
MOST_WITHOUT_PROOF = 20_000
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
    verdict: Literal["pass", "fail", "needs proof"]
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
    if asked.amount > MOST_WITHOUT_PROOF and not asked.income_verified:
        reason = f"a loan over {MOST_WITHOUT_PROOF:,} needs verified income"
        findings.append(Finding("compliance", "needs proof", reason))
    return {"findings": findings or [Finding("compliance", "pass", "within policy")]}


def decide(loan: Loan) -> Loan:
    verdicts = {finding.verdict for finding in loan["findings"]}
    if "fail" in verdicts:
        return {"decision": "rejected"}
    if "needs proof" not in verdicts:
        return {"decision": "approved"}
    # The run ends here, and so may the process. With the answer, this node starts again.
    income = interrupt("What annual income do the documents prove?", response_schema=Decimal)
    proven = replace(loan["application"], annual_income=income, income_verified=True)
    finding = affordability(proven)
    decision = "approved" if finding.verdict == "pass" else "rejected"
    return {"application": proven, "findings": [finding], "decision": decision}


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


builder = StateGraph(Loan)
builder.add_node(credit).add_node(risk).add_node(compliance).add_node(decide)
builder.add_conditional_edges(START, intake, [*AGENTS, "decide", END])
builder.add_edge(AGENTS, "decide")
builder.add_edge("decide", END)
