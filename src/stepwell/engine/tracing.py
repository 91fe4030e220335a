"""LangChain's callbacks: spans for graphs, nodes and routers, and the streams fed by callbacks.

This is imported only by a run that has callbacks, tracing, or a `messages` or `tools` stream.
"""

from __future__ import annotations

import asyncio
import copy
import inspect
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any

from langchain_core.callbacks import AsyncCallbackManager, BaseCallbackHandler, CallbackManager
from langchain_core.callbacks.manager import AsyncRunManager, ahandle_event
from langchain_core.messages import BaseMessage
from langchain_core.tracers._streaming import _StreamingCallbackHandler
from langchain_core.tracers.event_stream import _AstreamEventsCallbackHandler

from stepwell.constants import START, TAG_HIDDEN, TAG_NOSTREAM
from stepwell.current import CURRENT
from stepwell.effects import Effect, Machine
from stepwell.engine.call import Call
from stepwell.engine.plan import Action
from stepwell.engine.scope import Scope
from stepwell.engine.sink import Sink
from stepwell.journal.structure import attributes, clone, is_record
from stepwell.types import Command

if TYPE_CHECKING:
    from stepwell.engine.run import Run


class _Notify(Effect):
    """Calls a method that LangChain's sync and async managers both have."""

    def __init__(self, call: Callable[[Any], Any]) -> None:
        self.call = call

    def run(self) -> Any:
        return self.call(CallbackManager)

    async def arun(self) -> Any:
        result = self.call(AsyncCallbackManager)
        return await result if inspect.isawaitable(result) else result


class Span:
    def __init__(
        self, run: Run, manager: Any, process: Callable[[Any], Any] | None, streams: bool
    ) -> None:
        self.run, self.manager, self.process, self.streams = run, manager, process, streams

    def end(self, output: Any) -> Effect:
        output = _shown(self.run, self.process(output) if self.process else output)
        for handler in self.manager.handlers if self.streams else ():
            if isinstance(handler, _StreamingCallbackHandler):
                list(handler.tap_output_iter(self.manager.run_id, iter([output])))
        return _Notify(lambda _: self._ended(output))

    def _ended(self, output: Any) -> Any:
        manager = self.manager
        if not isinstance(manager, AsyncRunManager) or not all(map(_is_prompt, manager.handlers)):
            return manager.on_chain_end(output)
        # The manager would shield them from cancellation in a task, which takes longer than they.
        place = {"run_id": manager.run_id, "parent_run_id": manager.parent_run_id}
        return ahandle_event(
            manager.handlers, "on_chain_end", "ignore_chain", output, tags=manager.tags, **place
        )

    def fail(self, error: BaseException) -> Effect:
        return _Notify(lambda _: self.manager.on_chain_error(error))


def _shown(run: Run, value: Any) -> Any:
    """As a handler may have it. `astream_events` passes it on to a caller, who may edit it."""
    if run.log is not None and run.watchers is not None and run.watchers.inline:
        value = clone(value)
    return value if run.mask is None else run.mask.value(value)


def _manager(managers: Any, config: Mapping[str, Any], tags: Sequence[str] = ()) -> Any:
    return managers.configure(
        config.get("callbacks"),
        inheritable_tags=config.get("tags"),
        local_tags=list(tags),
        inheritable_metadata=config.get("metadata"),
    )


def _start(config: Mapping[str, Any], name: str, given: Any, tags: Sequence[str] = ()) -> Effect:
    return _Notify(
        lambda managers: _manager(managers, config, tags).on_chain_start(
            None, given, name=name, run_id=config.get("run_id")
        )
    )


def _below(managers: Any, above: Any, parent: uuid.UUID | None) -> Any:
    """A manager with all that can be inherited from `above`."""
    return managers(
        above.inheritable_handlers.copy(),
        above.inheritable_handlers.copy(),
        parent,
        tags=above.inheritable_tags.copy(),
        inheritable_tags=above.inheritable_tags.copy(),
        metadata=above.inheritable_metadata.copy(),
        inheritable_metadata=above.inheritable_metadata.copy(),
    )


