"""Pauses, subgraphs, faults and the functional API."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor

from pydantic import BaseModel

from tests.differential.packages import on_both, raised, thread
from tests.engine.support import says, wired


def asks(lg, name):
    return lambda state: {"x": lg.interrupt(name)}


def summary(app, config=None):
    return [(s.values, s.next, s.metadata) for s in app.get_state_history(config or thread())]


@on_both
def test_breakpoints(lg):
    app = wired(">a a>b b>c", lg=lg).compile(
        lg.InMemorySaver(), interrupt_before=["b"], interrupt_after=["b", "c"]
    )
    for given in ({"x": 1}, None, None, None):
        yield list(app.stream(given, thread(), stream_mode=["values", "updates"]))
    yield app.invoke({}, thread("2"), interrupt_before="*")
    yield app.invoke(lg.Command(goto="c", update={"x": 9}), thread("2"))
    app = wired(">a", lg=lg, a=asks(lg, "?")).compile(lg.InMemorySaver(), interrupt_before=["a"])
    yield app.invoke({}, thread()), app.invoke(lg.Command(resume=1), thread())


@on_both
def test_an_answer_with_a_schema(lg):
    class Verdict(BaseModel):
        ok: bool

    node = lambda s: {"log": [lg.interrupt("ok?", response_schema=Verdict).ok]}  # noqa: E731
    app = wired(">a", lg=lg, a=node).compile(lg.InMemorySaver())
    yield app.invoke({}, thread(), version="v2").interrupts
    yield raised(app.invoke, lg.Command(resume={"ok": "perhaps"}), thread())
    yield app.get_state(thread()).interrupts
    yield app.invoke(lg.Command(resume={"ok": 1}, update={"x": 1}), thread())


@on_both
def test_durability(lg):
    inner = wired(">i i>j", lg=lg, i=lambda s: {"x": 1}, j=asks(lg, "?")).compile()
    for durability in ("exit", "async", "sync"):
        app = wired(">a a>b b>c", lg=lg, a=lambda s: {"x": 0}, b=inner).compile(lg.InMemorySaver())
        yield app.invoke({}, thread(), durability=durability)
        yield app.invoke(lg.Command(resume=2), thread(), durability=durability)
        yield summary(app)


@on_both
def test_looking_into_and_editing_a_subgraph(lg):
    deep = wired(">k", lg=lg, k=asks(lg, "?")).compile()
    inner = wired(">i i>j", lg=lg, i=lambda s: {"x": 1}, j=lambda s: deep.invoke(s)).compile()
    app = wired(">a", lg=lg, a=inner).compile(lg.InMemorySaver())
    yield [name for name, _ in app.get_subgraphs(recurse=True)]
    yield list(app.stream({}, thread(), subgraphs=True, version="v2"))
    yield app.get_state(thread()).tasks
    state = app.get_state(thread(), subgraphs=True)
    yield state
    yield summary(app, app.get_state(thread()).tasks[0].state)
    yield app.update_state(state.tasks[0].state.tasks[0].state.config, {"x": 7}, "k")
    yield app.invoke(None, thread())


@on_both
def test_what_a_subgraph_remembers(lg):
    for checkpointer in (None, True, False):
        inner = wired(">i", lg=lg).compile(checkpointer)

        def twice(state, inner=inner):
            return {"x": sum(len(inner.invoke({"log": [n]})["log"]) for n in (1, 2))}

        app = wired(">a", lg=lg, a=twice).compile(lg.InMemorySaver())
        yield [list(app.stream({}, thread(), subgraphs=True)) for _ in range(2)]
        replayed = list(app.get_state_history(thread()))[1].config
        yield app.invoke(None, replayed)


@on_both
def test_time_travel_in_a_subgraph_that_keeps_state(lg):
    ran = []
    inner = wired(
        ">i i>j", lg=lg, i=lambda s: ran.append("i"), j=lambda s: {"x": s["x"] + lg.interrupt("?")}
    )
    app = wired(">a", lg=lg, a=inner.compile(True)).compile(lg.InMemorySaver())
    app.invoke({"x": 1}, thread())
    paused = app.get_state(thread(), subgraphs=True).tasks[0].state.config
    yield app.invoke(lg.Command(resume=10), thread())
    for config in (lambda: paused, lambda: app.update_state(paused, {"x": 5})):
        yield app.invoke(None, config())
        yield app.invoke(lg.Command(resume=20), thread()), list(ran)


@on_both
def test_a_graph_called_with_a_thread_of_its_own_or_from_another_thread(lg):
    own = wired(">i", lg=lg).compile(lg.InMemorySaver())
    app = wired(">a", lg=lg, a=lambda s: {"x": len(own.invoke({}, thread("own"))["log"])}).compile(
        lg.InMemorySaver()
    )
    yield [app.invoke({}, thread(name)) for name in "12"]
    inner = wired(">i", lg=lg, i=asks(lg, "?")).compile()

    def in_pool(state, config):
        with ThreadPoolExecutor() as pool:
            return pool.submit(inner.invoke, {}, config).result()

    app = wired(">a", lg=lg, a=in_pool).compile(lg.InMemorySaver())
    yield app.invoke({}, thread()), app.invoke(lg.Command(resume=1), thread())


@on_both
def test_a_command_to_the_parent(lg):
    up = lambda s: lg.Command(graph=lg.Command.PARENT, goto="z", update={"log": ["up"]})  # noqa: E731
    inner = wired(">i i>j", lg=lg, j=up).compile()
    for node in (inner, lambda s: inner.invoke(s)):
        app = wired(">a", lg=lg, a=node, z=says("z")).compile(lg.InMemorySaver())
        yield list(app.stream({"log": [0]}, thread(), subgraphs=True))


def fails(errors):
    def node(state, runtime):
        if errors:
            raise errors.pop(0)
        return {"x": runtime.execution_info.node_attempt}

    return node


@on_both
def test_retries(lg):
    quick = {"initial_interval": 0, "jitter": False}
    policies = [lg.RetryPolicy(retry_on=KeyError, max_attempts=4, **quick), lg.RetryPolicy(**quick)]
    for errors in ([ConnectionError(), Exception()], [KeyError()] * 3):
        yield wired(">a", lg=lg, a=(fails(errors), {"retry_policy": policies})).compile().invoke({})
    for errors in ([ValueError()], [ConnectionError()] * 3):
        graph = wired(">a", lg=lg, a=fails(errors)).set_node_defaults(retry_policy=policies)
        yield raised((app := graph.compile(lg.InMemorySaver())).invoke, {}, thread())
        yield app.get_state(thread()).tasks, app.invoke(None, thread())


@on_both
def test_error_handlers(lg):
    def handler(state, error):
        return lg.Command(
            update={"log": [error.node, repr(error.error), lg.interrupt("?")]}, goto="c"
        )

    handler.__annotations__["error"] = lg.NodeError
    app = wired(
        ">a a>b", lg=lg, a=(fails([ValueError("no")]), {"error_handler": handler}), c=says("c")
    ).compile(lg.InMemorySaver())
    yield list(app.stream({}, thread()))
    yield [[*chunk] for chunk in app.stream(lg.Command(resume=1), thread())]
    graph = wired(">a a>b", lg=lg, a=fails([ValueError()])).set_node_defaults(
        error_handler=says("handled")
    )
    yield list(graph.compile().stream({}))


@on_both
async def test_timeouts_and_cancellation(lg):
    async def beats(state, runtime):
        for _ in range(24):
            await asyncio.sleep(0.05)
            runtime.heartbeat()

    async def hangs(state):
        await asyncio.sleep(60)

    async def cancels(state):
        raise asyncio.CancelledError

    yield (
        await wired(">a", lg=lg, a=(beats, {"timeout": lg.TimeoutPolicy(idle_timeout=1)}))
        .compile()
        .ainvoke({"x": 1})
    )
    for timeout in (0.01, lg.TimeoutPolicy(idle_timeout=0.01)):
        try:
            await wired(">a", lg=lg, a=(hangs, {"timeout": timeout})).compile().ainvoke({})
        except lg.NodeTimeoutError as error:
            yield error.node, error.kind, error.timeout
    try:
        await wired(">a", lg=lg, a=cancels).compile().ainvoke({})
    except lg.NodeCancelledError as error:
        yield error.node
    app = wired(">a", lg=lg, a=hangs).compile()
    app.step_timeout = 0.01
    (outcome,) = await asyncio.gather(app.ainvoke({}), return_exceptions=True)
    yield isinstance(outcome, TimeoutError)
    yield raised(wired(">a", lg=lg, a=(says("a"), {"timeout": 1})).compile), raised(app.invoke, {})


@on_both
def test_the_cache(lg):
    calls = []
    node = lambda s: calls.append(1) or lg.Command(update={"log": ["a"]}, goto="b")  # noqa: E731
    policy = lg.CachePolicy(key_func=lambda s: str(s["x"] % 2))
    app = wired(">a", lg=lg, a=(node, {"cache_policy": policy}), b=says("b")).compile(
        cache=lg.InMemoryCache()
    )
    yield [list(app.stream({"x": x})) for x in (1, 2, 3)]
    app.clear_cache()
    yield app.invoke({"x": 1}), len(calls)


@on_both
def test_draining(lg):
    drains = lambda s, runtime: runtime.control.request_drain("deploy")  # noqa: E731
    inner = wired(">i i>j", lg=lg, i=drains, j=lambda s: {"x": 1}).compile()
    app = wired(">a a>b", lg=lg, a=inner).compile(lg.InMemorySaver())
    try:
        app.invoke({}, thread(), control=lg.RunControl())
    except lg.GraphDrained as drained:
        yield drained.reason, app.get_state(thread()).next
    yield app.invoke(None, thread())


@on_both
def test_an_entrypoint(lg):
    calls = []

    @lg.task(cache_policy=lg.CachePolicy())
    def double(n):
        calls.append(n)
        return n * 2

    @lg.task(name="outer", retry_policy=lg.RetryPolicy(initial_interval=0, jitter=False))
    def quadruple(n):
        return double(double(n).result()).result()

    @lg.entrypoint(checkpointer=lg.InMemorySaver(), cache=lg.InMemoryCache())
    def flow(n, *, previous, writer):
        writer("begun")
        result = [quadruple(n).result(), previous, lg.interrupt("?")]
        return lg.entrypoint.final(value=result, save=n)

    for n in (1, 2):
        yield list(flow.stream(n, thread(), stream_mode=["updates", "custom", "values"]))
        yield flow.get_state(thread())
        yield flow.invoke(lg.Command(resume="yes"), thread())
    yield summary(flow), calls, raised(double, 1)


@on_both
async def test_async_tasks_in_a_node(lg):
    variable, one_was_read = contextvars.ContextVar("variable"), asyncio.Event()

    @lg.task
    async def slow(n):
        if n:
            await one_was_read.wait()
        await asyncio.sleep(0.01 * n)
        return n, variable.get()

    @lg.task
    def blocking(n):
        raise KeyError(n)

    async def node(state):
        variable.set("from the node")
        return {"log": await asyncio.gather(slow(3), slow(1), blocking(0), return_exceptions=True)}

    @lg.entrypoint()
    async def flow(n):
        variable.set("from the flow")
        return await asyncio.gather(slow(n), slow(0))

    yield [one_was_read.set() or chunk async for chunk in flow.astream(5)], variable.get(None)
    output = await asyncio.gather(
        wired(">a", lg=lg, a=node).compile().ainvoke({}), return_exceptions=True
    )
    yield output
