"""A thread that LangGraph left is the same here, and goes on here as it would have there."""

import random

import pytest
from langchain_core.runnables import RunnableLambda

from stepwell.backtest import backtest
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.errors import UnknownInterruptError
from stepwell.transfer.from_langgraph import Program, Source, bring_threads
from tests.transfer import programs
from tests.transfer.programs import PROGRAMS, answers, build, library, step


def written(values, has_graph):
    """Only the graph knows the reducer fields that nothing has written."""
    if has_graph or not isinstance(values, dict):
        return values
    return {name: value for name, value in values.items() if value != []}


def shown(app, config, has_graph):
    history = list(app.get_state_history(config))
    position = {s.config["configurable"]["checkpoint_id"]: n for n, s in enumerate(history)}
    return [
        {
            "values": written(state.values, has_graph),
            "tasks": sorted(task.name for task in state.tasks),
            "results": sorted(repr(task.result) for task in state.tasks if task.result),
            "time": state.created_at,
            "metadata": [state.metadata.get(key) for key in ("source", "step", "user")],
            "parent": state.parent_config
            and position[state.parent_config["configurable"]["checkpoint_id"]],
        }
        for state in history
    ]


def check(program, thread_id, theirs, source):
    old, config = library("langgraph"), {"configurable": {"thread_id": thread_id}}
    before = program.compile(old, theirs)
    program.start(old, before, {**config, "metadata": {"user": "张三"}})
    arrived = []
    for has_graph in (False, True):
        new, saver = library("stepwell"), InMemorySaver()
        after = program.compile(new, saver)
        (moved,) = bring_threads(source, saver, [thread_id], Program([after] if has_graph else []))
        if program.needs_graph and not has_graph:
            assert moved.result == "failed" and "--graph" in moved.reason
            assert saver.thread(thread_id) is None
            continue
        assert moved == (thread_id, "moved", "")
        assert not new.ran
        first = int(program.shows_more)
        assert shown(after, config, has_graph)[first:] == shown(before, config, has_graph)[first:]
        there, here = before.get_state(config), after.get_state(config)
        assert first or written(here.values, has_graph) == written(there.values, has_graph)
        assert saver.thread(thread_id).metadata["user"] == "张三"
        unfinished = [task for task in there.tasks if task.result is None]
        assert {q.value for t in unfinished for q in t.interrupts} <= {
            question.value for question in here.interrupts
        }
        arrived.append((new, after))
    old.ran.clear()
    old.asked.clear()
    expected = program.finish(old, before, config)
    for new, after in arrived:
        assert program.finish(new, after, config) == expected
        assert sorted(map(str, new.ran)) == sorted(
            str(n) for n in old.ran if n not in program.repeats
        )
        assert sorted(map(str, new.asked)) == sorted(map(str, old.asked))


@pytest.mark.parametrize("name", PROGRAMS)
def test_goes_on_as_in_langgraph(name, theirs):
    with Source(theirs.url) as source:
        check(PROGRAMS[name], name, theirs, source)


def test_an_open_question_takes_its_old_id_once(theirs):
    def compiled(lib, saver):
        inner = build(lib, {"b": step(lib, "b", "b?")}, ">b").compile()
        nodes = {"a": step(lib, "a", "a?", "again?"), "sub": inner}
        return build(lib, nodes, ">a >sub").compile(saver)

    old, new, saver = library("langgraph"), library("stepwell"), InMemorySaver()
    ids = {}
    for thread in ("t", "other"):
        paused = compiled(old, theirs).invoke({}, {"configurable": {"thread_id": thread}})
        ids[thread] = {question.value: question.id for question in paused["__interrupt__"]}
    with Source(theirs.url) as source:
        list(bring_threads(source, saver, ["t"], Program([])))
    app = compiled(new, saver)
    app.update_state("t", {"note": "edited"})
    app.invoke(new.Command(resume={ids["t"]["a?"]: 1, ids["t"]["b?"]: 2}), "t")
    for stale in (ids["t"]["a?"], ids["other"]["a?"]):
        with pytest.raises(UnknownInterruptError):
            app.invoke(new.Command(resume={stale: 1}), "t")
    assert app.invoke(new.Command(resume={"id": 3}), "t")["log"] == [["a", 1, {"id": 3}], ["b", 2]]


def test_a_backtest_follows_its_commands(theirs):
    def compiled(lib, saver):
        goes = lib.Command(goto=["b", lib.Send("c", {}), lib.Send("c", {"note": "!"})])
        nodes = {"a": lambda state: goes, **{name: step(lib, name) for name in "bcd"}}
        return build(lib, nodes, ">a a>d").compile(saver)

    compiled(library("langgraph"), theirs).invoke({}, {"configurable": {"thread_id": "t"}})
    app = compiled(library("stepwell"), InMemorySaver())
    with Source(theirs.url) as source:
        list(bring_threads(source, app.checkpointer, ["t"], Program([app])))
    assert [str(result) for result in backtest(app)] == ["'t': same"]


class Drawn(programs.Program):
    """A random graph, left after a random number of answers."""

    def __init__(self, seed):
        self.seed, rng = seed, random.Random(seed)
        self.answers, self.durability = rng.randrange(3), rng.choice(["sync", "async", "exit"])

    def graph(self, lib):
        rng, names = random.Random(self.seed), [*"abcdef", "last"]
        rng.shuffle(names)
        nodes = {
            n: step(lib, n, *[f"{n}{i}" for i in range(rng.choice([0, 0, 1, 2]))]) for n in names
        }
        graph = build(lib, nodes, f">{names[0]} >{names[1]}")
        for index, name in enumerate(names[2:], 2):
            first, second = rng.sample(names[:index], 2)
            kind = rng.randrange(4)
            if kind == 0:
                graph.add_edge([first, second], name)
            targets = [lib.Send(name, {})] * 2 if kind == 1 else [name]
            if kind or rng.random() < 0.3:
                router = RunnableLambda(lambda state, targets=targets: targets, name=name)
                graph.add_conditional_edges(first, router)
        return graph

    def start(self, lib, app, config):
        app.invoke(self.given, config, durability=self.durability)
        for _ in range(self.answers):
            if asked := answers(app, config):
                app.invoke(lib.Command(resume=asked), config, durability=self.durability)


def test_random_graphs_go_on_as_in_langgraph(theirs):
    with Source(theirs.url) as source:
        for seed in range(10):
            check(Drawn(seed), str(seed), theirs, source)