def _child(span: Any) -> Any:
    """What `span.get_child()` gives, in a fraction of its time."""
    managers = AsyncCallbackManager if isinstance(span, AsyncRunManager) else CallbackManager
    return _below(managers, span, span.run_id)


def _is_prompt(handler: Any) -> bool:
    """Whether it is called in line, and never waits."""
    is_known = type(handler) is _AstreamEventsCallbackHandler or hasattr(handler, "is_stepwells")
    return is_known and handler.run_inline


class _StartBelow(Effect):
    """Opens the span of a node or a router, for the handlers that were found for its graph.

    LangChain would search the environment for handlers again, and make a task for each event of
    `astream_events`. Together that took most of a step's time.
    """

    def __init__(
        self, scope: Scope, name: str, given: Any, tags: Sequence[str], inline: Mapping[int, Any]
    ) -> None:
        self.config: Mapping[str, Any] = scope.config
        self.name, self.given, self.tags, self.inline = name, given, tags, inline

    def _manager(self, managers: Any) -> Any:
        above = self.config["callbacks"]
        manager = _below(managers, above, above.parent_run_id)
        manager.add_tags(self.config.get("tags") or [])
        manager.add_tags(list(self.tags), inherit=False)
        manager.add_metadata(self.config["metadata"])
        return manager

    def run(self) -> Any:
        return self._manager(CallbackManager).on_chain_start(None, self.given, name=self.name)

    async def arun(self) -> Any:
        manager = self._manager(AsyncCallbackManager)
        manager.handlers = [self.inline.get(id(one), one) for one in manager.handlers]
        span = await manager.on_chain_start(None, self.given, name=self.name)
        if self.inline and self.tags:
            # Two turns of the loop take the events to their reader, before a node can block it.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
        return span


