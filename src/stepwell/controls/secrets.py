"""Fields whose values stay out of streams, traces and errors."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Number
from typing import Any, get_args

from stepwell.engine.control import Control
from stepwell.engine.discovery import family_of
from stepwell.engine.plan import Plan
from stepwell.engine.run import Run
from stepwell.engine.scope import Scope
from stepwell.engine.task import Outcome
from stepwell.errors import InvalidUpdateError
from stepwell.journal.codec import thaw
from stepwell.journal.records import BOOKS, MASK
from stepwell.journal.structure import attributes, contents, is_record
from stepwell.types import Command

_NEED_MORE_THAN_TEXT = (UnicodeError, BaseExceptionGroup)
_SHORTEST = 4
"""A shorter text would be found by chance in too much else."""


class Secret:
    """Marks a field, as in `Annotated[str, Secret]`. Only a node that `reads` it is given it."""

    is_used = False
    """Until some schema has the mark, no graph is searched for subgraphs that have it."""


def is_marked(hint: Any) -> bool:
    """A mark anywhere in the type, as in `Annotated[str, Secret] | None`, covers the field."""
    if hint is Secret or isinstance(hint, Secret):
        Secret.is_used = True
        return True
    return any(map(is_marked, get_args(hint)))


def secrets_of(plan: Plan) -> frozenset[str]:
    """A field that a subgraph marks is hidden in the graphs above it too, which hand it down."""
    if not Secret.is_used:
        return plan.secrets
    return plan.secrets.union(*[one.secrets for one in family_of(plan)])


class Mask(Control):
    """Hides the secret fields of a run and its subgraphs: by name, and wherever their text is."""

    is_inherited = True
    rank = -3

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = frozenset(names)
        self._texts: list[str] = []

    def learn(self, values: Iterable[tuple[Any, Any]]) -> None:
        self._add(value for name, value in values if name in self.names)

    def _add(self, secrets: Iterable[Any]) -> None:
        found = {text for secret in secrets for text in _texts(secret)}
        if not found.issubset(self._texts):
            self._texts = sorted(found.union(self._texts), key=len, reverse=True)

    def learn_from(self, given: Any) -> None:
        given = given.update if isinstance(given, Command) else given
        if isinstance(given, Mapping) or is_record(type(given)):
            self.learn((given if isinstance(given, Mapping) else attributes(given)).items())

    def loaded(self, run: Run) -> None:
        self.learn(run.state.values.items())
        if run.log is not None and (head := run.log.head) is not None:
            # A migration is about to be given the secret fields that this version no longer has.
            gone = (set(head.checkpoint.secret) - BOOKS - self.names) & head.tree.keys()
            self._add(thaw(head.tree[name]) for name in gone)

    def step_finished(self, run: Run, tasks: Any) -> None:
        self.learn(run.state.values.items())

    def node_returned(self, scope: Scope, outcome: Outcome) -> None:
        self.learn([*outcome.writes, *outcome.edits.items()])

    def value(self, value: Any) -> Any:
        """A copy of `value` that is safe to show."""
        if isinstance(value, str):
            for text in self._texts:
                value = value.replace(text, MASK) if text in value else value
            return value
        if isinstance(value, Number | None):
            return MASK if value is not None and str(value) in self._texts else value
        if isinstance(value, dict):
            return dict(map(self._item, value.items()))
        if type(value) is tuple and len(value) == 2 and type(value[0]) is str:
            return self._item(value)
        if type(value) in (list, tuple, set):
            return type(value)(map(self.value, value))
        if isinstance(value, Command) and value.resumes:
            # An answer may be about to become a secret field.
            return replace(value, update=self.value(value.update), resume=MASK)
        if is_record(type(value)):
            twin = copy.copy(value)
            for name, item in self.value(attributes(value)).items():
                object.__setattr__(twin, name, item)
            if extra := getattr(value, "__pydantic_extra__", None):
                object.__setattr__(twin, "__pydantic_extra__", self.value(extra))
            return twin
        return MASK if self._texts and any(map(self._shows, _spellings(value))) else value

    def _item(self, pair: tuple[Any, Any]) -> tuple[Any, Any]:
        key, value = pair
        return (key, MASK) if key in self.names else (self.value(key), self.value(value))

    def error(self, error: BaseException) -> BaseException:
        """`error` with the secrets taken out, or a stand-in if they cannot be."""
        for link in ("__cause__", "__context__"):
            if (earlier := getattr(error, link)) is not None:
                hides_context = error.__suppress_context__
                setattr(error, link, self.error(earlier))
                error.__suppress_context__ = hides_context
        if not isinstance(error, Exception):
            return error
        if hasattr(error, "__notes__"):
            error.__notes__ = self.value(error.__notes__)
        if type(error).__name__ == "ValidationError" and hasattr(error, "errors"):
            # pydantic quotes the start and the end of a long input, which no search would find.
            parts = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            stand_in: Exception = InvalidUpdateError(self.value("; ".join(parts)))
        else:
            if self._shows(f"{error} {error!r}"):
                error.args = self.value(error.args)
            if not self._shows(f"{error} {error!r}"):
                return error
            # Retry policies and handlers go by the class, so keep as much of it as is plain.
            plain: Any = next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")
            text = self.value(f"{type(error).__name__}: {error}")
            stand_in = (Exception if issubclass(plain, _NEED_MORE_THAN_TEXT) else plain)(text)
        for name in vars(error).keys() & {"__notes__", "rejected_interrupt_id"}:
            setattr(stand_in, name, getattr(error, name))
        stand_in.__suppress_context__ = True
        return stand_in.with_traceback(error.__traceback__)

    def _shows(self, text: str) -> bool:
        return any(secret in text for secret in self._texts)


def _spellings(value: Any) -> Iterator[str]:
    """All the ways in which a reader of the value may come to print it."""
    yield repr(value)
    if isinstance(value, BaseException):
        yield str(value)
    yield from _texts(value)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str | bytes | Number) and not isinstance(value, bool):
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        text = str.__str__(value) if isinstance(value, str) else text
        if len(text) >= _SHORTEST:
            yield from (text, repr(text)[1:-1])
    else:
        for item in value.values() if isinstance(value, dict) else contents(value) or ():
            yield from _texts(item)
