import asyncio
import functools
import operator
from typing import Literal

import pytest
from langchain_core.tools import tool
from pydantic import BaseModel


class Verdict(BaseModel):
    """A decision on a loan."""

    decision: Literal["approve", "reject"]
    reason: str = ""


APPROVE = {"decision": "approve", "reason": "收入稳定"}


@tool
def look_up(order: str) -> str:
    """Find an order."""
    return f"{order} 已发货"


@tool
def refund(order: str) -> str:
    """Refund an order."""
    return "done"


def _joined(chunks):
    return functools.reduce(operator.add, chunks)


async def _collect(stream):
    return [chunk async for chunk in stream]


WAYS = {
    "invoke": lambda model, prompt: model.invoke(prompt),
    "ainvoke": lambda model, prompt: asyncio.run(model.ainvoke(prompt)),
    "stream": lambda model, prompt: _joined(model.stream(prompt)),
    "astream": lambda model, prompt: _joined(asyncio.run(_collect(model.astream(prompt)))),
}
every_way = pytest.mark.parametrize("ask", WAYS.values(), ids=WAYS)
