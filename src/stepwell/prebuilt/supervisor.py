"""A supervisor that gives a request to specialist agents, which may hand it on."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool

from stepwell.constants import END, START
from stepwell.controls import explain
from stepwell.effects import Machine
from stepwell.graph import MessagesState, StateGraph
from stepwell.prebuilt.asking import Config, Procedure, at_least_one
from stepwell.prebuilt.reading import field_of
from stepwell.prebuilt.routing import Chooser
from stepwell.types import Command

_SUPERVISOR, _FINISH, _TRANSFER = "supervisor", "finish", "transfer_to_"


def handoff(agent: str, description: str) -> BaseTool:
    """A tool with which a specialist ends its turn and gives the next to `agent`."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,52}", agent):
        raise ValueError(
            f"{agent!r} becomes part of a tool's name, so providers need it to be at most 52 ASCII "
            "letters, digits, _ or -. The description may be in any language."
        )

    def transfer() -> str:
        return f"Handed to {agent}."

    # Returning directly, unlike jumping to the parent, lets the turn's other calls be answered.
    return StructuredTool.from_function(
        transfer, name=_TRANSFER + agent, description=description, return_direct=True
    )


def create_supervisor(
    model: Any,
    agents: Mapping[str, tuple[Any, str]],
    *,
    instructions: str = "",
    max_turns: int = 8,
    state_schema: type[Any] = MessagesState,
    attempts: int = 3,
    max_tokens: int = 16_000,
) -> StateGraph[Any, Any, Any, Any]:
    """A graph, yet to be compiled, in which `model` decides who works next on the messages.

    Args:
        agents: For each name, a node or compiled graph and a text that says what it is good for.
            The first is the one that gets the request if no usable choice is made.
        max_turns: How many turns the agents get for one message of the user's, hand-offs included.
    """
    at_least_one(max_turns=max_turns, attempts=attempts, max_tokens=max_tokens)
    if not agents or agents.keys() & {_SUPERVISOR, _FINISH}:
        raise ValueError(f"Give at least one agent, and name none {_SUPERVISOR!r} or {_FINISH!r}.")
    if not all(isinstance(entry, tuple) and len(entry) == 2 for entry in agents.values()):
        raise TypeError('Give each agent with its description: {"billing": (agent, "Refunds")}.')
    skills = {name: description for name, (_, description) in agents.items()}
    told = f"{instructions}\n\nYou lead a team. Choose who works next, and say what they must do."

    def supervise(state: Any, config: Config) -> Machine[Command[str]]:
        messages = field_of(state, "messages")
        request, turns = _request(messages)
        if turns >= max_turns:
            explain(f"The team has had its {max_turns} turns.", chose=_FINISH)
            return Command(goto=END)
        if name := _handed_to(messages, skills):
            reason = "A colleague has handed this to you."
        else:
            # Until someone has answered, there is nothing to finish with.
            legal = skills | ({_FINISH: "The request has been met in full."} if turns else {})
            chooser = Chooser(model, legal, attempts, max_tokens)
            shown = {"request": request if turns else None}
            pick = yield from chooser.pick(told, shown, messages, config)
            name, reason = pick["next"], pick["reason"]
        chosen = name or (_FINISH if turns else next(iter(skills)))
        explain(reason, chose=chosen, fell_back=name is None)
        if chosen == _FINISH:
            return Command(goto=END)
        # Providers continue or refuse a chat that ends with another agent's reply.
        brief = f"To {chosen}: {reason if name else 'Answer the request.'}"
        return Command(goto=chosen, update={"messages": [HumanMessage(brief, name=_SUPERVISOR)]})

    graph: StateGraph[Any, Any, Any, Any] = StateGraph(state_schema)
    graph.add_node(Procedure(_SUPERVISOR, supervise), destinations=(*agents, END))
    for name, (agent, _) in agents.items():
        graph.add_node(name, agent).add_edge(name, _SUPERVISOR)
    return graph.add_edge(START, _SUPERVISOR)


def _request(messages: Sequence[BaseMessage]) -> tuple[str | None, int]:
    """The user's latest message, and how many turns have been given out since."""
    turns = 0
    for message in reversed(messages):
        if isinstance(message, HumanMessage):
            if message.name != _SUPERVISOR:
                return str(message.text), turns
            turns += 1
    return None, turns


def _handed_to(messages: Sequence[BaseMessage], agents: Mapping[str, str]) -> str | None:
    results = takewhile(lambda message: isinstance(message, ToolMessage), reversed(messages))
    tools = [m.name or "" for m in results if getattr(m, "status", None) == "success"]
    names = [tool.removeprefix(_TRANSFER) for tool in tools if tool.startswith(_TRANSFER)]
    if names and names[-1] not in agents:
        raise ValueError(f"There is a handoff to {names[-1]!r}, but the team is {list(agents)}.")
    return names[-1] if names else None
