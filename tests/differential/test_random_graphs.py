"""Hundreds of random graphs, each driven the same way on both packages."""

import asyncio
import json
import os
import random

import pytest

from tests.differential.packages import LANGGRAPH, STEPWELL, plain, thread
from tests.differential.random_graphs import build, random_spec

SEEDS = int(os.environ.get("STEPWELL_RANDOM_GRAPHS", "300"))
MODES = ["values", "updates", "custom", "tasks", "checkpoints", "debug", "messages", "tools"]


class Driver:
    """Calls a graph's sync or async methods, and keeps what they gave."""

    def __init__(self, lg, spec, is_async, has_saver):
        self.lg, self.is_async, self.seen = lg, is_async, []
        self.app = build(lg, spec, is_async, lg.InMemorySaver() if has_saver else None)

    def call(self, method, *args, **kwargs):
        is_stream = method in ("stream", "get_state_history")
        if method in ("invoke", "stream") and self.app.checkpointer:
            # With its default, LangGraph's own history depends on a race.
            kwargs["durability"] = "sync"
        if not self.is_async:
            result = getattr(self.app, method)(*args, **kwargs)
            return list(result) if is_stream else result

        async def run():
            result = getattr(self.app, f"a{method}")(*args, **kwargs)
            return [one async for one in result] if is_stream else await result

        return asyncio.run(run())

    def run(self, rng, given, config):
        config = {**config, "recursion_limit": 40}
        if rng.random() < 0.4:
            output = plain(self.call("invoke", given, config))
            if output:
                output["__interrupt__"] = _in_any_order(output.get("__interrupt__", []))
            self.seen.append(output)
            return
        modes, subgraphs = rng.sample(MODES, rng.randint(1, 4)), rng.random() < 0.5
        chunks = self.call("stream", given, config, stream_mode=modes, subgraphs=subgraphs)
        self.seen.append(
            _by_step([plain(chunk if subgraphs else ((), *chunk)) for chunk in chunks])
        )


def _in_any_order(items):
    return sorted(json.dumps(item, sort_keys=True) for item in items)


def _by_step(chunks):
    """The top level's states come in order. What parallel tasks say between them has none."""
    steps, nested = [[]], []
    for ns, mode, data in chunks:
        _drop_what_is_open_to_change(mode, data)
        if ns:
            nested.append((ns, mode, data))
        elif mode == "checkpoints" or (mode == "values" and "__interrupt__" not in data):
            steps += [[(mode, data)], []]
        else:
            steps[-1].append((mode, data))
    return [_in_any_order(step) for step in [*steps, nested]]


def _drop_what_is_open_to_change(mode, data):
    event = data["payload"] if mode == "debug" else data
    for holder in [event, *event.get("tasks", [])] if isinstance(event, dict) else []:
        for key in holder.keys() & {"interrupts", "__interrupt__"}:
            holder[key] = _in_any_order(holder[key])
    if mode in ("debug", "checkpoints") and "config" in event:
        del event["config"], event["parent_config"]
        event["next"], event["tasks"] = sorted(event["next"]), _in_any_order(event["tasks"])


def _snapshot(snapshot):
    tasks = [
        (t.name, t.path, t.result, _in_any_order(plain(t.interrupts)), t.state)
        for t in snapshot.tasks
    ]
    return plain((snapshot.values, snapshot.next, snapshot.metadata, tasks))


def play(lg, seed):
    rng = random.Random(seed)
    spec, has_saver = random_spec(rng), rng.random() < 0.85
    driver = Driver(lg, spec, seed % 2, has_saver)
    try:
        driver.run(rng, {"log": ["start"], "total": rng.randint(0, 2)}, thread())
        for _ in range(6 if has_saver else 0):
            _next_move(rng, driver, spec)
        history = driver.call("get_state_history", thread()) if has_saver else []
        driver.seen += [_snapshot(snapshot) for snapshot in history]
    except (lg.InvalidUpdateError, lg.GraphRecursionError) as error:
        driver.seen.append(type(error).__name__)
    return driver.seen


def _next_move(rng, driver, spec):
    now, move = driver.call("get_state", thread()), rng.random()
    driver.seen.append(plain((now.values, now.next)))
    if asked := [q for task in now.tasks if task.name in now.next for q in task.interrupts]:
        answers = {question.id: f"!{question.value}" for question in asked}
        driver.run(rng, driver.lg.Command(resume=answers), thread())
    elif move < 0.2:
        history = driver.call("get_state_history", thread())
        driver.run(rng, None, rng.choice(history).config)
    elif move < 0.4:
        _edit(rng, driver, spec, now)
    elif now.next and move < 0.9:
        driver.run(rng, None, thread())
    else:
        driver.run(rng, {"log": ["again"], "last": "input"}, thread())


def _edit(rng, driver, spec, now):
    """Edits that LangGraph would drop pending work for are left to the tests of the promises."""
    history = driver.call("get_state_history", thread())
    target = rng.choice([now, rng.choice(history)])
    if len(target.next) > 1 or spec.joins or any(node.defer for node in spec.nodes):
        return
    plain_nodes = [node.name for node in spec.nodes if not node.inner]
    as_node = target.next[0] if target.next else rng.choice(plain_nodes or [None])
    if as_node in plain_nodes:
        edited = driver.call("update_state", target.config, {"log": ["edit"], "total": 1}, as_node)
        driver.run(rng, None, edited)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_same_outputs_streams_and_histories(seed):
    assert play(STEPWELL, seed) == play(LANGGRAPH, seed)
