"""Fitting instructions, state, history and documents to a token budget.

The prompt runs from what changes least to what changes most, so that a provider's prompt cache
can reuse its start: instructions and summary; earlier turns; then state, documents and the
question, together as the user's latest message; then the tool calls made for it so far.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from html import escape
from itertools import accumulate, pairwise
from typing import Any, Literal, get_args

from langchain_core.messages import (
    BaseMessage,
    HumanMessage,
    MessageLikeRepresentation,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)

from stepwell.context.history import cuts, last_question, preamble
from stepwell.context.index import Documents, read_documents, select
from stepwell.context.tokens import Counter, as_text, count_tokens, message_tokens

Part = Literal["fields", "last_turn", "documents", "history"]
Kind = Literal["field", "document", "message"]

_PARTS: tuple[Part, ...] = get_args(Part)
_LEAST_EXCERPT = 60  # Tokens; less than this tells a model nothing.
_HISTORY_STEPS = 4


class BudgetError(ValueError):
    """The parts that a prompt cannot do without are larger than its budget."""


@dataclass(frozen=True, slots=True)
class Omission:
    """Something left out of a prompt, or only partly there if `shortened`."""

    kind: Kind
    name: str
    """A field's name, a document's source, or a message's id (with none, its place)."""
    tokens: int
    """How many of its tokens are missing."""
    shortened: bool = False


@dataclass(frozen=True, slots=True)
class Prompt:
    """The messages to send, their size, and what did not fit."""

    messages: list[BaseMessage]
    tokens: int
    omitted: list[Omission]


@dataclass(slots=True)
class _Item:
    """A field, document or tool result, and how much of it is in the prompt."""

    kind: Kind
    name: str
    text: str
    kept: str | None

    def render(self, text: str) -> str:
        if self.kind == "message":
            return text
        # The text must not be able to end its own wrapper and pose as the user.
        body = text.replace(f"</{self.kind}", f"<\\/{self.kind}")
        return f'<{self.kind} name="{escape(self.name)}">\n{body}\n</{self.kind}>\n\n'


def assemble(
    budget: int,
    *,
    instructions: str = "",
    summary: str | None = None,
    fields: Mapping[str, Any] | None = None,
    history: Iterable[MessageLikeRepresentation] = (),
    documents: Documents = (),
    question: str | None = None,
    priority: Sequence[Part] = _PARTS,
    count: Counter = count_tokens,
) -> Prompt:
    """Build a prompt of at most `budget` tokens. If everything fits, everything is in it.

    The instructions, the summary, the user's latest message (`question`, or the last one in
    `history`) and the latest tool calls are always kept, or `BudgetError` is raised. The rest
    gets room in the order of `priority`; `fields` (state values by name) and `documents` are
    listed with the most important first. What is left out is in `Prompt.omitted`, and the model
    is told too.
    """
    if unknown := [part for part in priority if part not in _PARTS]:
        raise ValueError(f"priority is a list made of {_PARTS}, but has {unknown[0]!r}.")
    if not isinstance(fields, Mapping | None):
        raise TypeError('fields maps names to values, as in {"order": state["order"]}.')
    if not isinstance(count("a"), int):
        raise TypeError("count must return a number, as in lambda text: len(encode(text)).")
    messages = convert_to_messages(history)
    if question is not None:
        messages.append(HumanMessage(question))
    values = {name: as_text(value) for name, value in (fields or {}).items()}
    items = [_Item("field", name, text, text) for name, text in values.items()]
    items += [_Item("document", name, text, text) for name, text, _ in read_documents(documents)]
    draft = _Draft(instructions, summary, messages, items, cache(count))
    prompt, room = draft.prompt(), budget
    while prompt.tokens > budget:
        draft.fit(room, list(dict.fromkeys([*priority, *_PARTS])))
        prompt = draft.prompt()
        if prompt.tokens > budget and room <= 0:
            raise BudgetError(
                f"The instructions, summary and latest messages need {prompt.tokens} tokens, but "
                f"the budget is {budget}. Raise it, or pass long text as documents, which can be "
                "shortened."
            )
        # The note about omissions takes room too, and joined parts need not count as their sum.
        room -= max(prompt.tokens - budget, budget - room)
    return prompt


