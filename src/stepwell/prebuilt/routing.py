"""Routers: a model that picks among legal transitions, and bands of confidence."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from numbers import Real
from typing import Any, Literal, TypeAlias

from langchain_core.exceptions import ModelRefusalError, OutputParserException
from langchain_core.messages import HumanMessage, convert_to_messages
from langchain_core.runnables import Runnable
from pydantic import BaseModel, Field, create_model

from stepwell.controls import GraphEdit, edit_graph, explain
from stepwell.effects import Effect, Machine
from stepwell.func import task
from stepwell.prebuilt.asking import Ask, Config, Procedure, at_least_one, fitted, structured
from stepwell.prebuilt.reading import field_of

Choices: TypeAlias = Collection[Any] | Mapping[Any, str]
"""Statuses, as texts or enum members; in a mapping, each with when to choose it."""

_NO_EDIT = "none"


def guarded_router(
    model: Any,
    transitions: Mapping[Any, Choices] | Callable[[Any], Choices],
    *,
    fallback: Any,
    instructions: str = "",
    fields: Sequence[str] = (),
    status_key: str = "status",
    messages_key: str = "messages",
    reason_key: str | None = None,
    summary_key: str | None = None,
    edits: Mapping[str, GraphEdit] | None = None,
    attempts: int = 3,
    max_tokens: int = 16_000,
) -> Runnable[Any, dict[str, Any]]:
    """A node in which the model sets the next status, and can set only a legal one.

    Args:
        transitions: From each status to those that may follow, or a function of the state that
            gives those. Where there are none, the model is not asked.
        fallback: The status to set when no usable pick comes; None keeps the present one.
        fields: The state's fields that the model sees, beside the messages.
        reason_key: A field for the reason. The audit trail keeps it in any case.
        summary_key: A field in which the model keeps a short summary of what the state means.
        edits: Changes to the graph that the model may propose, each under a text that says what
            it is for. The run then pauses, and only the answer True makes the change.
        max_tokens: The prompt's budget.
    """
    at_least_one(attempts=attempts, max_tokens=max_tokens)
    offered = dict(edits or {})

    def route(state: Any, config: Config) -> Machine[dict[str, Any]]:
        status = field_of(state, status_key)
        legal = _legal(transitions, state, status, status_key)
        if not legal:
            explain(f"Nothing may follow {_label(status)!r}.")
            return {}
        shown = {name: field_of(state, name) for name in (*fields, *filter(None, [summary_key]))}
        told = f"{instructions}\n\nThe status now is {_label(status)!r}. Choose the next."
        history = field_of(state, messages_key) or ()
        chooser = Chooser(model, legal, attempts, max_tokens, bool(summary_key), tuple(offered))
        question = Procedure("pick", lambda _, given: chooser.pick(told, shown, history, given))
        pick = yield (_Recorded(question, config) if offered else Ask(question, None, config))
        by_label = {_label(choice): choice for choice in legal}
        chosen = by_label.get(pick["next"], status if fallback is None else fallback)
        explain(
            pick["reason"],
            was=_label(status),
            chose=_label(chosen),
            legal=list(by_label),
            fell_back=pick["next"] is None,
        )
        if pick.get("edit") in offered:
            approved = edit_graph(offered[pick["edit"]], needs_approval=True)
            explain("The model proposed an edit.", edit=pick["edit"], approved=approved)
        update = {status_key: chosen}
        if reason_key:
            update[reason_key] = pick["reason"]
        if summary_key and pick.get("summary"):
            update[summary_key] = pick["summary"]
        return update

    return Procedure("router", route)


def _legal(transitions: Any, state: Any, status: Any, key: str) -> Choices:
    if callable(transitions):
        legal = transitions(state)
    elif status in transitions:
        legal = transitions[status]
    elif any(status in following for following in transitions.values()):
        legal = ()
    else:
        raise ValueError(
            f"The state's {key!r} is {status!r}, which the router's transitions do not have. "
            f"They start from {', '.join(map(_label, transitions))}."
        )
    if isinstance(legal, str):
        raise TypeError(f"What may follow {status!r} must be a list, such as [{legal!r}].")
    return legal  # type: ignore[no-any-return]


def _label(status: Any) -> str:
    if isinstance(status, Enum):
        return status.value if isinstance(status.value, str) else status.name
    return str(status)


@dataclass
class _Recorded(Effect):
    """A paused node runs again, and a person's answer must meet the pick that they were shown."""

    question: Runnable[None, Any]
    config: Config

    def run(self) -> Any:
        return task(name="pick")(lambda: self.question.invoke(None, self.config))().result()

    async def arun(self) -> Any:
        async def pick() -> Any:
            return await self.question.ainvoke(None, self.config)

        return await task(pick)()


