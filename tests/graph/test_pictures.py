import asyncio
import io
import random
import socket
from typing import Literal
from xml.etree import ElementTree

import pytest
from langchain_core.runnables import RunnablePassthrough
from PIL import Image
from rich.cells import cell_len
from typing_extensions import TypedDict

from tests.graph.both import OURS, THEIRS, same_on_both

START, END = "__start__", "__end__"
AWKWARD = [
    "信用 审核",
    'say "hi"',
    "f(x)[0]{y}",
    "<b>bold</b> & co",
    "end",
    "a--b",
    "*star*",
    "v1.2",
]


class State(TypedDict):
    n: int


def build(lib, edges, routes=(), nodes=None, **options):
    """`edges` is like "^a ab b$", and "bc+d" is a join. `nodes` has each node's options."""
    names, builder = {"^": START, "$": END}, lib.StateGraph(State)
    for name in sorted({*filter(str.isalpha, edges), *(nodes or ())}):
        builder.add_node(name, **{"action": lambda state: {}, **(nodes or {}).get(name, {})})
    for edge in edges.split():
        source = list(edge[:-2]) if "+" in edge else names.get(edge[0], edge[0])
        builder.add_edge(source, names.get(edge[-1], edge[-1]))
    for source, paths in routes:
        builder.add_conditional_edges(source, lambda state: END, paths)
    return builder.compile(**options)


def hinted(lib):
    def route(state) -> Literal["b", "__end__"]: ...

    def b(state) -> lib.Command[Literal["a", "c"]]: ...

    builder = lib.StateGraph(State).add_node("a", lambda state: {}).add_node(b)
    builder.add_node("c", lambda state: {}).add_edge(START, "a")
    return builder.add_conditional_edges("a", route).compile()


def handled(lib):
    builder = lib.StateGraph(State).set_node_defaults(error_handler=lambda state: {})
    builder.add_node("a", lambda state: {}, error_handler=lambda state: {})
    return builder.add_node("b", lambda state: {}).add_edge(START, "a").add_edge("a", "b").compile()


def nested(lib, inner):
    middle = build(lib, "^m mn", nodes={"n": {"action": inner}})
    return build(lib, "^a bc", [("a", {"go": "b", "stop": END})], {"b": {"action": middle}})


def calling(lib):
    inner = build(lib, "^p pq")
    return lib.entrypoint()(lambda given: inner.invoke(given))


def flow(lib):
    @lib.entrypoint()
    def work(given): ...

    return work


SHAPES = {
    "line": lambda lib: build(lib, "^a ab b$"),
    "path map": lambda lib: build(
        lib, "^a ba c$", [("a", {"x": "b", "y": "b", True: "c", 2: END})]
    ),
    "path list": lambda lib: build(lib, "^a ba c$", [("a", ["b", "c"])]),
    "conditional entry": lambda lib: build(lib, "a$ b$", [(START, {"left": "a", "b": "b"})]),
    "hints": hinted,
    "destinations": lambda lib: build(
        lib, "^a b$", (), {"a": {"destinations": {"b": "go", END: "stop"}}}
    ),
    "unlabelled router": lambda lib: build(lib, "^a ba", [("a", None)]),
    "unlabelled entry": lambda lib: build(lib, "ab", [(START, None)]),
    "endless": lambda lib: build(lib, "^a ba", [("a", ["b"])]),
    "join": lambda lib: build(lib, "^a ab ac ce be+d"),
    "defer": lambda lib: build(lib, "^a ab ac ce bd ed", (), {"d": {"defer": True}}),
    "defer aside": lambda lib: build(lib, "^a ab ^c", (), {"c": {"defer": True}}),
    "breakpoints": lambda lib: build(
        lib,
        "^a ab",
        (),
        {"a": {"metadata": {"k": "(1)"}}},
        interrupt_before=["a"],
        interrupt_after=["a", "b"],
    ),
    "error handlers": handled,
    "nested line": lambda lib: nested(lib, build(lib, "^p pq")),
    "nested fork": lambda lib: nested(lib, build(lib, "^p ^q")),
    "nested loop": lambda lib: nested(lib, build(lib, "^p qp", [("p", ["q", END])])),
    "nested without a saver": lambda lib: nested(lib, build(lib, "^p pq", checkpointer=False)),
    "nested LangGraph": lambda lib: nested(lib, build(THEIRS, "^p qp", [("p", ["q", END])])),
    "nested entrypoint": lambda lib: nested(lib, flow(lib)),
    "entrypoint": flow,
}