class _Draft:
    """A prompt in the making: the history from `start` on, and what is kept of each item."""

    def __init__(
        self,
        instructions: str,
        summary: str | None,
        messages: list[BaseMessage],
        items: list[_Item],
        count: Counter,
    ) -> None:
        self.skipped = preamble(messages)
        self.system = _system(instructions, messages[: self.skipped], summary)
        self.messages = messages = messages[self.skipped :]
        self.items, self.count = items, count
        self.costs = [message_tokens(message, count) for message in messages]
        self.before = [0, *accumulate(self.costs)]
        self.cuts = cuts(messages)
        self.asked = last_question(messages)
        self.question = str(messages[self.asked].text) if self.asked >= 0 else ""
        self.start = 0
        self.results = {
            at: _Item("message", self._name(at), str(message.text), str(message.text))
            for at, message in enumerate(messages[self.cuts[-1] :], self.cuts[-1])
            if isinstance(message, ToolMessage) and message.text
        }

    def fit(self, budget: int, priority: Sequence[Part]) -> None:
        """Start from the least that a prompt can be, and hand out the remaining room."""
        self.start = self.cuts[-1]
        for item in self.items:
            item.kept = None
        results = sorted(self.results.values(), key=lambda item: self.count(item.text))
        room = budget - sum(message_tokens(message, self.count) for message in self.system)
        room -= self._history_cost(self.start) - sum(self.count(item.text) for item in results)
        room -= self._fit_results(results, room)
        for part in priority:
            if part in ("fields", "documents"):
                room -= self._fit_items([i for i in self.items if i.kind == part[:-1]], room)
            else:
                spent = self._history_cost(self.start)
                self.start = min(self.start, self._history_start(part, spent + room))
                room -= self._history_cost(self.start) - spent

    def _fit_results(self, results: list[_Item], room: int) -> int:
        """The latest tool results, smallest first. If they must be cut, they share the room."""
        if sum(self.count(item.text) for item in results) > room:
            others = sum(self.count(item.render(item.text)) for item in self.items)
            others += self.before[-1] - self._history_cost(self.start)
            room = max(room // 2, room - others)
        spent = 0
        for done, item in enumerate(results):
            item.kept = self._shorten(item, (room - spent) // (len(results) - done))
            spent += self.count(item.kept)
        return spent

    def _fit_items(self, items: list[_Item], room: int) -> int:
        costs = [self.count(item.render(item.text)) for item in items]
        left, later = room, sum(costs)
        for item, cost in zip(items, costs, strict=True):
            later -= cost
            # One huge item must not take everything from those after it.
            share = max(left // 2, left - later)
            if cost <= left:
                item.kept = item.text
            elif share >= _LEAST_EXCERPT:
                item.kept = self._shorten(item, share) or None
            if item.kept is not None:
                left -= self.count(item.render(item.kept))
        return room - left

    def _shorten(self, item: _Item, room: int) -> str:
        text, length = item.text, len(item.text)
        while text and (cost := self.count(item.render(text))) > room:
            length = max(min(len(text) * room // cost, length * 19 // 20), 0)
            text = select(self.question, item.text, length)
        return text

    def _history_cost(self, start: int) -> int:
        question = self.costs[self.asked] if 0 <= self.asked < start else 0
        return self.before[-1] - self.before[start] + question

    def _history_start(self, part: Part, room: int) -> int:
        fitting = [cut for cut in self.cuts if self._history_cost(cut) <= room] or [self.start]
        last_turn = max((cut for cut in self.cuts if cut < self.asked), default=0)
        if part == "last_turn":
            return max(last_turn, fitting[0])
        # Dropping a turn on every call would change the prompt's start every time. So the start
        # moves in strides, counted from the first message; a power of two keeps the stride the
        # same while the room varies.
        stride = 1 << (max(room // _HISTORY_STEPS, 1).bit_length() - 1)
        marks = {0} | {
            cut
            for previous, cut in pairwise(self.cuts)
            if self.before[previous] // stride < self.before[cut] // stride
        }
        return next((cut for cut in fitting if cut in marks), fitting[0])

    def prompt(self) -> Prompt:
        omitted = self._omitted()
        kept = {
            at: self.messages[at]
            for at in range(len(self.messages))
            if at >= self.start or at == self.asked
        }
        for at, item in self.results.items():
            if item.kept != item.text:
                kept[at] = _with_text(kept[at], item.kept or "")
        context = self._context(omitted)
        if context and self.asked >= 0:
            kept[self.asked] = _after(context, kept[self.asked])
        opening = [HumanMessage(context.rstrip())] if context and self.asked < 0 else []
        messages = [*self.system, *opening, *kept.values()]
        return Prompt(messages, sum(message_tokens(m, self.count) for m in messages), omitted)

    def _context(self, omitted: list[Omission]) -> str:
        fields, documents = (
            [i.render(i.kept) for i in self.items if i.kind == kind and i.kept is not None]
            for kind in ("field", "document")
        )
        kinds = ", ".join(dict.fromkeys(f"{omission.kind}s" for omission in omitted))
        note = [f"[Cut for length: some {kinds}.]\n\n"] if omitted else []
        # Models attend least to the middle, so the best document is first and the second last.
        return "".join([*note, *fields, *documents[::2], *documents[1::2][::-1]])

    def _omitted(self) -> list[Omission]:
        dropped = [at for at in range(self.start) if at != self.asked]
        found = [Omission("message", self._name(at), self.costs[at]) for at in dropped]
        for item in (*self.results.values(), *self.items):
            if item.kept != item.text:
                missing = self.count(item.text) - self.count(item.kept or "")
                found.append(Omission(item.kind, item.name, missing, bool(item.kept)))
        return found

    def _name(self, at: int) -> str:
        return self.messages[at].id or str(self.skipped + at)


def _system(instructions: str, given: list[BaseMessage], summary: str | None) -> list[BaseMessage]:
    """At most one system message, as many chat templates demand."""
    if len(given) == 1 and not instructions and not summary:
        return given
    earlier = summary and f"Summary of the earlier conversation:\n{summary}"
    text = "\n\n".join(filter(None, [instructions, *(m.text for m in given), earlier]))
    return [SystemMessage(text)] if text else []


def _after(context: str, message: BaseMessage) -> BaseMessage:
    if isinstance(message.content, str):
        return message.model_copy(update={"content": context + message.content})
    blocks = [{"type": "text", "text": context}, *message.content]
    return message.model_copy(update={"content": blocks})


def _with_text(message: BaseMessage, text: str) -> BaseMessage:
    """The message with other text, and the same attachments."""
    rest = [b for b in message.content if isinstance(b, dict) and b.get("type") != "text"]
    content = [{"type": "text", "text": text}, *rest] if rest else text
    return message.model_copy(update={"content": content})
