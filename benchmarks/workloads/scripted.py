"""A chat model that takes no time of its own, and a tool."""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool


@tool
def stock(item: int) -> str:
    """Tell how many of an item are left."""
    return f"{item} left"


def next_move(messages, rounds, width=1):
    """Ask for `width` items in each of `rounds` rounds, and then answer."""
    done = (len(messages) - 1) // (width + 1)
    if done == rounds:
        return AIMessage("All in stock.")
    items = range(done * width, (done + 1) * width)
    calls = [{"name": "stock", "args": {"item": i}, "id": f"call{i}"} for i in items]
    return AIMessage("", tool_calls=calls)


class ScriptedModel(BaseChatModel):
    """Calls the tool for `length` rounds or, if streamed, says `length` tokens."""

    length: int

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=next_move(messages, self.length))])

    def _stream(self, messages, stop=None, run_manager=None, **options):
        for _ in range(self.length):
            yield ChatGenerationChunk(message=AIMessageChunk("字"))

    async def _astream(self, messages, stop=None, run_manager=None, **options):
        for chunk in self._stream(messages):
            yield chunk
