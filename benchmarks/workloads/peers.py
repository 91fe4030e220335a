"""The counting loop as Burr, pydantic-graph and DBOS spell it."""

from dataclasses import dataclass


def burr(run, steps, backend):
    from burr.core import ApplicationBuilder, Condition, Result, action, default
    from burr.core.persistence import SQLitePersister

    @action(reads=["n"], writes=["n"])
    def work(state):
        return state.update(n=state["n"] + 1)

    # A function is quicker than `expr`, which evaluates text at each step.
    again = Condition.lmda(lambda state: state["n"] < steps, ["n"])
    builder = (
        ApplicationBuilder()
        .with_actions(work=work, done=Result("n"))
        .with_transitions(("work", "work", again), ("work", "done", default))
        .with_state(n=0)
        .with_entrypoint("work")
    )
    if backend:
        persister = SQLitePersister(run.database(backend))
        run.callback(persister.cleanup)
        persister.initialize()
        builder = builder.with_state_persister(persister).with_identifiers("main", "main")
    app = builder.build()
    with run.timing(steps, "step"):
        *_, state = app.run(halt_after=["done"])
    assert state["n"] == steps


def pydantic_graph(run, steps, backend):

    from pydantic_graph import GraphBuilder

    @dataclass
    class Count:
        n: int

    builder = GraphBuilder(state_type=Count, output_type=int, auto_instrument=False)

    @builder.step
    async def work(context):
        context.state.n += 1
        return context.state.n

    choice = (
        builder.decision()
        .branch(builder.match(int, matches=lambda n: n < steps).to(work))
        .branch(builder.match(int).to(builder.end_node))
    )
    builder.add(builder.edge_from(builder.start_node).to(work), builder.edge_from(work).to(choice))
    graph = builder.build()
    result = run.time_async(graph.run(state=Count(0), infer_name=False), steps, "step")
    assert result == steps


def dbos(run, steps, backend):
    from dbos import DBOS

    url = run.database(backend)
    config = {"name": "bench", "log_level": "ERROR", "enable_otlp": False}
    config["system_database_url"] = f"sqlite:///{url}" if backend == "sqlite" else url
    if backend == "postgres":
        config["dbos_system_schema"] = url.rpartition("%3D")[2]
    DBOS(config=config)
    run.callback(DBOS.destroy, destroy_registry=True)

    @DBOS.step()
    def work(n):
        return n + 1

    @DBOS.workflow()
    def count():
        n = 0
        while n < steps:
            n = work(n)
        return n

    DBOS.launch()
    with run.timing(steps, "step"):
        result = count()
    assert result == steps


LOOPS = {loop.__name__: loop for loop in (burr, pydantic_graph, dbos)}
