"""Limits on what a run or a thread may spend."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stepwell.engine.control import Control, divert
from stepwell.engine.run import Run
from stepwell.engine.task import Task
from stepwell.errors import BudgetExceededError
from stepwell.journal.records import ENDING, SPENT

_MEASURES = ("tokens", "cost", "model_calls", "seconds")


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Once a limit is reached, no further step or model call begins."""

    tokens: int | None = None
    cost: float | None = None
    model_calls: int | None = None
    seconds: float | None = None
    """Of running. Waiting for a person does not count."""
    visits: Mapping[str, int] = field(default_factory=dict)
    """How many times each of these nodes may run."""
    prices: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """For the start of a model's name, the cost of a million input and a million output tokens."""
    then: str | None = None
    """The node to go to at a limit. Without one, the run raises `BudgetExceededError`."""

    def __post_init__(self) -> None:
        limits = {name: getattr(self, name) for name in _MEASURES} | dict(self.visits)
        for name, limit in limits.items():
            if limit is not None and not limit >= 0:
                raise ValueError(f"The limit on {name} must be 0 or more, not {limit!r}.")
        if self.cost is not None and not self.prices:
            raise ValueError('A limit on cost needs prices, such as {"qwen-plus": (0.8, 2.0)}.')


class Meter(Control):
    """Counts for one run and all its subgraphs, in the books of that run.

    What is counted for "run" starts at each new input, and goes on through pauses and restarts.
    """

    is_inherited = True

    def __init__(self, root: Run, budgets: dict[str, Budget]) -> None:
        self.root, self.budgets = root, budgets
        self.prices = {k: v for budget in budgets.values() for k, v in budget.prices.items()}
        self._since = time.monotonic()
        self._lock = threading.RLock()

    def _spent(self, span: str) -> dict[str, Any]:
        return self.root.state.books.get(SPENT, {}).get(span, {})  # type: ignore[no-any-return]

    def add(
        self, amounts: Mapping[str, float], visited: Sequence[str] = (), keep: bool = True
    ) -> None:
        with self._lock:
            now, totals = time.monotonic(), dict(self.root.state.books.get(SPENT, {}))
            amounts, self._since = {**amounts, "seconds": now - self._since}, now
            for span in ("run", "thread"):
                spent = totals[span] = dict(totals.get(span, {}))
                for name, amount in amounts.items():
                    spent[name] = round(spent.get(name, 0) + amount, 9)
                if visited:
                    visits = spent["visits"] = dict(spent.get("visits", {}))
                    for name in visited:
                        visits[name] = visits.get(name, 0) + 1
            if keep:
                self.root.book(SPENT, totals)
            else:
                self.root.state.books[SPENT] = totals

    def check(self, starting: Sequence[str] = ()) -> None:
        if self.root.root.state.books.get(ENDING):
            return
        # The way out that `then` names must be able to run, but not to lead back into the work.
        before = self._spent("run").get("before_then")
        is_exempt = before is not None and not any(name in before for name in starting)
        for span, budget in self.budgets.items():
            spent = self._spent(span)
            for name in () if is_exempt else _MEASURES:
                used = spent.get(name, 0) + (time.monotonic() - self._since) * (name == "seconds")
                if (limit := getattr(budget, name)) is not None and used >= limit:
                    raise self._exceeded(span, name, limit, used)
            for name in budget.visits.keys() & starting:
                used = spent.get("visits", {}).get(name, 0)
                if used + starting.count(name) > budget.visits[name]:
                    raise self._exceeded(span, f"visits to {name!r}", budget.visits[name], used)

    def _exceeded(self, span: str, measure: str, limit: float, used: float) -> Exception:
        error = BudgetExceededError(span, measure, limit, used)
        error.meter = self  # type: ignore[attr-defined]
        return error

    def model_starting(self) -> None:
        with self._lock:
            self.check()
            self.add({"model_calls": 1}, keep=False)

    def model_ended(self, model: str, usage: Mapping[str, Any] | None) -> None:
        budgets = self.budgets.values()
        if usage is None and any(b.tokens is not None or b.cost is not None for b in budgets):
            raise ValueError(
                f"The model {model!r} reported no usage, so its tokens cannot be counted against "
                "the budget. If it streams, make it with stream_usage=True."
            )
        given, made = (usage.get(f"{way}_tokens", 0) if usage else 0 for way in ("input", "output"))
        priced = max(
            (name for name in self.prices if model.startswith(name)), key=len, default=None
        )
        price = (0.0, 0.0) if priced is None else self.prices[priced]
        self.add({"tokens": given + made, "cost": (given * price[0] + made * price[1]) / 1e6})
        if priced is None and any(budget.cost is not None for budget in budgets):
            raise ValueError(f"The budget has no price for the model {model!r}. Add it to prices.")

    def new_input(self, run: Run, given: Any) -> None:
        if run is self.root:
            run.state.books[SPENT] = {"thread": self._spent("thread")}

    def started(self, run: Run) -> None:
        if run is self.root:
            self._since = time.monotonic()

    def step_starting(self, run: Run, tasks: Sequence[Task]) -> None:
        self.check([task.name for task in tasks if not task.is_done])

    def step_finished(self, run: Run, tasks: Sequence[Task]) -> None:
        visited = [task.name for task in tasks if not task.is_applied]
        self.add({}, visited, keep=run is not self.root)

    def recover(self, run: Run, error: Exception) -> bool:
        if run is not self.root:
            return False
        self.add({})
        if not isinstance(error, BudgetExceededError) or vars(error).get("meter") is not self:
            return False
        then, spent = self.budgets[error.span].then, self._spent("run")
        if then is None or "before_then" in spent:
            return False
        spent["before_then"] = [name for name in spent.get("visits", {}) if name != then]
        divert(run, lambda: [then], str(error))
        return True
