"""A writer and a critic in a loop with a cap."""

from typing import Any, NotRequired

from langchain_core.exceptions import ModelRefusalError, OutputParserException
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from stepwell.constants import END, START
from stepwell.controls import explain
from stepwell.effects import Machine
from stepwell.graph import StateGraph
from stepwell.prebuilt.asking import Ask, Config, Procedure, at_least_one, fitted, structured
from stepwell.types import Command


class Writing(TypedDict):
    """The state of a writer and critic loop."""

    task: str
    sources: NotRequired[dict[str, str]]
    draft: NotRequired[str]
    feedback: NotRequired[str]
    rounds: NotRequired[int]
    approved: NotRequired[bool]


class Critique(BaseModel):
    feedback: str = Field(description="What must change, briefly; or why nothing must.")
    approved: bool


def create_writer_critic(
    writer: Any,
    critic: Any = None,
    *,
    instructions: str = "Write what the task asks for.",
    criteria: str = "It does all that the task asks, and agrees with the sources.",
    max_rounds: int = 3,
    max_tokens: int = 16_000,
) -> StateGraph[Any, Any, Any, Any]:
    """A graph, yet to be compiled, that revises a `draft` of `task` until the critic approves.

    At the cap it ends with the latest draft, `approved` False and the critic's last `feedback`.
    `critic` is the writer's model unless given.
    """
    at_least_one(max_rounds=max_rounds, max_tokens=max_tokens)
    judge = structured(writer if critic is None else critic, Critique)

    def prompt(state: Writing, told: str, addition: str) -> Any:
        # The draft is in the question, which is never shortened: the sources give way to it.
        question, sources = state["task"] + addition, state.get("sources", {})
        return fitted(max_tokens, instructions=told, documents=sources, question=question)

    def begin(state: Writing) -> dict[str, Any]:
        if not state.get("task"):
            raise ValueError('The writer needs a task, as in {"task": "Write a release note."}.')
        return {"draft": "", "feedback": "", "rounds": 0, "approved": False}

    def write(state: Writing, config: Config) -> Machine[Command[str]]:
        revision = f"\n\nYour draft:\n{state['draft']}\n\nRewrite it whole: {state['feedback']}"
        told = f"{instructions} Reply with the text only."
        reply = yield Ask(writer, prompt(state, told, revision if state["rounds"] else ""), config)
        update = {"draft": reply.text.strip(), "rounds": state["rounds"] + 1}
        ending = {reply.response_metadata.get(key) for key in ("finish_reason", "stop_reason")}
        if update["draft"] and not ending & {"length", "max_tokens"}:
            return Command(update=update, goto="critic")
        update["feedback"] = "The draft was empty or cut off. Write a complete and shorter one."
        explain(update["feedback"], approved=False)
        return Command(update=update, goto="writer" if update["rounds"] < max_rounds else END)

    def criticise(state: Writing, config: Config) -> Machine[Command[str]]:
        told = f"You review a draft. Approve it only if this holds: {criteria}"
        try:
            found = yield Ask(
                judge, prompt(state, told, f"\n\nThe draft:\n{state['draft']}"), config
            )
        except (OutputParserException, ModelRefusalError) as error:
            feedback = "The draft was not reviewed. " + str(error).partition("\n")[0]
            explain(feedback, approved=False)
            return Command(update={"feedback": feedback}, goto=END)
        explain(found.feedback, approved=found.approved)
        is_over = found.approved or state["rounds"] >= max_rounds
        return Command(update=dict(found), goto=END if is_over else "writer")

    graph: StateGraph[Any, Any, Any, Any] = StateGraph(Writing)
    graph.add_node(begin).add_edge(START, "begin").add_edge("begin", "writer")
    graph.add_node(Procedure("writer", write), destinations=("critic", "writer", END))
    return graph.add_node(Procedure("critic", criticise), destinations=("writer", END))
