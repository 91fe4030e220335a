"""Programs that run on either library. Each is left paused, stopped or finished by `start`.

`finish` takes a thread on from there. Every node that does work notes it in `lib.ran`.
"""

import operator
import warnings
from contextlib import suppress
from importlib import import_module
from types import SimpleNamespace
from typing import Annotated, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool


def library(name):
    names = {}
    for module in ("graph", "types", "func", "channels"):
        loaded = import_module(f"{name}.{module}")
        names |= {
            key: getattr(loaded, key) for key in {*dir(loaded), *getattr(loaded, "__all__", ())}
        }
    return SimpleNamespace(**names, name=name, ran=[], asked=[], is_broken=False)


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    note: str


def step(lib, name, *questions):
    def node(state):
        answers = [lib.interrupt(question) for question in questions]
        lib.ran.append(name)
        return {"log": [[name, *answers] if answers else name]}

    return node


def build(lib, nodes, edges, state=State, **options):
    graph = lib.StateGraph(state)
    for name, node in nodes.items():
        graph.add_node(name, node, defer=name == "last")
    for edge in edges.split():
        sources, target = edge.split(">")
        graph.add_edge(sources.split("+") if "+" in sources else sources or lib.START, target)
    return graph


def answer_all(lib, app, config):
    """Answer each open question with a text made from it."""
    tasks = app.get_state(config).tasks
    asked = [question for task in tasks if task.result is None for question in task.interrupts]
    lib.asked += [question.value for question in asked]
    if not asked:
        return app.invoke(None, config)
    return app.invoke(lib.Command(resume={q.id: f"re:{q.value}" for q in asked}), config)


class Program:
    given = {"log": ["in"], "note": "贷款"}
    answers = 0
    options = {}
    needs_graph = False
    shows_more = False
    """Stepwell's view of the last step has work that is done, and that LangGraph's leaves out."""
    repeats = frozenset()
    """What LangGraph runs a second time."""

    def compile(self, lib, saver):
        return self.graph(lib).compile(checkpointer=saver, **self.options)

    def start(self, lib, app, config):
        app.invoke(self.given, config)
        for _ in range(self.answers):
            answer_all(lib, app, config)

    def finish(self, lib, app, config):
        for _ in range(30):
            result = answer_all(lib, app, config)
            state = app.get_state(config)
            if not state.tasks:
                return result
        raise AssertionError("The thread does not end.")


class Question(Program):
    def graph(self, lib):
        nodes = {"a": step(lib, "a"), "b": step(lib, "b", "one", "two", "three")}
        return build(lib, nodes | {"c": step(lib, "c")}, ">a a>b b>c")


class ThirdQuestion(Question):
    answers = 2


class Finished(Question):
    answers = 3

    def finish(self, lib, app, config):
        app.invoke({"log": ["again"]}, config)
        return super().finish(lib, app, config)


class BreakBefore(Question):
    options = {"interrupt_before": ["b"]}


class BreakAfter(Question):
    options = {"interrupt_after": ["a"]}


class Edited(BreakBefore):
    def start(self, lib, app, config):
        super().start(lib, app, config)
        app.update_state(config, {"log": ["edit"], "note": "改"})


class Forked(Finished):
    def start(self, lib, app, config):
        super().start(lib, app, config)
        old = next(s for s in app.get_state_history(config) if s.next == ("b",))
        app.invoke(None, app.update_state(old.config, {"log": ["fork"]}))

    finish = Program.finish


class Replayed(Forked):
    def start(self, lib, app, config):
        Program.start(self, lib, app, config)
        app.invoke(None, next(s for s in app.get_state_history(config) if s.next == ("a",)).config)


def answers(app, config):
    return {question.id: "yes" for question in app.get_state(config).interrupts}


class Steered(Question):
    needs_graph, shows_more = True, True

    def start(self, lib, app, config):
        super().start(lib, app, config)
        app.invoke(
            lib.Command(resume=answers(app, config), update={"note": "steered"}, goto="c"), config
        )


class SteeredReducer(Question):
    needs_graph, shows_more = True, True

    def start(self, lib, app, config):
        super().start(lib, app, config)
        app.invoke(lib.Command(resume=answers(app, config), update={"log": ["steered"]}), config)


