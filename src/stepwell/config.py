"""The running node's config, store and stream writer, for code that is not handed them."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, cast

from stepwell.current import CURRENT, current

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

    from stepwell.store.base import BaseStore
    from stepwell.types import StreamWriter

LANGCHAIN_CONFIG = "langchain_core.runnables.config"


def ambient_config() -> RunnableConfig | None:
    """The config of the innermost LangChain runnable or node, if there is one."""
    module = sys.modules.get(LANGCHAIN_CONFIG)
    variable = module and getattr(module, "var_child_runnable_config", None)
    if variable and (config := variable.get()):
        return cast("RunnableConfig", config.copy())
    context = CURRENT.get()
    return None if context is None else context.config


def is_overheard() -> bool:
    """Say whether LangChain has a listener that no config names, as under `collect_runs()`."""
    if (module := sys.modules.get("langchain_core.globals")) is not None and module.get_debug():
        return True
    hooks = getattr(sys.modules.get("langchain_core.tracers.context"), "_configure_hooks", ())
    for variable, _, _, switch in hooks:
        if variable.get() is not None or (switch and switch in os.environ):
            return True
    return False


def get_config() -> RunnableConfig:
    """Return the config of the node, task or tool that is running."""
    return ambient_config() or current("get_config").config


def get_store() -> BaseStore:
    """Return the store that the graph was compiled with."""
    return cast("BaseStore", current("get_store").runtime.store)


def get_stream_writer() -> StreamWriter:
    """Return the function that sends a value to the `custom` stream."""
    return current("get_stream_writer").runtime.stream_writer
