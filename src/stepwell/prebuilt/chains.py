"""An existing LangChain chain as a node."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from langchain_core.runnables import Runnable

from stepwell.effects import Machine
from stepwell.prebuilt.asking import Ask, Config, Procedure

Source: TypeAlias = str | Callable[[Any], Any]
"""The name of a key or an attribute, or a function of the whole."""


def chain_node(
    chain: Runnable[Any, Any],
    *,
    inputs: Source | Mapping[str, Source],
    outputs: str | Mapping[str, Source],
) -> Runnable[Any, dict[str, Any]]:
    """A node that runs `chain` on fields of the state, and puts its result into others.

    Both mappings read `{destination: source}`. One name as `inputs` passes that field itself, and
    one name as `outputs` is the field for the whole result.
    """

    def run(state: Any, config: Config) -> Machine[dict[str, Any]]:
        result = yield Ask(chain, _take(state, inputs, "The state"), config)
        if isinstance(outputs, str):
            return {outputs: result}
        return _take(result, outputs, "The chain's result")  # type: ignore[no-any-return]

    return Procedure(chain.get_name(), run)


def _take(whole: Any, source: Source | Mapping[str, Source], what: str) -> Any:
    if isinstance(source, Mapping):
        return {name: _take(whole, each, what) for name, each in source.items()}
    if callable(source):
        return source(whole)
    is_mapping = isinstance(whole, Mapping)
    if source in whole if is_mapping else hasattr(whole, source):
        value = whole[source] if is_mapping else getattr(whole, source)
        # A message's `text` is a subclass of LangChain's own, which is not for storing.
        return str(value) if source == "text" and isinstance(value, str) else value
    has = f"has only {list(whole)}" if is_mapping else f"is a {type(whole).__name__}"
    raise ValueError(f"{what} has no {source!r}; it {has}. Check chain_node's inputs and outputs.")