class Parallel(Program):
    def graph(self, lib):
        nodes = {"z": step(lib, "z"), "p": step(lib, "p", "p1", "p2"), "q": step(lib, "q", "q1")}
        nodes |= {"quiet": lambda state: lib.ran.append("quiet"), "end": step(lib, "end")}
        nodes |= {"y": step(lib, "y"), "routed": step(lib, "routed"), "z2": step(lib, "z2")}
        graph = build(lib, nodes, ">z >p >q >quiet >y z>z2 p+q+z>end")
        return graph.add_conditional_edges("y", lambda state: "routed")


class ParallelHalfAnswered(Parallel):
    answers = 1


class Sends(Program):
    def graph(self, lib):
        def work(item):
            answer = lib.interrupt(item["n"]) if item["n"] % 5 == 1 else None
            lib.ran.append(item["n"])
            update = {"log": [[item["n"], item["note"], answer]]}
            return lib.Command(update=update, goto=lib.Send("end", {}) if item["n"] == 2 else ())

        graph = build(lib, {"work": work, "a": step(lib, "a"), "end": step(lib, "end")}, ">a")
        return graph.add_conditional_edges(
            lib.START, lambda s: [lib.Send("work", {"n": n, "note": s["note"]}) for n in range(12)]
        )


class Join(Program):
    def graph(self, lib):
        nodes = {name: step(lib, name) for name in ("a", "b", "end", "last")}
        return build(lib, nodes | {"b2": step(lib, "b2", "ok?")}, ">a >b b>b2 a+b2>end a>last")


class JoinAtBreakpoint(Join):
    options = {"interrupt_before": ["end"]}
    answers = 1


class DeferredAtBreakpoint(Join):
    options = {"interrupt_before": ["last"]}
    answers = 1


class DeferredJoin(Program):
    def graph(self, lib):
        nodes = {name: step(lib, name) for name in ("a", "b")}
        nodes |= {"c": step(lib, "c", "ok?"), "last": step(lib, "last", "sure?")}
        return build(lib, nodes, ">a >b b>c a+b>last")


class DeferredJoinAsks(DeferredJoin):
    answers = 1


class Failure(Program):
    def graph(self, lib):
        def fragile(state):
            if lib.is_broken:
                raise ValueError("坏了")
            return step(lib, "fragile")(state)

        return build(lib, {"a": step(lib, "a"), "fragile": fragile}, ">a a>fragile")

    def start(self, lib, app, config):
        lib.is_broken = True
        with suppress(ValueError, ZeroDivisionError):
            Program.start(self, lib, app, config)
        lib.is_broken = False


class FailureAfterAnswer(Program):
    def graph(self, lib):
        def fragile(state):
            answer = lib.interrupt("ok?")
            if lib.is_broken:
                raise ValueError("坏了")
            return {"log": [answer]}

        return build(lib, {"fragile": fragile}, ">fragile")

    answers, start = 1, Failure.start

    def finish(self, lib, app, config):
        return app.invoke(None, config)


class Own(TypedDict, total=False):
    note: str
    seen: Annotated[list, operator.add]


class Subgraph(Program):
    persists = None

    def inner(self, lib):
        def first(state):
            lib.ran.append("first")
            return {"seen": ["first"]}

        def ask(state):
            answers = [lib.interrupt(state["note"][:2] + n) for n in "12"]
            return {"note": f"{state['note']} {state['seen']} {answers}", "seen": ["ask"]}

        graph = build(lib, {"first": first, "ask": ask}, ">first first>ask", Own)
        return graph.compile(checkpointer=self.persists)

    def graph(self, lib):
        nodes = {"a": step(lib, "a"), "sub": self.inner(lib), "c": step(lib, "c")}
        return build(lib, nodes, ">a a>sub sub>c")


class SubgraphHalfAnswered(Subgraph):
    answers = 1


class PersistentSubgraph(Subgraph):
    persists = True
    answers = 1


class PersistentSubgraphSecondTurn(PersistentSubgraph):
    def start(self, lib, app, config):
        super().start(lib, app, config)
        answer_all(lib, app, config)
        app.invoke({"note": "again"}, config)


class SubgraphAtBreakpoint(Subgraph):
    def inner(self, lib):
        return super().inner(lib).builder.compile(interrupt_before=["ask"])


class NestedSubgraph(SubgraphHalfAnswered):
    def inner(self, lib):
        return build(lib, {"deep": super().inner(lib)}, ">deep", Own).compile()


class CalledSubgraphs(Subgraph):
    answers = 4

    def graph(self, lib):
        inner = self.inner(lib)

        def call(state):
            before = lib.interrupt("before")
            return {"log": [before, *(inner.invoke({"note": n})["note"] for n in "xy")]}

        return build(lib, {"call": call}, ">call")


