"""Running one program on Stepwell and on LangGraph, and a model that follows a script."""

import asyncio
import dataclasses
import importlib
import warnings
from types import SimpleNamespace

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

THREAD = {"configurable": {"thread_id": "t"}}
_MODULES = (
    "checkpoint.memory store.memory config runtime managed types graph graph.message prebuilt "
    "prebuilt.tool_node prebuilt.chat_agent_executor"
)


def package(name, mode="sync"):
    """The public names of a package, and `run(runnable, ...)` to invoke in the given mode."""
    names = {}
    for module in _MODULES.split():
        names = vars(importlib.import_module(f"{name}.{module}")) | names

    def run(runnable, *args, **options):
        if mode == "sync":
            return runnable.invoke(*args, **options)
        return asyncio.run(runnable.ainvoke(*args, **options))

    return SimpleNamespace(**names | {"run": run, "mode": mode})


def plain(value):
    """A value without the ids and the classes that differ from run to run."""
    kind = type(value).__name__
    if isinstance(value, BaseMessage):
        return plain(value.model_dump(exclude={"id"}))
    if kind == "Interrupt":
        return kind, plain(value.value)
    if kind == "Command":
        return kind, plain([value.graph, value.update, value.goto])
    if kind == "Send":
        return kind, value.node, plain(value.arg)
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return kind, plain(vars(value))
    if isinstance(value, dict):
        return {k: plain(v) for k, v in value.items() if k != "id" or "role" not in value}
    return [plain(one) for one in value] if isinstance(value, list | tuple) else value


def outcome(program, *args):
    try:
        return plain(program(*args))
    except Exception as error:
        return "raised", type(error).__name__


def agree(program, mode="sync", may_raise=False):
    """Run `program(package)` on both, and return what both gave."""

    def attempt(name):
        given = package(name, mode)
        return outcome(program, given) if may_raise else plain(program(given))

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = attempt("langgraph")
    ours = attempt("stepwell")
    assert ours == theirs
    return ours


def call(name, id="1", /, **args):
    return {"name": name, "args": args, "id": id, "type": "tool_call"}


def asking(*calls):
    return {"messages": [AIMessage("", tool_calls=list(calls))]}


def contents(state):
    return [m["content"] if isinstance(m, dict) else m.content for m in state["messages"]]


def graph_of(p, node, schema=None, **options):
    builder = p.StateGraph(schema or p.MessagesState).add_node("tools", node)
    return builder.add_edge(p.START, "tools").compile(**options)


@tool
def divide(a: int, b: int = 2) -> float:
    """Divide a by b."""
    return a / b


class Scripted(BaseChatModel):
    """Makes the calls of `script[n]` in a chat with n replies, and notes what it is sent."""

    script: list = []
    seen: list = []
    is_down: bool = False

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options) -> Runnable:
        specs = [t if isinstance(t, dict) else convert_to_openai_tool(t) for t in tools]
        return self.bind(tools=specs, **options)

    def with_structured_output(self, schema, **options) -> Runnable:
        def fill(messages):
            if self.is_down:
                raise ConnectionError("down")
            fields = {"text": "/".join(str(m.content) for m in messages)}
            return schema(**fields) if isinstance(schema, type) else fields

        return RunnableLambda(fill)

    def _generate(self, messages, stop=None, run_manager=None, **options):
        if self.is_down:
            raise ConnectionError("down")
        self.seen.append(([(m.type, m.content) for m in messages], options))
        turn = sum(m.type == "ai" for m in messages)
        calls = self.script[turn] if turn < len(self.script) else []
        reply = AIMessage(f"reply {turn}", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])
