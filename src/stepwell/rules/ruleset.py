"""One version of the rules: reading it, checking it against a graph, and deciding with it."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import yaml

from stepwell.constants import END
from stepwell.engine.outcome import suggest
from stepwell.errors import RulesError
from stepwell.rules.expressions import Condition, Evaluator, condition

LARGEST = 500_000
"""In bytes or characters."""


class _Entry(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    name: str | None = None
    when: str | None = None
    goto: str | list[str] | None = None
    otherwise: str | list[str] | None = None
    reason: str | None = None


class _Document(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    version: str | int | None = None
    rules: list[_Entry]


class _Loader(yaml.BaseLoader):
    """Every scalar stays text, so that version 1.10 is not 1.1 and a node `no` is not False."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Hashable, Any]:
        found = super().construct_mapping(node, deep)
        if len(found) < len(node.value):
            raise RulesError(
                f"The entry at line {node.start_mark.line + 1} has a key twice. "
                "Does each rule begin with a dash?"
            )
        return found


class Site(NamedTuple):
    """What rules can name at the place in a graph where they route."""

    targets: frozenset[Any]
    fields: frozenset[str]


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    when: Condition | None
    goto: tuple[str, ...]
    reason: str


@dataclass(frozen=True, slots=True)
class Ruleset:
    version: str
    rules: tuple[Rule, ...]
    fields: frozenset[str]
    document: Any

    def check(self, site: Site) -> None:
        for rule in self.rules:
            for target in rule.goto:
                if _spelled(target, site) not in site.targets:
                    known = sorted(map(str, site.targets))
                    raise RulesError(
                        f"Rule {rule.name!r} goes to {target!r}, which this router cannot reach. "
                        + suggest(target, known, f"It can reach {known}.")
                    )
            if rule.when is not None and (unknown := rule.when.fields - site.fields):
                known = sorted(site.fields)
                raise RulesError(
                    f"Rule {rule.name!r} reads {min(unknown)!r}, which is not a field that this "
                    "router is given. " + suggest(min(unknown), known, f"It is given {known}.")
                )

    def decide(self, state: Any, site: Site) -> tuple[Rule, list[str]]:
        evaluator = Evaluator(state, self.fields)
        for rule in self.rules:
            try:
                if rule.when is None or evaluator.holds(rule.when):
                    break
            except Exception as error:
                # To pass over it could approve what it was written to refuse.
                raise RulesError(
                    f"Rule {rule.name!r} of version {self.version} cannot be applied to this "
                    f"state: {type(error).__name__}: {error}. Mend the rule or the state, and "
                    "resume the thread."
                ) from error
        return rule, [_spelled(target, site) for target in rule.goto]


def _spelled(target: str, site: Site) -> str:
    return END if target == "END" and target not in site.targets else target


def parse(given: str | bytes | Mapping[str, Any]) -> Ruleset:
    if isinstance(given, str | bytes) and len(given) > LARGEST:
        raise RulesError(f"The rules are larger than {LARGEST:,} bytes. Split them among routers.")
    try:
        data = yaml.load(given, _Loader) if isinstance(given, str | bytes) else given
        if not data:
            raise RulesError("There are no rules. Is the file only half written?")
        document = msgspec.convert(data, _Document)
    except yaml.YAMLError as error:
        raise RulesError(f"This is not YAML in UTF-8: {error}") from None
    except msgspec.ValidationError as error:
        raise RulesError(f"{error}.") from None
    # YAML that is cut short is often still YAML. Only its last entry shows that it is whole.
    if not document.rules or not document.rules[-1].otherwise:
        raise RulesError("The last rule must be `- otherwise: NODE`. Is the file half written?")
    count = len(document.rules)
    rules = tuple(_rule(entry, n, n == count) for n, entry in enumerate(document.rules, 1))
    digest = hashlib.sha256(msgspec.json.encode(document.rules)).hexdigest()[:8]
    return Ruleset(
        digest if document.version is None else f"{document.version}+{digest}",
        rules,
        frozenset(name for rule in rules if rule.when for name in rule.when.fields),
        msgspec.to_builtins(document),
    )


def _rule(entry: _Entry, number: int, is_last: bool) -> Rule:
    name = entry.name or ("otherwise" if is_last else f"rule {number}")
    goto = entry.otherwise if is_last else entry.goto
    try:
        if entry.otherwise is not None and (not is_last or entry.when or entry.goto):
            raise RulesError("`otherwise` must be the last rule, with no `when` or `goto`.")
        if not goto or (entry.when is None and not is_last):
            raise RulesError("it needs both `when` and `goto`.")
        when = None if is_last else condition(entry.when or "")
    except RulesError as error:
        raise RulesError(f"Rule {name!r}: {error}") from None
    reason = entry.reason or (when.text.strip() if when else "no other rule applies")
    return Rule(name, when, (goto,) if isinstance(goto, str) else tuple(goto), reason)
