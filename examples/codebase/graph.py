"""Two graphs: one surveys the parts while the budget lasts and writes; one takes questions."""

import operator
from collections import defaultdict
from typing import Annotated, Literal, TypedDict

from examples.common import App, is_cut_off, note
from stepwell.context import Index, select
from stepwell.controls import Budget
from stepwell.graph import START, MessagesState, StateGraph
from stepwell.types import Command

MOST_PARTS = 16
OUTLINE = "class def function func fn interface struct import export main"
SURVEY = "From these excerpts, say in 120 words what this part does, its main names and its needs."
WRITE = (
    "Write an architecture document in Markdown from the notes: purpose, parts, how data flows, "
    "and where to start reading. Name only files that are listed."
)
ANSWER = "Answer about this codebase from the excerpts. Cite file:line. Say so if they do not tell."


class Survey(TypedDict, total=False):
    notes: Annotated[dict[str, str], operator.or_]
    document: str


def parts_of(files: dict[str, str]) -> dict[str, list[str]]:
    """Files by folder, as deep as gives few enough folders. The largest part comes first."""
    for depth in (4, 3, 2, 1):
        parts = defaultdict(list)
        for name in files:
            parts["/".join(name.split("/")[:-1][:depth]) or "top folder"].append(name)
        if len(parts) <= MOST_PARTS:
            break
    return dict(sorted(parts.items(), key=lambda part: -sum(len(files[n]) for n in part[1])))


def architect(app: App, files: dict[str, str], survey_tokens: int):
    parts = parts_of(files)

    def survey(state: Survey) -> Command[Literal["survey", "write"]]:
        part, *later = [part for part in parts if part not in state["notes"]]
        note(f"reading {part}")
        # A token is two or three characters of code. Every part and file gets an equal share.
        chars = 2 * min(app.prompt_tokens, survey_tokens // len(parts))
        share = max(chars // len(parts[part]), 200)
        excerpts = {name: select(OUTLINE, files[name], share) for name in parts[part]}
        reply = app.write(SURVEY, documents=excerpts, question=f"Describe the part {part!r}.")
        return Command(
            update={"notes": {part: str(reply.text)}}, goto="survey" if later else "write"
        )

    def write(state: Survey) -> Survey:
        note("writing the document")
        reply = app.write(
            WRITE,
            documents=state["notes"],
            fields={"files": "\n".join(files)},
            priority=["documents"],
            question="Write the document.",
        )
        document = str(reply.text)
        if is_cut_off(reply):
            document += "\n\n(Cut off at the reply's token limit.)"
        if unread := [part for part in parts if part not in state["notes"]]:
            document += f"\n\nNot read, for lack of budget: {', '.join(unread)}."
            note(f"the budget ran out before {', '.join(unread)}")
        return {"document": document}

    graph = StateGraph(Survey).add_node(survey).add_node(write).add_edge(START, "survey")
    budget = Budget(tokens=survey_tokens, then="write")
    return graph.compile(app.saver, name="architecture", budget=budget)


def guide(app: App, files: dict[str, str]):
    index = Index(files)

    def answer(state: MessagesState):
        # A follow-up such as "who calls it?" needs the words of the question before.
        asked = [message.text for message in state["messages"] if message.type == "human"]
        passages = index.search(" ".join(asked[-2:]), max_chars=min(app.prompt_tokens, 12_000))
        return {"messages": [app.write(ANSWER, documents=passages, history=state["messages"])]}

    graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")
    return graph.compile(app.saver, name="questions")
