"""The patterns, sync and async, through the real client and a restart at every pause."""

import asyncio
from decimal import Decimal
from enum import Enum
from typing import TypedDict

import pytest
from langchain_core.exceptions import OutputParserException
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel, ValidationError

from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.controls import GraphEdit
from stepwell.errors import InvalidGraphError
from stepwell.graph import START, MessagesState, StateGraph
from stepwell.models import chat_model
from stepwell.prebuilt import (
    chain_node,
    create_react_agent,
    create_supervisor,
    create_writer_critic,
    guarded_router,
    handoff,
    retry_malformed_calls,
    reviewed_tools,
    route_by_confidence,
    structured,
)
from stepwell.types import Command
from tests.model_server import ModelServer, Reply, call, malformed_call, rate_limit, refusal


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running
        assert not running.script


@pytest.fixture
def model(server):
    return chat_model(server.name)


@pytest.fixture
def run(mode, tmp_path):
    """Each call opens the database anew. `run.why` is then every reason in the audit trail."""

    def invoke(builder, given):
        with SqliteSaver.from_conn_string(str(tmp_path / "runs.db")) as saver:
            graph = builder.compile(saver)
            is_sync = mode == "sync"
            state = graph.invoke(given, "t") if is_sync else asyncio.run(graph.ainvoke(given, "t"))
            invoke.why = [
                why for entry in graph.get_audit_trail("t") for why in entry.why if "node" in why
            ]
        return state

    return invoke


def alone(node, schema=MessagesState):
    return StateGraph(schema).add_node("node", node).add_edge(START, "node")


def pick(status, reason="because", **more):
    return {"reason": reason, "next": status, **more}


class Ticket(MessagesState):
    status: str
    reason: str
    summary: str
    amount: int


MOVES = {"new": {"paid": "money has come", "cancelled": "they gave up"}, "paid": ["shipped"]}
NEW = {"status": "new", "messages": "我已经付款了"}


def test_a_legal_pick_is_kept_with_its_reason_and_summary(server, model, run):
    server.script += [rate_limit(), pick("paid", "已付款", summary="Paid in full.")]
    router = guarded_router(
        model, MOVES, fallback=None, fields=["amount"], reason_key="reason", summary_key="summary"
    )
    state = run(alone(router, Ticket), {**NEW, "amount": 4321, "summary": "Unpaid."})
    assert (state["status"], state["reason"], state["summary"]) == (
        "paid",
        "已付款",
        "Paid in full.",
    )
    (why,) = run.why
    assert (why["reason"], why["was"], why["chose"], why["fell_back"]) == (
        "已付款",
        "new",
        "paid",
        False,
    )
    sent = server.requests[-1].text
    assert all(part in sent for part in ("4321", "Unpaid.", "money has come", "我已经付款了"))
    assert "shipped" not in sent


def test_illegal_and_malformed_picks_are_asked_again(server, model, run):
    server.script += [pick("shipped"), "{not json", pick("paid")]
    assert run(alone(guarded_router(model, MOVES, fallback=None), Ticket), NEW)["status"] == "paid"
    assert "next: Input should be 'paid' or 'cancelled'" in server.requests[1].text


@pytest.mark.parametrize(
    ("script", "fallback", "status"),
    [([pick("shipped"), malformed_call("x"), ""], "human", "human"), ([refusal()], None, "new")],
)
def test_the_router_falls_back(server, model, run, script, fallback, status):
    server.script += script
    state = run(alone(guarded_router(model, MOVES, fallback=fallback), Ticket), NEW)
    assert state["status"] == status
    assert run.why[0]["fell_back"] and "No usable choice" in run.why[0]["reason"]


def test_a_final_status_asks_nobody_and_an_unknown_one_is_an_error(model, run):
    graph = alone(guarded_router(model, MOVES, fallback=None), Ticket)
    assert run(graph, {"status": "shipped"})["status"] == "shipped"
    with pytest.raises(ValueError, match="'status' is 'nwe'"):
        run(graph, {"status": "nwe"})


class Stage(Enum):
    OPEN = 1
    CLOSED = 2


class Case(BaseModel):
    status: Stage = Stage.OPEN


def test_enums_a_pydantic_state_and_transitions_from_a_function(server, model, run):
    server.script += [pick("CLOSED")]
    router = guarded_router(model, lambda case: set(Stage) - {case.status}, fallback=None)
    assert run(alone(router, Case), {})["status"] is Stage.CLOSED


def test_a_long_history_is_cut_and_the_trail_says_so(server, model, run):
    server.script += [pick("paid")]
    turns = [(role, f"{role} {n} " * 20) for n in range(40) for role in ("ai", "user")]
    router = guarded_router(model, MOVES, fallback=None, max_tokens=500)
    run(alone(router, Ticket), {**NEW, "messages": turns})
    assert run.why[0]["messages"] > 60 and "user 39" in server.requests[0].text