class SentSubgraphs(SubgraphHalfAnswered):
    def graph(self, lib):
        inner = self.inner(lib)
        graph = build(lib, {"call": lambda s: {"log": [inner.invoke(s)["note"]]}}, "")
        return graph.add_conditional_edges(
            lib.START, lambda s: [lib.Send("call", {"note": note}) for note in "xyz"]
        )


class SharedReducer(Program):
    def graph(self, lib):
        inner = build(lib, {"x": step(lib, "x"), "y": step(lib, "y", "ok?")}, ">x x>y").compile()
        return build(lib, {"sub": inner, "b": step(lib, "b")}, ">sub >b")


class Entrypoint(Program):
    given, needs_graph = 3, True

    def compile(self, lib, saver):
        @lib.task
        def double(n):
            lib.ran.append(("double", n))
            return n * 2

        @lib.task
        def label(n):
            lib.ran.append(("label", n))
            return f"#{n}"

        @lib.entrypoint(checkpointer=saver)
        def flow(n, *, previous=None):
            doubled = [future.result() for future in [double(n), double(n + 1)]]
            first = lib.interrupt("first")
            text = label(doubled[0]).result()
            second = lib.interrupt("second")
            return [previous, doubled, first, text, second, double(10).result()]

        return flow


class EntrypointHalfAnswered(Entrypoint):
    answers = 1


class EntrypointSecondRun(Entrypoint):
    answers = 2

    def start(self, lib, app, config):
        super().start(lib, app, config)
        app.invoke(5, config)


class NestedTasks(Program):
    given, answers, needs_graph = 3, 1, True

    def compile(self, lib, saver):
        @lib.task
        def leaf(n):
            lib.ran.append(n)
            return n + 1

        @lib.task
        def review(n):
            return [leaf(n).result(), lib.interrupt(f"{n}a"), lib.interrupt(f"{n}b")]

        @lib.entrypoint(checkpointer=saver)
        def flow(n):
            return [leaf(0).result(), *(future.result() for future in [review(n), review(n + 1)])]

        return flow


class ManyTasks(Program):
    given, needs_graph = 12, True

    def compile(self, lib, saver):
        @lib.task
        def leaf(n):
            lib.ran.append(n)
            return n

        @lib.task
        def branch(n):
            return sum(future.result() for future in [leaf(n), leaf(-n), leaf(n * n)])

        @lib.entrypoint(checkpointer=saver)
        def flow(count):
            sums = [(branch if n % 3 else leaf)(n).result() for n in range(count)]
            return [sums, lib.interrupt("ok?")]

        return flow


class ExitDurabilityInSubgraph(Subgraph):
    def start(self, lib, app, config):
        app.invoke(self.given, config, durability="exit")
        app.invoke(lib.Command(resume=answers(app, config)), config, durability="exit")


class EditedAfterwards(Program):
    """The edit makes the router choose again."""

    options = {"interrupt_before": ["yes", "no"]}

    def graph(self, lib):
        graph = build(lib, {name: step(lib, name) for name in ("a", "yes", "no")}, ">a")
        return graph.add_conditional_edges("a", lambda s: "yes" if s["note"] == "ok" else "no")

    def finish(self, lib, app, config):
        app.update_state(config, {"note": "ok"})
        return super().finish(lib, app, config)


class EditedAfterExit(EditedAfterwards):
    def start(self, lib, app, config):
        app.invoke(self.given, config, durability="exit")


class EditedBeforeAndAfterwards(EditedAfterwards):
    given = {"note": "ok"}

    def start(self, lib, app, config):
        super().start(lib, app, config)
        app.update_state(config, {"note": "not ok"})


class ReplayedAfterwards(Join):
    answers = 1

    def finish(self, lib, app, config):
        app.invoke(None, next(s for s in app.get_state_history(config) if "b2" in s.next).config)
        return super().finish(lib, app, config)


class JoinThatNeverFired(Program):
    def graph(self, lib):
        nodes = {name: step(lib, name) for name in "axy"} | {"b": step(lib, "b", "ok?")}
        return build(lib, nodes, ">a >b x+y>b")


class TasksInNode(Program):
    needs_graph = True

    def graph(self, lib):
        @lib.task
        def pay(amount):
            lib.ran.append(amount)
            return amount + 1

        def node(state):
            return {"log": [pay(1).result(), pay(2).result(), lib.interrupt("ok?")]}

        return build(lib, {"node": node}, ">node")