def drawn(picture):
    nodes = [(node.id, node.name, node.metadata) for node in picture.nodes.values()]
    return nodes, picture.edges, picture.draw_mermaid(), picture.draw_mermaid(with_styles=False)


@pytest.mark.parametrize("xray", [False, 1, True])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_the_same_picture_as_langgraph(shape, xray):
    same_on_both(lambda lib: drawn(shape(lib).get_graph(xray=xray)))


def test_a_graph_that_an_entrypoint_calls():
    same_on_both(lambda lib: calling(lib).get_graph(xray=True).edges)


def random_graph(lib, seed):
    chance, names = random.Random(seed), "abcde"
    edges = [a + chance.choice([*names[i + 1 :], "$"]) for i, a in enumerate(names)]
    paths = [dict(zip("xy", chance.sample([*names, END], 2), strict=True)) for _ in names]
    routes = [route for route in zip(names, paths, strict=True) if chance.random() < 0.4]
    nodes = {name: {"defer": chance.random() < 0.15} for name in names}
    return build(lib, " ".join(["^a", *chance.sample(edges, 4)]), routes, nodes)


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed):
    same_on_both(lambda lib: drawn(random_graph(lib, seed).get_graph()))
    picture = random_graph(OURS, seed).get_graph()
    assert texts(picture.draw_svg()) >= set(picture.nodes)
    assert all(f" {name} " in picture.draw_ascii() for name in picture.nodes)


def test_ascii_json_and_the_async_twin(capsys):
    same_on_both(lambda lib: build(lib, "^a ab ac bc+d").get_graph().draw_ascii())
    graph = build(OURS, "^a")
    asyncio.run(graph.aget_graph()).print_ascii()
    assert "| a |" in capsys.readouterr().out
    assert [node["id"] for node in graph.get_graph().to_json()["nodes"]] == [START, "a", END]
    assert "a" in (RunnablePassthrough() | graph).get_graph().nodes


def awkward(names=AWKWARD):
    builder = OURS.StateGraph(State).add_sequence([(name, lambda state: {}) for name in names])
    labels = {f"{name}?": name for name in names}
    return builder.add_conditional_edges(START, lambda state: END, labels).compile()


def texts(svg):
    return {text.text for text in ElementTree.fromstring(svg).findall("{*}text")}


def test_names_stay_text_in_mermaid():
    text = awkward().get_graph().draw_mermaid()
    for label in (
        "(信用 审核)",
        "(say #34;hi#34;)",
        "(f#40;x#41;#91;0#93;#123;y#125;)",
        "&nbsp;#60;b#62;bold#60;/b#62; #38; co?&nbsp;",
        "(#42;star#42;)",
        "&nbsp;v1#46;2?&nbsp;",
    ):
        assert label in text
    assert "\tend" not in text


def test_subgraphs_may_share_a_name_or_have_any():
    inner = {"action": build(OURS, "^p pq")}
    middle = {"action": build(OURS, "^a", nodes={"a": inner, 'say "hi"': inner})}
    text = (
        build(OURS, "^b bc", nodes={"b": middle, "c": middle}).get_graph(xray=True).draw_mermaid()
    )
    assert text.count("\tsubgraph ") == text.count("\tend\n") >= 2
    titled = build(OURS, "^a", [("a", ['say "hi"'])], {'say "hi"': inner})
    assert '["say #34;hi#34;"]' in titled.get_graph(xray=True).draw_mermaid()


def test_chinese_boxes_are_square_in_ascii():
    lines = awkward(["信用审核"]).get_graph().draw_ascii().splitlines()
    at = next(index for index, line in enumerate(lines) if "信用审核" in line)
    assert cell_len(lines[at].rstrip()) == len(lines[at - 1].rstrip())


def test_images_need_no_network(monkeypatch, tmp_path):
    monkeypatch.setattr(socket, "socket", None)
    monkeypatch.setattr(socket, "getaddrinfo", None)
    shown = awkward()._repr_mimebundle_()
    assert texts(shown["image/svg+xml"]) >= set(AWKWARD)
    picture = SHAPES["nested loop"](OURS).get_graph(xray=True)
    png = picture.draw_mermaid_png(output_file_path=tmp_path / "g.png", background_color="#ffeedd")
    assert (tmp_path / "g.png").read_bytes() == png
    colours = {colour[:3] for _, colour in Image.open(io.BytesIO(png)).getcolors(10**6)}
    assert colours >= {(0xFF, 0xEE, 0xDD), (0xF2, 0xF0, 0xFF)}


def test_a_character_that_no_font_has_is_reported():
    with pytest.warns(UserWarning, match="font cannot draw"):
        awkward(["\U000f0001"]).get_graph().draw_mermaid_png()