def audited(model):
    edit = GraphEdit().add_node("audit", "step").insert("audit", ("node", "end"))
    router = guarded_router(model, MOVES, fallback=None, edits={"add an audit": edit})
    graph = alone(router, Ticket).add_node("end", lambda _: None).add_edge("node", "end")
    return graph.add_factory("step", lambda: lambda _: {"amount": 1})


@pytest.mark.parametrize("approves", [True, False])
def test_a_proposed_edit_waits_for_a_person_and_the_model_is_asked_once(
    server, model, run, approves
):
    server.script += [pick("paid", edit="add an audit")]
    (question,) = run(audited(model), NEW)["__interrupt__"]
    assert question.value["edit"][0]["add_node"] == "audit"
    state = run(audited(model), Command(resume=approves))
    assert (state["status"], "amount" in state) == ("paid", approves)
    assert [why.get("approved") for why in run.why] == [None, approves]


BANDS = route_by_confidence(above={0.9: "act"}, at_least={0.7: "check"}, otherwise="ask")


class Guess(TypedDict, total=False):
    confidence: object
    went: str


@pytest.mark.parametrize(
    ("confidence", "node"),
    [
        *[(1, "act"), (0.91, "act"), (0.9, "check"), (Decimal("0.9"), "check"), (0.7, "check")],
        *[(value, "ask") for value in (0.69, 0, None, 95, float("nan"), True, "0.95")],
    ],
)
def test_confidence_bands(confidence, node):
    graph = StateGraph(Guess).add_conditional_edges(START, BANDS)
    for name in ("act", "check", "ask"):
        graph.add_node(name, lambda _, name=name: {"went": name})
    assert graph.compile().invoke({"confidence": confidence})["went"] == node


def test_a_band_that_leads_nowhere_is_found_by_compile():
    with pytest.raises(InvalidGraphError, match="check"):
        alone(lambda _: None, Guess).add_conditional_edges("node", BANDS).compile()
    with pytest.raises(ValueError, match="from 0 to 1"):
        route_by_confidence(above={90: "act"}, otherwise="ask")


def team(model, **options):
    def note(text: str) -> str:
        """Take a note."""
        return "noted"

    sales = create_react_agent(model, [note, handoff("billing", "Money")], name="sales")
    billing = create_react_agent(model, [handoff("sales", "Goods")], name="billing")
    agents = {"sales": (sales, "Sells things"), "billing": (billing, "Refunds")}
    return create_supervisor(model, agents, **options)


def test_the_supervisor_delegates_and_a_handoff_beside_another_call_skips_it(server, model, run):
    both = Reply(calls=[("transfer_to_billing", {}), ("note", {"text": "refund"})])
    server.script += [pick("finish"), pick("sales", "Greet them."), both, "已退款", pick("finish")]
    messages = run(team(model), {"messages": "退款"})["messages"]
    assert (messages[-1].name, messages[-1].text) == ("billing", "已退款")
    assert [m.type for m in messages] == ["human", "human", "ai", "tool", "tool", "human", "ai"]
    assert messages[1].text == "To sales: Greet them."
    assert [why["chose"] for why in run.why if why["node"] == "supervisor"] == [
        "sales",
        "billing",
        "finish",
    ]


def test_endless_handoffs_stop_at_the_cap_which_starts_anew_with_each_request(server, model, run):
    for _ in range(2):
        server.script += [refusal(), call("transfer_to_billing"), call("transfer_to_sales")]
        run(team(model, max_turns=2), {"messages": "help"})
        assert "its 2 turns" in run.why[-1]["reason"] and not server.script


def test_a_wrong_team_is_refused(server, model, run):
    with pytest.raises(ValueError, match="ASCII"):
        handoff("财务", "Money")
    with pytest.raises(TypeError, match="description"):
        create_supervisor(model, {"a": lambda _: None})
    server.script += [pick("a"), call("transfer_to_b")]
    lonely = {"a": (create_react_agent(model, [handoff("b", "Gone")]), "All")}
    with pytest.raises(ValueError, match="handoff to 'b'"):
        run(create_supervisor(model, lonely), {"messages": "hi"})


def verdict(approved, feedback="fine"):
    return {"feedback": feedback, "approved": approved}


@pytest.mark.parametrize(
    ("script", "ending"),
    [
        (["one", verdict(False, "longer"), "two", verdict(True)], ("two", 2, True)),
        (["one", verdict(False, "longer"), "two", verdict(False)], ("two", 2, False)),
        ([Reply("on", finish_reason="length"), "two", verdict(True)], ("two", 2, True)),
        (["one", "?", "?", "?"], ("one", 1, False)),
    ],
)
def test_writer_and_critic(server, model, run, script, ending):
    for _ in range(2):  # A second task on the thread starts from nothing.
        server.script += script
        given = {"task": "Write.", "sources": {"memo": "the facts"}}
        state = run(create_writer_critic(model, max_rounds=2), given)
        assert (state["draft"], state["rounds"], state["approved"]) == ending
    assert all("the facts" in request.text for request in server.requests)
    if script[1] == verdict(False, "longer"):
        assert "one\n\nRewrite it whole: longer" in server.requests[2].text