class Watchers:
    def __init__(self, is_traced: bool, sinks: Sequence[Sink]) -> None:
        self.is_traced = is_traced
        self.message_sinks = [sink for sink in sinks if "messages" in sink.modes]
        self.inline: dict[int, Any] = {}

    def open(self, run: Run, given: Any) -> Machine[Span | None]:
        # Tracing services know by this mark how to show the spans of a graph.
        metadata = {"ls_integration": "langgraph", **run.settings.config.get("metadata", {})}
        run.settings.config = {**run.settings.config, "metadata": metadata}
        config = {**run.settings.config, "metadata": run.metadata}
        if not self.is_traced:
            # Only through a manager do the run's tags reach a model that has tags of its own.
            callbacks = yield _Notify(lambda managers: _manager(managers, config))
            run.settings.config = {**run.settings.config, "callbacks": callbacks}
            return None
        manager = yield _start(config, config.get("run_name") or run.plan.name, _shown(run, given))
        run.settings.config = {**run.settings.config, "callbacks": manager.get_child()}
        for handler in manager.handlers:
            if type(handler) is _AstreamEventsCallbackHandler:
                # The copy shares its queue and its records. Models keep the original.
                self.inline[id(handler)] = twin = copy.copy(handler)
                twin.run_inline = True
        return Span(run, manager, None, streams=False)

    def before(self, scope: Scope, given: Any) -> Machine[Span | None]:
        for sink in self.message_sinks:
            sink.seen_messages.update(m.id for m in _messages_in(given) if m.id is not None)
        if not self.is_traced:
            return None
        policy = scope.node.trace
        shown = policy.process_inputs(given) if policy and policy.process_inputs else given
        manager = yield self._start(scope, scope.node.name, shown, [f"graph:step:{scope.run.step}"])
        scope.callbacks = _child(manager)
        return Span(
            scope.run,
            manager,
            policy.process_outputs if policy else None,
            scope.run.loop is not None,
        )

    def after(self, scope: Scope, returned: Any) -> None:
        """Messages that a node returns go to the stream too, unless they have been there."""
        events = scope.run.events
        for message in _messages_in(returned) if self.message_sinks else ():
            message.id = message.id or str(uuid.uuid4())
            for sink in self.message_sinks:
                if events is not None and message.id not in sink.seen_messages:
                    sink.seen_messages.add(message.id)
                    chunk = events.chunk(sink, "messages", (clone(message), {**scope.metadata}))
                    sink.put(chunk) if scope.parent else events.staged.append((sink, chunk))

    def call(self, scope: Scope, action: Action, argument: Any) -> Machine[Any]:
        """Call a router or a `@task` in a span of its own."""
        if not self.is_traced:
            return (yield Call(scope, action, argument))
        is_task = scope.parent is not None and action is scope.node.action
        shown = _by_name(action.source, *argument) if is_task else argument
        call = _once(Call(scope, action, argument))
        if scope.node.name != START:
            return (yield from self._spanned(scope, call, action.name, shown, streams=is_task))
        # The start is no node, so only a router after it gives it a span.
        router = self._spanned(scope, call, action.name, shown, [TAG_HIDDEN])
        tags = [f"graph:step:{scope.run.step}", TAG_HIDDEN]
        return (yield from self._spanned(scope, router, START, shown, tags, lambda _: shown, True))

    def _start(self, scope: Scope, name: str, given: Any, tags: Sequence[str]) -> Effect:
        given = _shown(scope.run, given)
        # A node's code may have set up handlers for its calls.
        if scope.parent is not None:
            return _start(scope.config, name, given, tags)
        return _StartBelow(scope, name, given, tags, self.inline)

    def _spanned(
        self,
        scope: Scope,
        work: Machine[Any],
        name: str,
        given: Any,
        tags: Sequence[str] = (),
        process: Callable[[Any], Any] | None = None,
        streams: bool = False,
    ) -> Machine[Any]:
        manager = yield self._start(scope, name, given, tags)
        span, outer = (
            Span(scope.run, manager, process, streams and scope.run.loop is not None),
            scope.callbacks,
        )
        scope.callbacks = _child(manager)
        try:
            result = yield from work
        except BaseException as error:
            yield span.fail(error)
            raise
        finally:
            scope.callbacks = outer
        yield span.end(result)
        return result


def _once(effect: Effect) -> Machine[Any]:
    return (yield effect)


