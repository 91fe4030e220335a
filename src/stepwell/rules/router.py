"""The router that follows a source of rules, and keeps the last good ones."""

from __future__ import annotations

import copy
import inspect
import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import yaml

from stepwell.constants import END
from stepwell.controls import explain
from stepwell.engine.scope import Scope, current_scope
from stepwell.errors import RulesError
from stepwell.rules.ruleset import LARGEST, Ruleset, Site, parse

Source = Callable[[], str | bytes | Mapping[str, Any]]

_log = logging.getLogger("stepwell.rules")


class Rules:
    """A router for `add_conditional_edges`. The first rule whose condition holds decides.

    `source` is a YAML file, or a function that returns such text or the same data as a dict. It
    is asked again at most once in `every` seconds: by default a file at each decision, and a
    function every 5 seconds. `last_good` is a file in which to keep the rules in force, so that
    the program can start again while the source is broken.
    """

    only_reads = True

    def __init__(
        self,
        source: str | os.PathLike[str] | Source,
        *,
        every: float | None = None,
        last_good: str | os.PathLike[str] | None = None,
    ) -> None:
        if inspect.iscoroutinefunction(source):
            raise TypeError("Rules needs a plain function. An async run calls it in a thread.")
        if callable(source):
            self._fetch, self.__name__ = source, getattr(source, "__name__", "rules")
        else:
            self._fetch, self.__name__ = partial(_read, Path(source).absolute()), Path(source).name
        self._every = (5.0 if callable(source) else 0.0) if every is None else every
        self._last_good = None if last_good is None else Path(last_good).absolute()
        self._lock = threading.Lock()
        self._sites: frozenset[Site] = frozenset()
        self._seen: Any = None
        self._due = 0.0
        self._good: Ruleset | None = None
        self._new: Ruleset | None = None
        """Read, but not yet checked against a graph."""
        self.error: str | None = None
        """Why the source's present rules are not in force."""
        self._poll()
        self._in_force()

    @property
    def version(self) -> str:
        """Of the rules in force: the version that they state, and a hash of their content."""
        return self._in_force().version

    def __call__(self, state: Any) -> str | list[str]:
        site = self._site(current_scope("Rules"))
        if site not in self._sites:
            with self._lock:
                self._meet(site)
        # While one task waits for the source, the others go on with what is in force.
        elif time.monotonic() >= self._due and self._lock.acquire(blocking=False):
            try:
                self._poll()
                self._adopt(self._sites)
            finally:
                self._lock.release()
        ruleset = self._in_force()
        rule, targets = ruleset.decide(state, site)
        explain(rule.reason, rule=rule.name, rules_version=ruleset.version)
        return targets[0] if len(targets) == 1 else targets

    def _site(self, scope: Scope) -> Site:
        """One set of rules serves every thread, so nodes that a thread has added do not count."""
        plan = scope.run.plan
        plan = plan.with_edits(()) if plan.with_edits else plan
        # A router of the program's own may be the one that calls this.
        router = next((r for r in scope.node.routers if r.action.source is self), None)
        shape = scope.node.shape if router is None else router.shape
        ends = frozenset(router.path_map) if router and router.path_map else _ends(plan.targets)
        return Site(ends, frozenset({*shape.names, *shape.managed} - shape.hidden))

    def _meet(self, site: Site) -> None:
        if time.monotonic() >= self._due:
            self._poll()
        self._adopt(self._sites | {site})
        self._in_force().check(site)
        self._sites |= {site}

    def _in_force(self) -> Ruleset:
        if self._good is None and self._new is None and self._last_good is not None:
            self._good = parse(_read(self._last_good)) if self._last_good.exists() else None
        if (ruleset := self._good or self._new) is None:
            self._seen, self._due = None, 0.0
            raise RulesError(f"The rules in {self.__name__} cannot be used. {self.error}")
        return ruleset

    def _poll(self) -> None:
        seen, self._seen = self._seen, None
        try:
            self._seen = copy.deepcopy(self._fetch())
            if seen is None or self._seen != seen:
                self._new, self.error = parse(self._seen), None
        except Exception as error:
            self._report(error)
        self._due = time.monotonic() + self._every

    def _adopt(self, sites: frozenset[Site]) -> None:
        if (new := self._new) is None:
            return
        try:
            for site in sites:
                new.check(site)
        except RulesError as error:
            self._report(error)
        else:
            self._good = new
            _log.info("The rules in %s are now at version %s.", self.__name__, new.version)
            self._keep(new)
        self._new = None

    def _report(self, error: Exception) -> None:
        text = str(error) if isinstance(error, RulesError) else f"{type(error).__name__}: {error}"
        if text != self.error:
            _log.error("The rules in %s were not taken up. %s", self.__name__, text)
        self.error = text

    def _keep(self, ruleset: Ruleset) -> None:
        if (path := self._last_good) is None:
            return
        draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
        try:
            draft.write_text(yaml.safe_dump(ruleset.document, allow_unicode=True), "utf-8")
            draft.replace(path)
        except OSError as error:
            _log.error("The last good rules could not be kept in %s: %s", path, error)


@lru_cache(maxsize=64)
def _ends(nodes: frozenset[str]) -> frozenset[str]:
    """Kept, so that a decision costs the same in a graph of any size."""
    return nodes | {END}


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(LARGEST + 1)
