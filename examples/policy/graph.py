"""The plan adds one node for each department involved. They run side by side, and cite."""

import operator
import re
import unicodedata
from typing import Annotated, TypedDict

from langchain_core.exceptions import OutputParserException
from pydantic import BaseModel, Field

from examples.citing import Finding, cite, numbered, search
from examples.common import App, note
from stepwell.context import Index
from stepwell.controls import GraphEdit, edit_graph
from stepwell.graph import START, StateGraph
from stepwell.prebuilt import structured

WHOLE = "whole document"


class Departments(BaseModel):
    names: list[str] = Field(max_length=6, description="Spelled as in the passages.")


class Inquiry(TypedDict, total=False):
    question: str
    findings: Annotated[list[Finding], operator.add]
    answer: str


def plain(text: str) -> str:
    return re.sub(r"\s+", "", unicodedata.normalize("NFKC", text)).casefold()


def build(app: App, source: str, text: str):
    index, searchable = Index({source: text}), plain(text)

    def invented(found: Departments) -> str | None:
        unknown = [name for name in found.names if not plain(name) or plain(name) not in searchable]
        return f"The document has no {unknown}." if unknown else None

    def plan(inquiry: Inquiry) -> None:
        prompt = app.prompt(
            "Name the departments whose rules bear on the question. Name none if there are none.",
            documents=search(app, index, inquiry["question"]),
            question=inquiry["question"],
        )
        try:
            names = structured(app.model, Departments, check=invented).invoke(prompt).names
        except OutputParserException:
            note("the model named no department of this document")
            names = []
        nodes = {"query_" + re.sub(r"\W", "_", name): name for name in names or [WHOLE]}
        note(f"asking: {', '.join(nodes.values())}")
        edit = GraphEdit(lasts="run")
        for node, name in nodes.items():
            edit.add_node(node, "query", department=name).add_edge("plan", node)
        edit_graph(edit.add_edge(list(nodes), "answer"))

    def query(department: str):
        def node(inquiry: Inquiry) -> Inquiry:
            question = inquiry["question"]
            passages = search(app, index, f"{department.replace(WHOLE, '')} {question}")
            return {"findings": cite(app, department, f"{question}\n({department})", passages)}

        return node

    def answer(inquiry: Inquiry) -> Inquiry:
        if not inquiry["findings"]:
            note("there is no finding to answer from")
            return {"answer": ""}
        reply = app.write(
            "Answer from these findings only, in the question's language. Keep their [numbers].",
            documents=numbered(inquiry["findings"]),
            question=inquiry["question"],
        )
        return {"answer": str(reply.text)}

    graph = StateGraph(Inquiry).add_node(plan).add_node(answer).add_factory("query", query)
    return graph.add_edge(START, "plan").compile(app.saver, name="policy")
