"""The model names a fault; its confidence decides who looks next; an engineer has the last word."""

import operator
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal, TypedDict

from langchain_core.exceptions import OutputParserException
from pydantic import BaseModel, Field

from examples.common import App, note, open_tables
from stepwell.graph import START, StateGraph
from stepwell.models import ChatModel
from stepwell.prebuilt import route_by_confidence, structured
from stepwell.types import Command, interrupt

# For each fault: its signs, its repair and its parts. Put your own equipment's here.
MANUAL = {
    "bearing wear": ("vibration and bearing heat rise", "replace the bearings", ["bearing 6309"]),
    "cavitation": ("pressure falls, vibration jumps", "clear the inlet", ["inlet strainer"]),
    "seal leak": ("pressure falls, vibration is steady", "replace the seal", ["seal kit"]),
    "motor overload": ("current and heat rise", "free the impeller", ["impeller", "relay"]),
    "no fault": ("all readings are steady", "do nothing", []),
}
INSTRUCTIONS = "Diagnose a pump from its sensors. Say unknown if no fault fits. The signs:\n" + (
    "\n".join(f"- {fault}: {signs}" for fault, (signs, _, _) in MANUAL.items())
)
TABLES = "CREATE TABLE IF NOT EXISTS dispatches (job TEXT, part TEXT, PRIMARY KEY (job, part))"


class Diagnosis(BaseModel):
    evidence: str = Field(description="The readings that matter, in one sentence.")
    fault: Literal[(*MANUAL, "unknown")]
    confidence: float = Field(ge=0, le=1)


class Case(TypedDict, total=False):
    sensors: dict[str, str]
    evidence: str
    fault: str
    confidence: float
    rejections: Annotated[list[str], operator.add]


def build(app: App, second_model: ChatModel, warehouse: Path):
    def diagnose(model: ChatModel, case: Case, who: str) -> Diagnosis:
        fields = {"sensors": case["sensors"], "rejected by the engineer": case["rejections"]}
        prompt = app.prompt(INSTRUCTIONS, fields=fields, question="What is the fault?")
        try:
            found = structured(model, Diagnosis).invoke(prompt)
        except OutputParserException:
            found = Diagnosis(evidence="No usable answer came.", fault="unknown", confidence=0)
        if found.fault == "unknown":
            found.confidence = 0
        note(f"{who}: {found.fault}, confidence {found.confidence:g}. {found.evidence}")
        return found

    def analyse(case: Case) -> Case:
        return dict(diagnose(app.model, case, "analysis"))

    def cross_check(case: Case) -> Command[Literal["engineer", "expert"]]:
        second = diagnose(second_model, case, "cross-check")  # It is not told the first opinion.
        agrees = second.fault == case["fault"] and second.confidence >= 0.7
        return Command(goto="engineer" if agrees else "expert")

    def dispatch(case: Case, config) -> None:
        job, parts = config["configurable"]["thread_id"], MANUAL[case["fault"]][2]
        with closing(open_tables(warehouse, TABLES)) as database, database:
            # The key makes this safe to repeat, should the process die before the step is stored.
            rows = [(job, part) for part in parts]
            database.executemany("INSERT OR IGNORE INTO dispatches VALUES (?, ?)", rows)
        note(f"dispatched: {', '.join(parts) or 'nothing'}")

    bands = route_by_confidence(
        above={0.9: "engineer"}, at_least={0.7: "cross_check"}, otherwise="expert"
    )
    graph = StateGraph(Case)
    for node in (analyse, cross_check, expert, engineer, dispatch):
        graph.add_node(node)
    graph.add_edge(START, "analyse").add_conditional_edges("analyse", bands)
    return graph.add_edge("expert", "engineer").compile(app.saver, name="diagnosis")


def expert(case: Case) -> Case:
    question = {"to": "expert", "text": f"Expert, which fault is it? ({', '.join(MANUAL)})"}
    while (fault := interrupt(question).casefold()) not in MANUAL:
        pass
    return {"fault": fault, "evidence": "Named by the expert."}


def engineer(case: Case) -> Command[Literal["dispatch", "analyse"]]:
    _, repair, parts = MANUAL[case["fault"]]
    text = f"Engineer: for {case['fault']}, {repair} (parts: {', '.join(parts) or 'none'})?"
    if (answer := interrupt({"to": "engineer", "text": text})) is True:
        return Command(goto="dispatch")
    return Command(goto="analyse", update={"rejections": [f"{case['fault']}: {answer}"]})