class Chat(Program):
    given = {"messages": [HumanMessage("你好", id="1"), HumanMessage("退款", id="2")]}

    def graph(self, lib):
        def reply(state):
            calls = [{"name": "refund", "args": {"n": 1}, "id": "c"}]
            return {"messages": [RemoveMessage("1"), AIMessage("好", id="3", tool_calls=calls)]}

        def ask(state):
            return {"messages": [HumanMessage(lib.interrupt("ok?"), id="4")]}

        return build(lib, {"reply": reply, "ask": ask}, ">reply reply>ask", lib.MessagesState)


class Tools(Program):
    calls = [{"name": "refund", "args": {"n": 1}, "id": "c"}]
    given = {"messages": [AIMessage("", id="1", tool_calls=calls)]}
    answers, needs_graph = 1, True

    def tool(self, lib):
        @tool
        def refund(n: int) -> str:
            """Refund an order."""
            answers = n and [lib.interrupt(f"{n} sure?"), lib.interrupt(f"{n} really?")]
            lib.ran.append(n)
            return f"{n} {answers}"

        return refund

    def graph(self, lib):
        tools = import_module(f"{lib.name}.prebuilt").ToolNode([self.tool(lib)])
        return build(lib, {"tools": tools}, ">tools", lib.MessagesState)

    def finish(self, lib, app, config):
        return [message.content for message in super().finish(lib, app, config)["messages"]]


class Script(BaseChatModel):
    """Asks for three refunds, and then repeats what the tools said."""

    _llm_type = property(lambda self: "script")

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, **options):
        calls = [{"name": "refund", "args": {"n": n}, "id": f"c{n}"} for n in range(3)]
        said = str([message.content for message in messages])
        reply = AIMessage(said) if len(messages) > 1 else AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


class Agent(Tools):
    given, needs_graph = {"messages": [("user", "退款")]}, False

    def compile(self, lib, saver):
        create = import_module(f"{lib.name}.prebuilt").create_react_agent
        with warnings.catch_warnings(action="ignore"):
            return create(Script(), [self.tool(lib)], checkpointer=saver)


class SubgraphInTool(Agent):
    def tool(self, lib):
        inner = Subgraph().inner(lib)

        @tool
        def refund(n: int) -> str:
            """Refund an order."""
            return inner.invoke({"note": str(n)})["note"]

        return refund


class SubgraphInTask(Subgraph):
    given, answers, needs_graph = "xy", 1, True

    def compile(self, lib, saver):
        inner = self.inner(lib)

        @lib.task
        def call(note):
            return inner.invoke({"note": note})["note"]

        @lib.entrypoint(checkpointer=saver)
        def flow(notes):
            return [call(note).result() for note in notes]

        return flow


class TasksInSubgraph(TasksInNode):
    def graph(self, lib):
        return build(lib, {"sub": super().graph(lib).compile()}, ">sub")

    given = {"note": "n"}


class Handled(Program):
    shows_more, repeats = True, {"handler"}

    def graph(self, lib):
        def fail(state):
            lib.ran.append("fail")
            raise ValueError("no")

        graph = lib.StateGraph(State).add_node("b", step(lib, "b", "ok?"))
        graph.add_node("fail", fail, error_handler=step(lib, "handler"))
        return graph.add_edge(lib.START, "fail").add_edge(lib.START, "b")


def extend(old, writes):
    return [*old, *(item for write in writes for item in write)]


class Delta(Question):
    needs_graph = True

    def graph(self, lib):
        channel = lib.DeltaChannel(extend, snapshot_frequency=3)
        state = TypedDict("Delta", {"log": Annotated[list, channel], "note": str})  # noqa: UP013
        nodes = {name: step(lib, name) for name in "acdef"} | {"b": step(lib, "b", "ok?")}
        return build(lib, nodes, ">a a>c a>d d>e e>f f>b", state)


class DeltaEdited(Delta):
    def start(self, lib, app, config):
        super().start(lib, app, config)
        app.update_state(config, {"log": ["edit"]})
        app.invoke(None, config)


class ExitDurability(Parallel):
    def start(self, lib, app, config):
        app.invoke(self.given, config, durability="exit")


def _all(cls):
    return [found for child in cls.__subclasses__() for found in (child, *_all(child))]


PROGRAMS = {cls.__name__: cls() for cls in _all(Program)}
