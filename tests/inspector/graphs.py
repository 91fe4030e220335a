"""The graphs that the inspector's tests look at."""

import asyncio
import operator
import re
import time
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import BaseModel, Field

from stepwell.controls import Budget, GraphEdit, Secret, edit_graph, explain
from stepwell.graph import END, START, MessagesState, StateGraph
from stepwell.prebuilt import ToolNode, tools_condition
from stepwell.runtime import Runtime
from stepwell.types import RetryPolicy, interrupt


@dataclass
class Applicant:
    name: str
    income: Decimal
    employer: str | None = None


class Verdict(BaseModel):
    approved: bool
    rate: float = Field(4.5, ge=1, le=20, description="Yearly, in percent")
    term: Literal["12 months", "36 months", "60 months"] = "36 months"
    note: str | None = None


class Loan(TypedDict, total=False):
    applicant: Applicant
    amount: int
    account: Annotated[str, Secret]
    findings: Annotated[list[str], operator.add]
    decision: str


def identity(loan):
    time.sleep(0.02)
    return {"findings": [f"{loan['applicant'].name} is who they say"]}


def sanctions(loan):
    return {"findings": ["On no sanctions list"]}


def credit(loan, runtime: Runtime):
    if runtime.execution_info.node_attempt == 1:
        raise ConnectionError("The bureau hung up")
    time.sleep(0.15)
    return {"findings": ["Credit score 742"]}


def assess(loan):
    share = loan["amount"] / loan["applicant"].income
    explain(f"The loan is {share:.0%} of a year's income")
    return {"decision": "refer" if share > Decimal("0.5") else "approve"}


def review(loan):
    asked = {
        "question": f"Lend {loan['amount']:,} to {loan['applicant'].name}?",
        "income": loan["applicant"].income,
        "findings": loan["findings"],
    }
    verdict = interrupt(asked, response_schema=Verdict, timeout=loan["amount"], default=None)
    return {"decision": "approve" if verdict and verdict.approved else "decline"}


def reserve(loan):
    return {"findings": [f"Reserved {loan['amount']:,}"]}


def release(loan):
    return {"findings": ["Released the funds"]}


def pay(loan):
    if loan.get("account", "").startswith("closed"):
        raise LookupError(f"The bank knows no account {loan['account']}")
    return {"findings": [f"Paid into {loan.get('account', 'a new account')}"]}


def _loans():
    checks = StateGraph(Loan).add_sequence([identity, sanctions]).set_entry_point("identity")
    builder = StateGraph(Loan).add_node("screening", checks.compile())
    builder.add_node(credit, retry_policy=RetryPolicy(initial_interval=0.01, jitter=False))
    builder.add_node(assess).add_node(review).add_node(reserve, undo=release)
    builder.add_node(pay, reads=["account"])
    builder.add_edge(START, "screening").add_edge(START, "credit")
    builder.add_edge(["screening", "credit"], "assess").add_edge("reserve", "pay")
    decision = operator.itemgetter("decision")
    ways = {"approve": "reserve", "refer": "review"}
    builder.add_conditional_edges("assess", lambda loan: decision(loan), ways)
    ways = {"approve": "reserve", "decline": END}
    builder.add_conditional_edges("review", lambda loan: decision(loan), ways)
    return builder.compile(name="loans")


REPLY = "Order 1042 left the warehouse this morning, 预计明天送达。"
USAGE = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}


class Clerk(BaseChatModel):
    """It looks an order up, and replies. If the user names a file, it halts until that exists."""

    model: str = "clerk"

    @property
    def _llm_type(self):
        return "scripted"

    def _generate(self, messages, stop=None, run_manager=None, **options):
        call = {"name": "find_order", "args": {"number": 1042}, "id": f"call-{len(messages)}"}
        text, calls = (REPLY, []) if messages[-1].type == "tool" else ("", [call])
        message = AIMessage(text, tool_calls=calls, usage_metadata=USAGE)
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _astream(self, messages, stop=None, run_manager=None, **options):
        whole = self._generate(messages).generations[0].message
        gate = re.search(r"/\S+", messages[0].content)
        for index, word in enumerate(re.split("(?= )", whole.content)):
            while index == 4 and gate and not Path(gate[0]).exists():
                await asyncio.sleep(0.01)
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        last = AIMessageChunk("", tool_calls=whole.tool_calls, usage_metadata=USAGE)
        yield ChatGenerationChunk(message=last)


def find_order(number: int):
    """Where an order is."""
    return {"number": number, "status": "shipped", "carrier": "顺丰"}


async def agent(state):
    return {"messages": [await Clerk().ainvoke(state["messages"])]}


def _support():
    builder = StateGraph(MessagesState).add_node(agent).add_node("tools", ToolNode([find_order]))
    builder.add_edge(START, "agent").add_edge("tools", "agent")
    builder.add_conditional_edges("agent", tools_condition)
    return builder.compile(name="support", budget=Budget(prices={"clerk": (2.0, 10.0)}))


class Report(TypedDict, total=False):
    departments: list[str]
    lines: Annotated[list[str], operator.add]


def line(text):
    return lambda report: {"lines": [text]}


def plan(report):
    edit = GraphEdit()
    for name in report["departments"]:
        edit.add_node(name, "line", text=f"figures of {name}").add_edge("plan", name)
    edit_graph(edit.add_edge(report["departments"], "total"))


def _reports():
    builder = StateGraph(Report).add_node(plan).add_node("total", line("total"))
    return builder.add_edge(START, "plan").add_factory("line", line).compile(name="reports")


class Visit(TypedDict, total=False):
    day: date
    hours: tuple[int, int]
    host: Applicant | Verdict | None
    verdict: Verdict
    counts: dict[str, int]
    is_urgent: bool


def book(visit):
    return {"day": interrupt("Which day?", response_schema=date)}


visits = StateGraph(Visit).add_node(book).set_entry_point("book").compile()
loans, support, reports = _loans(), _support(), _reports()


def application(amount, name="Applicant 7", account="ICBC-WXYZ-0100-1234"):
    return {"applicant": Applicant(name, Decimal(100_000)), "amount": amount, "account": account}
