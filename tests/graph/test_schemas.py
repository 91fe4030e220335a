import operator
from dataclasses import dataclass, field
from typing import Annotated, NotRequired
from typing import TypedDict as StandardTypedDict

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from tests.graph.both import OURS, THEIRS, same_on_both


class Order(TypedDict):
    """An order."""

    lines: Annotated[list[int], operator.add]
    note: NotRequired[str]


class Applicant(BaseModel):
    """An applicant."""

    age: int = Field(30, description="年龄")
    tags: Annotated[list[str], operator.add] = []


@dataclass
class Loan:
    """A loan."""

    applicant: Applicant
    purpose: str = "car"
    notes: list[str] = field(default_factory=list)


def graph_of(lib, state, name=None, **schemas):
    builder = lib.StateGraph(state, **schemas).add_node("a", lambda state: None)
    return builder.add_edge(lib.START, "a").compile(name=name)


def described(graph):
    return {
        "input": graph.get_input_jsonschema(),
        "output": graph.get_output_jsonschema(),
        "context": graph.get_context_jsonschema(),
        "input model": graph.input_schema.model_json_schema(),
        "output model": graph.get_output_schema().model_json_schema(),
    }


@pytest.mark.parametrize(
    "state", [Order, Applicant, Loan, dict, Annotated[list[int], operator.add]], ids=str
)
def test_schemas_of_a_state(state):
    def program(lib):
        graph = graph_of(lib, state, name="loans")
        return described(graph), graph.InputType, graph.OutputType

    assert same_on_both(program)[1] == state


@pytest.mark.parametrize("context", [Order, Applicant, Loan])
def test_separate_input_output_and_context(context):
    schemas = {"input_schema": Applicant, "output_schema": Order, "context_schema": context}
    found = same_on_both(lambda lib: described(graph_of(lib, Loan, **schemas)))
    assert list(found["output"]["properties"]) == ["lines", "note"]


def test_messages_state():
    same_on_both(lambda lib: described(graph_of(lib, lib.MessagesState)))


def test_managed_fields():
    def program(lib):
        class State(TypedDict):
            count: int
            left: lib.RemainingSteps

        return described(graph_of(lib, State))

    same_on_both(program)


def test_entrypoints():
    def program(lib):
        def typed(order: Order) -> lib.entrypoint.final[str, int]: ...

        def quoted(applicant: "Applicant") -> "list[int]": ...

        graphs = [lib.entrypoint()(function) for function in (typed, quoted, lambda given: 1)]
        return [described(graphs[0]), graphs[0].OutputType, described(graphs[2])], graphs[1]

    (ours, quoted), (theirs, _) = program(OURS), program(THEIRS)
    assert ours == theirs
    assert (quoted.InputType, quoted.OutputType) == (Applicant, list[int])


def test_the_standard_typed_dict_works_on_every_python():
    class State(StandardTypedDict):
        count: int

    graph = graph_of(OURS, State, context_schema=State)
    assert graph.get_input_jsonschema() == graph.get_context_jsonschema()
    assert graph.get_input_jsonschema()["required"] == ["count"]
    assert graph.input_schema.model_validate({"count": "2"}).root == {"count": 2}
