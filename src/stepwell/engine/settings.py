"""What a run is given besides its input."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field

from stepwell.journal.codec import Tree, freeze
from stepwell.runtime import RunControl

if TYPE_CHECKING:
    from stepwell.cache.base import BaseCache
    from stepwell.checkpoint.base import BaseCheckpointSaver
    from stepwell.checkpoint.shapes import Keyed
    from stepwell.store.base import BaseStore

DEFAULT_RECURSION_LIMIT = 10_007

_CONFIG_KEYS = frozenset(
    {
        "callbacks",
        "configurable",
        "max_concurrency",
        "metadata",
        "recursion_limit",
        "run_id",
        "run_name",
        "tags",
    }
)
_NOT_METADATA = re.compile(r"^(__|langgraph_|thread_id$|checkpoint_(id|ns|map)$|ls_integration$)")
_CREDENTIAL = re.compile(
    r"(?i:(^|[^a-z])(api)?(key|token|secret|password|auth|authorization|credentials?)($|[^a-z]))"
    r"|[a-z](Key|Token|Secret|Password)$"
)


class Settings(Struct, eq=False):
    config: Mapping[str, Any] = {}
    saver: BaseCheckpointSaver | None = None
    shape: Keyed | None = None
    """What the store is to keep of a top-level graph."""
    is_persistent: bool = False
    """As a subgraph, it keeps its state from one call to the next."""
    store: BaseStore | None = None
    cache: BaseCache[bytes] | None = None
    context: Any = None
    control: RunControl = field(default_factory=RunControl)
    durability: str = "sync"
    pause_before: Collection[str] = ()
    pause_after: Collection[str] = ()
    step_timeout: float | None = None
    waits: bool = False
    """Queue behind a run that holds the thread."""
    actor: str | None = None
    expect_head: str | None = None
    guard: Any = None
    """A callback handler for what nodes' own code calls. It makes the run itself no slower."""


def merge_configs(*configs: Mapping[str, Any] | None) -> dict[str, Any]:
    """Later ones win. A key that LangChain's config does not have is taken as configurable."""
    merged: dict[str, Any] = {}
    for config in configs:
        for key, value in config.items() if config else ():
            if value is None:
                continue
            if key not in _CONFIG_KEYS:
                key, value = "configurable", {key: value}
            if key not in merged:
                merged[key] = value
            elif key in ("configurable", "metadata"):
                merged[key] = {**merged[key], **value}
            elif key == "tags":
                merged[key] = list(dict.fromkeys([*merged[key], *value]))
            elif key == "callbacks":
                merged[key] = join_callbacks(merged[key], value)
            else:
                merged[key] = value
    return merged


def join_callbacks(first: Any, second: Any) -> Any:
    """Each is None, a list of handlers, or a LangChain callback manager."""
    if not first or first is second:
        return second
    if isinstance(first, list) and isinstance(second, list):
        return [*first, *(handler for handler in second if handler not in first)]
    manager, other = (first, second) if isinstance(second, list) else (second, first)
    manager = manager.copy()
    for handler in other if isinstance(other, list) else other.inheritable_handlers:
        manager.add_handler(handler, inherit=True)
    return manager


def stored_metadata(config: Mapping[str, Any]) -> dict[str, Tree]:
    """The simple values of a config, by which history can be filtered. Credentials stay out."""
    given = config.get("configurable", {})
    found = {k: v for k, v in given.items() if k == "thread_id" or not _CREDENTIAL.search(str(k))}
    simple = {key: _simple(value) for key, value in {**found, **config.get("metadata", {})}.items()}
    return {
        key: freeze(value)
        for key, value in simple.items()
        if type(value) in (str, int, float, bool) and not _NOT_METADATA.match(str(key))
    }


def _simple(value: Any) -> Any:
    if isinstance(value, str):
        return str.__str__(value)
    return value.value if isinstance(value, IntEnum) else value