@dataclass
class Chooser:
    """Asks a model for one of `legal`."""

    model: Any
    legal: Choices
    attempts: int
    max_tokens: int
    summarises: bool = False
    edits: tuple[str, ...] = ()

    def pick(
        self, instructions: str, fields: Mapping[str, Any], history: Any, config: Config
    ) -> Machine[dict[str, Any]]:
        """The answer's fields. `next` is None if there was no usable one, and `reason` says why."""
        meanings = self.legal if isinstance(self.legal, Mapping) else dict.fromkeys(self.legal, "")
        # A set has no order of its own, and a cached prompt needs one.
        order = (
            sorted(meanings, key=_label) if isinstance(self.legal, set | frozenset) else meanings
        )
        menu = "\n".join(f"- {_label(one)}: {meanings[one]}".removesuffix(": ") for one in order)
        messages = convert_to_messages(history)
        is_users_turn = bool(messages) and isinstance(messages[-1], HumanMessage)
        prompt = fitted(
            self.max_tokens,
            instructions=f"{instructions.strip()} The choices are:\n{menu}",
            fields={name: value for name, value in fields.items() if value is not None},
            history=messages,
            question=None if is_users_turn else "Make your choice.",
        )
        schema = _schema(tuple(map(_label, order)), self.summarises, self.edits)
        try:
            answer = yield Ask(
                structured(self.model, schema, attempts=self.attempts), prompt, config
            )
        except (OutputParserException, ModelRefusalError) as error:
            why = str(error).partition("\n")[0]
            return {"next": None, "reason": f"No usable choice was made. {why}"}
        return dict(answer)


@lru_cache(maxsize=256)
def _schema(labels: tuple[str, ...], summarises: bool, edits: tuple[str, ...]) -> type[BaseModel]:
    # The reason comes first, so that the choice follows from it.
    fields: dict[str, Any] = {
        "reason": (str, Field(description="Why, in one sentence.")),
        "next": (Literal[labels], ...),
    }
    if summarises:
        about = "What the state means now, in at most 60 words. It replaces the earlier summary."
        fields["summary"] = (str, Field(description=about))
    if edits:
        about = "A change to the workflow that this case needs, for a person to approve."
        fields["edit"] = (Literal[(_NO_EDIT, *edits)], Field(_NO_EDIT, description=about))
    return create_model("Choice", **fields)


def route_by_confidence(
    *,
    above: Mapping[float, str] | None = None,
    at_least: Mapping[float, str] | None = None,
    otherwise: str,
    key: str = "confidence",
) -> Callable[[Any], str]:
    """A router for `add_conditional_edges`: the node of the highest bound that `state[key]` meets.

    What is not a number from 0 to 1 goes to `otherwise`, so that 85 is never taken for certainty.
    """
    bands = [(bound, True, node) for bound, node in (above or {}).items()]
    bands += [(bound, False, node) for bound, node in (at_least or {}).items()]
    if not bands or not all(0 <= bound <= 1 for bound, _, _ in bands):
        raise ValueError('Give bounds from 0 to 1, as in above={0.9: "act"}.')
    bands.sort(reverse=True)

    def by_confidence(state: Any) -> str:
        value = field_of(state, key)
        is_number = isinstance(value, Real | Decimal) and not isinstance(value, bool)
        if not is_number or not 0 <= (score := float(value)) <= 1:
            explain(f"{key} is {value!r}, not a number from 0 to 1.", chose=otherwise)
            return otherwise
        for bound, is_strict, node in bands:
            if score > bound or (score == bound and not is_strict):
                relation = "above" if is_strict else "at least"
                explain(f"{key} is {score}, {relation} {bound}.", chose=node)
                return node
        explain(f"{key} is {score}, in no higher band.", chose=otherwise)
        return otherwise

    # The graph reads its possible targets from here, to check and to draw them.
    by_confidence.__annotations__ = {"return": Literal[(*(b[2] for b in bands), otherwise)]}
    return by_confidence
