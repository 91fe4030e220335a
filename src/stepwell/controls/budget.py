"""Limits on what a run or a thread may spend."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from stepwell.checkpoint.address import Address
from stepwell.effects import Machine
from stepwell.engine import stored
from stepwell.engine.control import KEEPERS, Control, divert, engage
from stepwell.engine.discovery import family_of
from stepwell.engine.outcome import suggest
from stepwell.engine.run import Run
from stepwell.engine.scope import Scope
from stepwell.engine.task import Task
from stepwell.errors import BudgetExceededError, GraphInterrupt
from stepwell.journal.reader import Head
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
        if not isinstance(self.visits, Mapping):
            raise TypeError('visits gives a limit for each node, such as {"write": 3}.')
        limits = [(name, getattr(self, name)) for name in _MEASURES]
        for name, limit in (*limits, *self.visits.items()):
            if limit is not None and (isinstance(limit, str) or not limit >= 0):
                raise ValueError(f"The limit on {name} must be a number from 0, not {limit!r}.")
        for model, price in self.prices.items():
            if not isinstance(price, tuple | list) or len(price) != 2:
                raise ValueError(f"The price of {model!r} must be (input, output), not {price!r}.")
        if self.cost is not None and not self.prices:
            raise ValueError('A limit on cost needs prices, such as {"qwen-plus": (0.8, 2.0)}.')


class Meter(Control):
    """Counts for one run and all its subgraphs, in the books of that run.

    What is counted for "run" starts at each new input, and goes on through pauses and restarts.
    """

    is_inherited = True

    def __init__(self, root: Run, budgets: dict[str, Budget]) -> None:
        for budget in budgets.values():
            _check_fits(budget, root)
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

    def attempt_ended(self, scope: Scope, error: BaseException | None) -> None:
        if isinstance(error, GraphInterrupt):
            self.add({})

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


def _check_fits(budget: Budget, run: Run) -> None:
    if not isinstance(budget, Budget):
        raise TypeError(f"A budget is a stepwell.controls.Budget, not {budget!r}.")
    if budget.then is not None and budget.then not in run.plan.targets:
        raise ValueError(f"A budget goes on to {budget.then!r}, which is not a node.")
    for name in budget.visits.keys() - run.plan.targets:
        # A node may yet be made, or be in a subgraph that cannot be found. So refuse near misses.
        plans = family_of(run.plan)
        known = {node for plan in plans for node in plan.targets}
        is_fixed = not any(getattr(plan.builder, "factories", None) for plan in plans)
        if name not in known and is_fixed and (meant := suggest(name, known, "")):
            raise ValueError(
                f"A budget limits the visits to {name!r}, which is not a node. {meant}"
            )


@dataclass(eq=False)
class _Spending(Control):
    """What a thread has spent stays spent when it branches off at an earlier checkpoint."""

    latest: Any = None

    def branching(self, run: Run, head: Head) -> Machine[None]:
        if SPENT in stored.books(head) or any(isinstance(one, Meter) for one in run.controls):
            saver, log = run.settings.saver, run.log
            assert saver is not None and log is not None
            latest = yield saver.io(partial(saver.load, Address(log.session.thread_id)))
            engage(run, _Spending(stored.books(latest).get(SPENT, {}).get("thread")))

    def loaded(self, run: Run) -> None:
        if self.latest is not None:
            run.book(SPENT, {**run.state.books.get(SPENT, {}), "thread": self.latest})


KEEPERS[SPENT] = _Spending()