def _by_name(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return dict(inspect.signature(function).bind_partial(*args, **kwargs).arguments)
    except (TypeError, ValueError):
        return {"args": args, **kwargs}


def _messages_in(value: Any, depth: int = 0) -> Iterator[BaseMessage]:
    """The messages of a state or an update: fields that are one, or are a list of them."""
    if isinstance(value, BaseMessage):
        yield value
    elif isinstance(value, Command):
        yield from _messages_in(value.update)
    elif isinstance(value, list | tuple):
        # Asking each item would go through pydantic's metaclass, at every step of a long chat.
        kinds = {kind for kind in {*map(type, value)} if issubclass(kind, BaseMessage)}
        yield from compress(value, map(kinds.__contains__, map(type, value))) if kinds else ()
        for item in () if depth else value:
            if type(item) not in kinds and isinstance(item, Command | dict):
                yield from _messages_in(item)
    elif not depth and (isinstance(value, dict) or is_record(type(value))):
        for field in (value if isinstance(value, dict) else attributes(value)).values():
            yield from _messages_in(field, 1)


class OwnHandler(BaseCallbackHandler):
    """A handler that serves Stepwell itself, and so is no reason to make spans."""

    run_inline = True
    is_stepwells = True


class _Feed(OwnHandler):
    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.calls: dict[uuid.UUID, tuple[Callable[[Any], Any], Any]] = {}

    def _listen(self, mode: str, run_id: uuid.UUID, metadata: Any, about: Any) -> bool:
        """Follow a call if it is made in a graph that the sink hears."""
        scope, sink = CURRENT.get(), self.sink
        if not isinstance(scope, Scope) or scope.run.events is None:
            return False
        ns, theirs = scope.run.events.ns, (metadata or {}).get("langgraph_checkpoint_ns", scope.ns)
        if sink not in scope.run.events.sinks:
            return False
        if theirs != scope.ns:
            # The call is made in a graph that LangGraph runs. As a node, that relays its messages.
            if not sink.subgraphs or (mode == "messages" and type(scope) is not Scope):
                return False
            ns = (*scope.ns.split("|"), *theirs.split("|")[:-1])
        self.calls[run_id] = lambda data: sink.shape(mode, ns, _shown(scope.run, data)), about
        return True


class MessageFeed(_Feed, _StreamingCallbackHandler[Any]):
    """Its second base is what makes a chat model stream when it is invoked."""

    def tap_output_iter(self, run_id: uuid.UUID, output: Iterator[Any]) -> Iterator[Any]:
        return output

    def tap_output_aiter(self, run_id: uuid.UUID, output: AsyncIterator[Any]) -> AsyncIterator[Any]:
        return output

    def on_chat_model_start(self, serialized: Any, messages: Any, **call: Any) -> None:
        tags = [tag for tag in call.get("tags") or () if not tag.startswith("seq:step")]
        metadata = {**(call.get("metadata") or {}), **({"tags": tags} if tags else {})}
        if TAG_NOSTREAM not in tags:
            self._listen("messages", call["run_id"], metadata, metadata)

    def on_llm_new_token(self, token: Any, **call: Any) -> None:
        if (message := getattr(call.get("chunk"), "message", None)) is not None:
            self._put(call["run_id"], message)

    def on_llm_end(self, response: Any, **call: Any) -> None:
        for generation in response.generations[0][:1] if response.generations else ():
            message = getattr(generation, "message", None)
            if message is not None and message.id not in self.sink.seen_messages:
                self._put(call["run_id"], clone(message))
        self.calls.pop(call["run_id"], None)

    def on_llm_error(self, error: BaseException, **call: Any) -> None:
        self.calls.pop(call["run_id"], None)

    def _put(self, run_id: uuid.UUID, message: BaseMessage) -> None:
        if run_id in self.calls:
            shape, metadata = self.calls[run_id]
            self.sink.seen_messages.add(message.id or "")
            self.sink.put(shape((message, metadata)))


class ToolFeed(_Feed):
    def on_tool_start(self, serialized: Any, input_str: str, **call: Any) -> None:
        call_id = call.get("tool_call_id") or str(call["run_id"])
        if TAG_NOSTREAM not in (call.get("tags") or ()) and (
            self._listen("tools", call["run_id"], call.get("metadata"), call_id)
        ):
            name = (serialized or {}).get("name") or call.get("name")
            self._put(call["run_id"], "tool-started", tool_name=name, input=call.get("inputs"))

    def on_tool_end(self, output: Any, **call: Any) -> None:
        self._put(call["run_id"], "tool-finished", output=clone(output))
        self.calls.pop(call["run_id"], None)

    def on_tool_error(self, error: BaseException, **call: Any) -> None:
        self._put(call["run_id"], "tool-error", message=str(error))
        self.calls.pop(call["run_id"], None)

    def _put(self, run_id: uuid.UUID, event: str, **details: Any) -> None:
        if run_id in self.calls:
            shape, call_id = self.calls[run_id]
            self.sink.put(shape({"event": event, "tool_call_id": call_id, **details}))


class Pulse(OwnHandler):
    """Takes any activity of a model, a tool or a chain as a sign that a node is not idle."""

    def __init__(self, beat: Callable[[], None]) -> None:
        for name in dir(BaseCallbackHandler):
            if name.startswith("on_"):
                setattr(self, name, lambda *_, **__: beat())
