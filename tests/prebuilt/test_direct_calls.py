"""A tool that ToolNode calls directly gives what LangChain's own `invoke` gives."""

import asyncio
import datetime
import functools
import traceback
from typing import Annotated, Any
from unittest import mock

import pytest
from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import InjectedToolCallId, StructuredTool, ToolException
from langchain_core.tracers.context import collect_runs
from pydantic import BaseModel, ConfigDict, Field, computed_field, field_validator

from stepwell.prebuilt import ToolNode
from stepwell.prebuilt.tool_node import ToolInvocationError, msg_content_output
from tests.prebuilt.support import asking, call, graph_of, outcome, package

CONFIG = {"tags": ["t"], "metadata": {"m": 1}, "configurable": {"user": "u"}}


def make(function, mode, **options):
    @functools.wraps(function)
    async def coroutine(*args, **kwargs):
        return function(*args, **kwargs)

    given = {"func": function} if mode == "sync" else {"coroutine": coroutine}
    return StructuredTool.from_function(name="t", description="Tool.", **given, **options)


def assert_same(tool, mode, **args):
    p = package("stepwell", mode)

    def through_node():
        try:
            result = p.run(ToolNode([tool], handle_tool_errors=False), [call("t", **args)], CONFIG)
        except ToolInvocationError as error:
            raise error.source from None
        return result["messages"][0]

    def through_langchain():
        message = p.run(tool, call("t", **args), CONFIG)
        return message.model_copy(update={"content": msg_content_output(message.content)})

    assert outcome(through_node) == outcome(through_langchain)


class Item(BaseModel):
    sku: str
    count: int = 1


def ordinary(n: int, items: list[Item] = [], day: datetime.date | None = None):  # noqa: B006
    return repr((n, items, day))


def with_config(config: RunnableConfig, n: int = 0):
    nested = RunnableLambda(lambda _, config: config["configurable"]).invoke(None)
    return repr((config["tags"], config["metadata"]["m"], config["configurable"], nested))


def with_id(n: int, id: Annotated[str, InjectedToolCallId]):
    return id


def with_callbacks(n: int, callbacks=None):
    return type(callbacks).__name__


def with_own_config(n: int, config: str = "mine"):
    return config


def with_rest(n: int, *args, **kwargs):
    return repr((args, kwargs))


def without_parameters():
    return "none"


ARGUMENTS = [
    {},
    {"n": "3"},
    {"n": "x"},
    {"n": 1, "N": 2, "other": 1, "config": "c", "id": "forged"},
    {"n": 1, "items": [{"sku": "a"}], "day": "2024-02-29"},
]
FUNCTIONS = [ordinary, with_config, with_id, with_callbacks, with_own_config, with_rest]


@pytest.mark.parametrize("function", [*FUNCTIONS, without_parameters])
def test_signatures(function, mode):
    for args in ARGUMENTS:
        assert_same(make(function, mode), mode, **args)


class Aliased(BaseModel):
    n: int = Field(7, alias="N")
    tags: list = Field(default_factory=list)

    @field_validator("n")
    @classmethod
    def doubled(cls, n):
        return n * 2


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    n: int


class Closed(Open):
    model_config = ConfigDict(extra="forbid")


class Excluding(BaseModel):
    n: int = Field(0, exclude=True)


class Computing(BaseModel):
    n: int = 0

    @computed_field
    def other(self) -> int:
        return self.n + 1


@pytest.mark.parametrize(
    "schema", [Aliased, Open, Closed, Excluding, Computing, {"type": "object"}]
)
def test_schemas(schema, mode):
    for args in ARGUMENTS:
        assert_same(make(lambda **given: repr(given), mode, args_schema=schema), mode, **args)


RESULTS = [
    *("文本", "", None, 1.5, True, b"ab", b"", [], (), ["a"], ("a", {"k": 1}), (1, 2, 3), {1}),
    *([{"type": "text", "text": "a"}], ["a", {"type": "text"}], [{"type": "?"}], {"键": [1]}),
    *(Item(sku="a"), range(0), ([{"type": "image"}], 1), ToolMessage("own", tool_call_id="9")),
]


@pytest.mark.parametrize("form", ["content", "content_and_artifact"])
def test_results(form, mode):
    results = {}
    tool = make(lambda: results["next"], mode, response_format=form)
    for results["next"] in RESULTS:
        assert_same(tool, mode)


@pytest.mark.parametrize("handling", [False, True, "fixed", lambda e: [type(e).__name__]])
@pytest.mark.parametrize("option", ["handle_tool_error", "handle_validation_error"])
def test_the_tools_own_error_handling(handling, option, mode):
    def fail(kind: int):
        if kind == 3:
            Item()
        raise [ToolException("why"), ToolException(), KeyError("k")][kind]

    for kind in (0, 1, 2, 3, "x"):
        assert_same(make(fail, mode, **{option: handling}), mode, kind=kind)


def is_direct(change=lambda tool: None, config=None):
    def probe():
        return not any("tools/structured" in f.filename for f in traceback.extract_stack())

    node = ToolNode([tool := make(probe, "sync")])
    change(tool)
    result = graph_of(package("stepwell"), node).invoke(asking(call("t")), config)
    return result["messages"][-1].content


def test_a_listener_or_a_patch_sends_the_call_through_langchain():
    handler = BaseCallbackHandler()
    assert is_direct() == "true"
    assert is_direct(config={"callbacks": [handler]}) == "false"
    assert is_direct(lambda tool: setattr(tool, "callbacks", [handler])) == "false"
    assert is_direct(lambda tool: setattr(tool, "func", lambda: "swapped")) == "swapped"
    with collect_runs() as collected:
        assert is_direct() == "false"
    assert collected.traced_runs
    for owner, name in [(StructuredTool, "run"), (BaseCallbackManager, "__init__")]:
        with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)):
            assert is_direct() == "false"


def test_a_direct_call_leaves_the_callers_config_alone():
    async def probe(value: Any = None):
        return "x"

    async def wrap(request, execute):
        message = await execute(request)
        assert "lc_tool_call_id" not in package("stepwell").get_config()["metadata"]
        return message

    tool = StructuredTool.from_function(coroutine=probe, description="Tool.")
    app = graph_of(package("stepwell"), ToolNode([tool], awrap_tool_call=wrap))
    assert asyncio.run(app.ainvoke(asking(call("probe"))))["messages"][-1].content == "x"
