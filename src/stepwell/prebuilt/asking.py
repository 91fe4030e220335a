"""What the patterns share: nodes written once for sync and async, and checked model output."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig
from pydantic import BaseModel, ValidationError

from stepwell import effects
from stepwell.constants import TAG_NOSTREAM
from stepwell.controls import explain
from stepwell.effects import Effect, Machine

T = TypeVar("T", bound=BaseModel)
Config = RunnableConfig | None

# A complaint is added to a prompt that may already fill its budget.
_QUOTED_CHARS = 400


@dataclass
class Ask(Effect):
    """Invoke a runnable, or await it in an async run."""

    runnable: Runnable[Any, Any]
    given: Any
    config: Config

    def run(self) -> Any:
        return self.runnable.invoke(self.given, self.config)

    async def arun(self) -> Any:
        return await self.runnable.ainvoke(self.given, self.config)


class Procedure(Runnable[Any, Any]):
    """A runnable whose body is a generator of effects."""

    def __init__(self, name: str, body: Callable[[Any, Config], Machine[Any]]) -> None:
        self.name, self.body = name, body

    def invoke(self, input: Any, config: Config = None, **_: Any) -> Any:
        return effects.run(self.body(input, config))

    async def ainvoke(self, input: Any, config: Config = None, **_: Any) -> Any:
        return await effects.arun(self.body(input, config))


def structured(
    model: Any,
    schema: type[T],
    *,
    check: Callable[[T], str | None] | None = None,
    attempts: int = 3,
) -> Runnable[Any, T]:
    """`model.with_structured_output(schema)`, asked again while its answer is unusable.

    The input is a text or a list of messages. `check` returns what is wrong with an answer, or
    None; the model is told. After `attempts` answers `OutputParserException` is raised. A refusal
    or an outage is raised at once. The JSON stays out of the `messages` stream.
    """
    at_least_one(attempts=attempts)
    asked = model.with_structured_output(schema).with_config(tags=[TAG_NOSTREAM])

    def body(given: Any, config: Config) -> Machine[T]:
        messages = convert_to_messages([given] if isinstance(given, str) else given)
        correction: list[BaseMessage] = []
        for _ in range(attempts):
            try:
                answer: T | None = yield Ask(asked, [*messages, *correction], config)
            except (OutputParserException, ValidationError) as error:
                said, problem = getattr(error, "llm_output", None), _complaint(error)
            else:
                if answer is None:  # A model that answers through a tool, and called none.
                    said, problem = None, "It did not have the form that was asked for."
                elif found := check and check(answer):
                    said, problem = answer.model_dump_json(), found
                else:
                    return answer
            correction = [
                AIMessage((said or "").strip()[:_QUOTED_CHARS] or "(no answer)"),
                HumanMessage(f"That answer cannot be used. {problem}\nAnswer again."),
            ]
        raise OutputParserException(
            f"The model gave no usable {schema.__name__} in {attempts} attempts. {problem}"
        )

    return Procedure(schema.__name__, body)


def _complaint(error: BaseException) -> str:
    invalid = error if isinstance(error, ValidationError) else error.__cause__
    if isinstance(invalid, ValidationError):
        return faults_of(invalid)[:_QUOTED_CHARS]
    return str(error).partition("\n")[0][:_QUOTED_CHARS]


def faults_of(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ")
        for fault in error.errors()
    )


def fitted(max_tokens: int, **parts: Any) -> list[BaseMessage]:
    """`assemble`'s messages. The audit trail is told what did not fit."""
    from stepwell.context import assemble  # It loads numpy, which most agents do not need.

    prompt = assemble(max_tokens, **parts)
    if prompt.omitted:
        # Turns are only counted, since a long chat would list the same ones at every step.
        named = [asdict(one) for one in prompt.omitted if one.kind != "message"]
        turns = len(prompt.omitted) - len(named)
        explain(f"The prompt was cut to {max_tokens} tokens.", omitted=named, messages=turns)
    return prompt.messages


def at_least_one(**limits: int) -> None:
    for name, limit in limits.items():
        if limit < 1:
            raise ValueError(f"{name} must be 1 or more, not {limit!r}.")
