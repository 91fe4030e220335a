"""An analyst asks until nothing is unclear; then a supervised team works, and a writer drafts."""

import operator
from typing import Annotated, Literal, TypedDict

from langchain_core.messages import AIMessage
from pydantic import BaseModel, Field

from examples.common import App, note
from stepwell.controls import Budget
from stepwell.graph import START, StateGraph
from stepwell.prebuilt import (
    create_react_agent,
    create_supervisor,
    create_writer_critic,
    handoff,
    retry_malformed_calls,
    structured,
)
from stepwell.types import Command, interrupt

ANALYST = (
    "You are a requirements analyst. Ask what a team must know before it can build this, in the "
    "request's language. Do not repeat a question. Ask nothing once all that matters is clear."
)
TEAM = {
    "product": "writes the user stories and sets the scope",
    "architect": "designs the components and the data",
    "tester": "writes the acceptance criteria and names the risks",
}


class Unclear(BaseModel):
    questions: list[str] = Field(max_length=3)


class Project(TypedDict, total=False):
    request: str
    questions: list[str]
    answers: Annotated[list[str], operator.add]
    task: str
    sources: dict[str, str]
    draft: str
    approved: bool
    feedback: str


def interview(project: Project) -> Command[Literal["analyse", "team"]]:
    answers = []
    for at, question in enumerate(project["questions"]):
        if not (answer := interrupt(f"{question}\n(An empty line ends the questions.)")):
            answers += [
                f"{one} (Not answered: state an assumption.)" for one in project["questions"][at:]
            ]
            return Command(goto="team", update={"answers": answers})
        answers.append(f"{question} {answer}")
    return Command(goto="analyse", update={"answers": answers})


def specialist(app: App, name: str):
    def prompt(state):
        note(f"{name} is working")
        told = f"You are the team's {name}, who {TEAM[name]}. Do your part only, briefly."
        return app.prompt(told, history=state["messages"])

    others = [handoff(one, f"Hand over to {one}, who {TEAM[one]}.") for one in TEAM if one != name]
    return create_react_agent(
        app.model, others, prompt=prompt, post_model_hook=retry_malformed_calls, name=name
    )


def build(app: App, turns: int, drafts: int):
    members = {name: (specialist(app, name), skill) for name, skill in TEAM.items()}
    supervised = create_supervisor(
        app.model,
        members,
        instructions="A specification needs each member's part.",
        max_turns=turns,
        max_tokens=app.prompt_tokens,
    ).compile()
    writing = create_writer_critic(
        app.model,
        instructions="Write a requirements specification in Markdown, in the request's language.",
        criteria="Every answer of the client's is covered, and every requirement can be tested.",
        max_rounds=drafts,
        max_tokens=app.prompt_tokens,
    ).compile()

    def analyse(project: Project) -> Command[Literal["interview", "team"]]:
        fields = {"answers so far": project["answers"]}
        prompt = app.prompt(ANALYST, fields=fields, question=project["request"])
        asked = map(str.strip, structured(app.model, Unclear).invoke(prompt).questions)
        answered = "\n".join(project["answers"])
        new = [
            question for question in dict.fromkeys(asked) if question and question not in answered
        ]
        return Command(goto="interview" if new else "team", update={"questions": new})

    def team(project: Project) -> Project:
        task = "\n- ".join([project["request"], *project["answers"]])
        messages = supervised.invoke({"messages": [("user", task)]})["messages"]
        parts = [message for message in messages if isinstance(message, AIMessage) and message.text]
        note("the writer and the critic are working")
        sources = {f"{n}. {part.name}": str(part.text) for n, part in enumerate(parts, 1)}
        return {"task": task, "sources": sources}

    graph = StateGraph(Project).add_node(analyse).add_node(interview).add_node(team)
    graph.add_node("write", writing).add_edge(START, "analyse").add_edge("team", "write")
    return graph.compile(app.saver, name="requirements", budget=Budget(model_calls=200))