@pytest.fixture
def bank(model, mode):
    def balance() -> int:
        """The balance."""
        done.append("balance")
        return 5

    def pay(to: str, cents: int) -> str:
        """Pay someone."""
        done.append((to, cents))
        return "paid"

    async def apay(to: str, cents: int) -> str:
        """Pay someone."""
        return pay(to, cents)

    done, apay.__name__ = [], "pay"
    tools = reviewed_tools([balance, pay if mode == "sync" else apay], ["pay"])
    return alone(create_react_agent(model, tools, post_model_hook=retry_malformed_calls)), done


@pytest.mark.parametrize(
    ("answer", "paid", "told"),
    [
        (True, [("李", 100)], "paid"),
        ({"action": "edit", "args": {"cents": 7}}, [("李", 7)], '{"to": "李", "cents": 7}.\npaid'),
        ({"action": "reject", "reason": "Too much."}, [], "not run. Too much."),
        (False, [], "rejected"),
    ],
)
def test_a_person_approves_edits_or_rejects_a_call(server, run, bank, answer, paid, told):
    graph, done = bank
    server.script += [Reply(calls=[("balance", {}), ("pay", {"to": "李", "cents": 100})]), "ok"]
    (question,) = run(graph, {"messages": "pay"})["__interrupt__"]
    assert (question.value["tool"], done) == ("pay", ["balance"])
    run(graph, Command(resume=answer))
    assert done == ["balance", *paid]
    assert told in server.requests[-1].messages[-1]["content"]


def test_a_bad_answer_or_edit_runs_nothing_and_the_question_stays(server, run, bank):
    graph, done = bank
    server.script += [call("pay", to="x"), call("pay", to="x", cents=1), "ok"]
    run(graph, {"messages": "pay"})
    assert "cents: Field required" in server.requests[-1].text
    for answer in ("no", None, {"action": "approve", "args": {"cents": 2}}, {"action": "edit"}):
        with pytest.raises(ValidationError):
            run(graph, Command(resume=answer))
    for args, problem in [({"cents": "many"}, "cents: Input"), ({"cent": 2}, "no 'cent'")]:
        (again,) = run(graph, Command(resume={"action": "edit", "args": args}))["__interrupt__"]
        assert problem in again.value["problem"] and not done
    run(graph, Command(resume=True))
    assert done == [("x", 1)]


def test_a_misspelt_tool_to_review_is_refused():
    with pytest.raises(ValueError, match="pya"):
        reviewed_tools([handoff("a", "A")], ["pya"])


def test_malformed_calls_are_repeated_then_given_up_and_the_chat_goes_on(server, run, bank):
    graph, done = bank
    server.script += [
        malformed_call("balance"),
        call("balance"),
        *[malformed_call("pay")] * 3,
        "hi",
    ]
    assert run(graph, {"messages": "pay"})["messages"][-1].text.startswith("Sorry")
    assert run(graph, {"messages": "hello"})["messages"][-1].text == "hi" and done == ["balance"]


class Letter(TypedDict, total=False):
    body: str
    english: str
    size: int


def test_a_chain_reads_and_writes_fields(server, model, run):
    server.script += ["Hello"]
    chain = ChatPromptTemplate.from_template("Into {language}: {text}") | model
    node = chain_node(
        chain,
        inputs={"text": "body", "language": lambda _: "English"},
        outputs={"english": "text", "size": lambda reply: len(reply.text)},
    )
    assert run(alone(node, Letter), {"body": "你好"}) == {
        "body": "你好",
        "english": "Hello",
        "size": 5,
    }
    assert server.requests[0].text == "Into English: 你好"
    counts = chain_node(RunnableLambda(len), inputs="body", outputs="size")
    assert run(alone(counts, Letter), {"body": "abc"})["size"] == 3
    with pytest.raises(ValueError, match="The state has no 'bdoy'"):
        run(alone(chain_node(chain, inputs="bdoy", outputs="size"), Letter), {})


class Number(BaseModel):
    value: int


def test_structured_tells_the_model_what_was_wrong_and_gives_up(server, model):
    even = structured(model, Number, check=lambda n: "Make it even." if n.value % 2 else None)
    server.script += [{"value": 1}, {"value": 2}, *[{"value": 3}] * 3]
    assert even.invoke("A number?").value == 2 and "Make it even." in server.requests[1].text
    with pytest.raises(OutputParserException, match="3 attempts"):
        even.invoke("Another?")


def test_only_the_writers_words_are_streamed(server, model):
    server.script += ["A long first draft", verdict(True)]
    chunks = create_writer_critic(model).compile().stream({"task": "Go"}, stream_mode="messages")
    pieces = [str(message.text) for message, _ in chunks if message.text]
    assert len(pieces) > 1 and "".join(pieces) == "A long first draft"
