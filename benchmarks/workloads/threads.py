"""Stored threads: pausing them, reading their past, and sharing them."""

from benchmarks.sample import Run, workload
from benchmarks.workloads.shapes import (
    WITH_DELTA,
    Count,
    chatbot,
    converse,
    counter,
    history,
    single,
    thread,
)


@workload(20, "threads", waits=True)
def pause(run, n):
    """Each thread stops at a question, and is then answered."""
    types = run.use("types")
    builder = single(run, Count, lambda state: {"n": types.interrupt("How many?")})
    for backend in ("memory", "sqlite"):
        app = builder.compile(run.saver(backend))
        with run.timing(n, "pause and resume", backend):
            asked = [app.invoke({"n": -1}, thread(str(i)), durability="sync") for i in range(n)]
            results = [
                app.invoke(types.Command(resume=i), thread(str(i)), durability="sync")
                for i in range(n)
            ]
        assert all(result["__interrupt__"][0].value == "How many?" for result in asked)
        assert results == [{"n": i} for i in range(n)]


@workload(1000, "steps", waits=True)
def past(run, n):
    """A new saver reads a long thread: its state, its last ten steps, all of them, and a fork."""
    url = run.database("sqlite")
    counter(run, n).compile(run.saver("sqlite", url)).invoke({"n": 0}, thread(), durability="async")

    def anew(count, unit, part, call, power=0):
        apps = [counter(run, n).compile(run.saver("sqlite", url)) for _ in range(5)]
        with run.timing(5 * count, unit, part, power):
            return [call(app) for app in apps][-1]

    state = anew(1, "read", "state", lambda app: app.get_state(thread()))
    page = anew(1, "page", "last ten", lambda app: list(app.get_state_history(thread(), limit=10)))
    app = counter(run, n).compile(run.saver("sqlite", url))
    with run.timing(n, "checkpoint", "all"):
        states = list(app.get_state_history(thread()))
    fork = anew(1, "fork", "fork", lambda app: app.update_state(states[n // 2].config, {"n": -1}))
    assert state.values == page[0].values == {"n": n} and len(page) == min(10, n + 2)
    assert [one.values["n"] for one in states[:-1]] == list(range(n, -1, -1))
    assert app.get_state(fork).values == {"n": -1}


@workload(20, "turns", peers=WITH_DELTA)
def reopen_chat(run, n):
    """A new saver reads a conversation that grew turn by turn."""
    url = run.database("sqlite")
    messages = converse(chatbot(run, run.saver("sqlite", url)), n)
    apps = [chatbot(run, run.saver("sqlite", url)) for _ in range(5)]
    with run.timing(5, "read"):
        states = [app.get_state(thread()) for app in apps]
    assert all(state.values["messages"] == messages for state in states)


def take_turns(contender, url, pipe):
    with Run(contender, {}) as run:
        app = chatbot(run, run.saver("sqlite", url))
        while pipe.recv():
            pipe.send(len(converse(app, 1)))


@workload(300, "messages", peers=WITH_DELTA, waits=True, once=True)
def two_processes(run, n):
    """Two processes take turns on one conversation, so neither's cache is current."""
    import multiprocessing

    url, spawn = run.database("sqlite"), multiprocessing.get_context("spawn")
    saver = run.saver("sqlite", url)
    pipe, far_end = spawn.Pipe()
    other = spawn.Process(target=take_turns, args=(run.contender, url, far_end), daemon=True)
    other.start()
    far_end.close()
    app = chatbot(run, saver)

    def both():
        converse(app, 1)
        pipe.send(True)
        return pipe.recv()

    app.invoke({"messages": history(n)}, thread(), durability="sync")
    both()
    with run.timing(10, "turn"):
        lengths = [both() for _ in range(5)]
    pipe.send(False)
    other.join()
    assert lengths == list(range(n + 9, n + 26, 4))
