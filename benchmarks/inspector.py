"""Times the opening of large things in the inspector, in Chromium: python -m benchmarks.inspector

Each sample has a new `stepwell inspect` process and an empty browser cache. It lasts from the start
of the navigation to the frame after every part of the view is there. The median of five is given.
"""

import statistics
import tempfile
from pathlib import Path
from typing import TypedDict

from langchain_core.messages import AIMessage, HumanMessage

from benchmarks.listing import THREADS, fill
from stepwell.checkpoint import open_saver
from stepwell.graph import END, MessagesState, StateGraph
from tests.inspector.support import chromium
from tests.server.support import Processes

STEPS, MESSAGES, SAMPLES = 10_000, 20_000, 5
_TIMER = """selectors => new Promise(done => {
    const look = () => selectors.every(one => document.querySelector(one))
        ? requestAnimationFrame(() => done(performance.now()))
        : requestAnimationFrame(look);
    look();
})"""


class Count(TypedDict):
    count: int


def loop(saver, state, node, is_over):
    builder = StateGraph(state).add_node("work", node).set_entry_point("work")
    builder.add_conditional_edges(
        "work", lambda now: END if is_over(now) else "work", ["work", END]
    )
    return builder.compile(saver).with_config(recursion_limit=STEPS + 10)


def steps(saver):
    def count(now):
        return {"count": now["count"] + 1}

    loop(saver, Count, count, lambda now: now["count"] == STEPS).invoke({"count": 0}, "t")


def messages(saver):
    """Of 2 KB each, 20 to a step."""

    def talk(now):
        start, kinds = len(now["messages"]), (HumanMessage, AIMessage)
        texts = (f"{number} " + "订单 shipped today. " * 95 for number in range(start, start + 20))
        return {"messages": [kinds[index % 2](text) for index, text in enumerate(texts)]}

    graph = loop(saver, MessagesState, talk, lambda now: len(now["messages"]) == MESSAGES)
    graph.invoke({"messages": []}, "t")


_THREAD = "[aria-selected=true]", ".box.visited"
CASES = {
    f"A thread of {STEPS:,} steps": (steps, "thread?id=t", [*_THREAD, ".change"]),
    f"A thread of {MESSAGES:,} messages": (messages, "thread?id=t", [*_THREAD, ".message"]),
    f"A list of {THREADS:,} threads": (fill, "threads", ["a.whole-row"]),
}


def sample(browser, folder, view, selectors):
    with Processes(folder) as processes, browser.new_context() as context:
        page, url = context.new_page(), processes.start("inspect", "--port", 0).url
        # A new window keeps Chromium busy for a while, with nothing of ours.
        page.wait_for_timeout(3000)
        page.goto(f"{url}#/{view}", wait_until="commit")
        return page.evaluate(_TIMER, selectors)


def main():
    for name, (make, view, selectors) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            with open_saver(Path(folder, "stepwell.db")) as saver:
                make(saver)
            with chromium() as browser:
                times = [sample(browser, folder, view, selectors) for _ in range(SAMPLES)]
        print(f"{name}: {statistics.median(times):.0f} ms ({min(times):.0f} to {max(times):.0f})")


if __name__ == "__main__":
    main()
