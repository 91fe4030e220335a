"""Each round's searches run side by side, and what they find decides the next round's."""

import operator
from typing import Annotated, Literal, TypedDict

from langchain_core.exceptions import OutputParserException
from pydantic import BaseModel, Field

from examples.citing import Finding, cite, numbered, search
from examples.common import App, note
from stepwell.context import Index
from stepwell.graph import START, StateGraph
from stepwell.prebuilt import structured
from stepwell.types import Command, Send

PLAN = (
    "You research a question in a folder that is searched by keywords. Give new searches for what "
    "is still unknown, in the documents' languages. Give none once the findings are enough."
)
SUMMARISE = (
    "Summarise what the findings say about the question, in its language. Keep their [numbers], "
    "and say what is still unknown."
)


class Searches(BaseModel):
    queries: list[str] = Field(max_length=3)


class Research(TypedDict, total=False):
    question: str
    rounds: int
    searched: Annotated[list[str], operator.add]
    findings: Annotated[list[Finding], operator.add]
    summary: str


def build(app: App, documents: dict[str, str], most_rounds: int):
    index = Index(documents)

    def next_queries(state: Research) -> list[str]:
        fields = {"already searched": state["searched"], "files": list(documents)[:50]}
        found = numbered(state["findings"])
        prompt = app.prompt(PLAN, fields=fields, documents=found, question=state["question"])
        try:
            queries = structured(app.model, Searches).invoke(prompt).queries
        except OutputParserException:
            note("the model gave no usable searches")
            queries = []
        new = dict.fromkeys(" ".join(query.casefold().split()) for query in queries)
        return [query for query in new if query and query not in state["searched"]]

    def plan(state: Research) -> Command[Literal["read", "summarise"]]:
        done = state.get("rounds", 0)
        queries = next_queries(state) if done < most_rounds else []
        if not queries and done:
            return Command(goto="summarise")
        queries = queries or [state["question"]]
        note(f"round {done + 1}: {'; '.join(queries)}")
        sends = [Send("read", (state["question"], query)) for query in queries]
        return Command(goto=sends, update={"rounds": done + 1, "searched": queries})

    def read(task: tuple[str, str]) -> Research:
        question, query = task
        return {"findings": cite(app, query, f"{question}\n({query})", search(app, index, query))}

    def summarise(state: Research) -> Research:
        if not (found := numbered(state["findings"])):
            note("there is no finding to answer from")
            return {"summary": ""}
        reply = app.write(SUMMARISE, documents=found, question=state["question"])
        return {"summary": str(reply.text)}

    graph = StateGraph(Research).add_node(plan).add_node(read).add_node(summarise)
    graph.add_edge(START, "plan").add_edge("read", "plan")
    return graph.compile(app.saver, name="research")
