"""Threads that came from LangGraph, behind the server."""

from langgraph.checkpoint.sqlite import SqliteSaver as TheirSaver
from langgraph.graph import StateGraph
from langgraph.types import interrupt

from tests.server.graphs import State
from tests.server.support import specs


def test_a_question_is_answered_by_its_old_id(processes, tmp_path):
    theirs, ours = str(tmp_path / "theirs.db"), str(tmp_path / "ours.db")
    builder = StateGraph(State).add_node("ask", lambda _: {"log": [interrupt("批准吗？")]})
    with TheirSaver.from_conn_string(theirs) as saver:
        app = builder.set_entry_point("ask").compile(saver)
        (asked,) = app.invoke({"log": []}, {"configurable": {"thread_id": "t"}})["__interrupt__"]
    assert processes.start("import", "--from-langgraph", theirs, "--to", ours).process.wait() == 0
    http = processes.serve(*specs("asks"), "--db", ours).http()
    assert http.post("/threads", json={"thread_id": "t"}).status_code == 200

    def answer(resume):
        body = {"assistant_id": "asks", "command": {"resume": resume}}
        return http.post("/threads/t/runs/wait", json=body)

    assert answer({"0" * 32: "yes"}).status_code == 409
    assert answer({asked.id: "yes"}).json()["log"] == ["yes", "last"]
